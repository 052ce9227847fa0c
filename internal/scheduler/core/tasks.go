package core

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/scheduler/nfs"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// A task that has run this long starts the series of restart delays afresh.
const forgiveAfter = time.Minute

func (c *Core) taskUpdated(status *mesos.TaskStatus) {
	id, terminal := status.GetTaskId().GetValue(), status.GetState().Terminal()
	if terminal {
		c.noteEnd(id)
	}
	switch m, abandoned := c.byTask[id], c.abandoned[id]; {
	case m != nil && terminal:
		c.taskEnded(m, status)
	case m != nil:
		c.observe(m, status)
	case abandoned != nil && terminal:
		delete(c.abandoned, id)
		c.save(abandonedBucket, id, nil)
		c.revive = true
		c.hurry()
	case abandoned != nil && status.GetState() == mesos.TaskState_TASK_RUNNING:
		c.kill(id, abandoned.Agent)
		c.hurry()
	case abandoned == nil && !terminal:
		c.WantSurvey()
	}
	if len(status.GetUuid()) > 0 {
		c.send(&schedulerpb.Call{
			Type: schedulerpb.Call_ACKNOWLEDGE.Enum(),
			Acknowledge: &schedulerpb.Call_Acknowledge{
				AgentId: status.GetAgentId(),
				TaskId:  status.GetTaskId(),
				Uuid:    status.GetUuid(),
			},
		})
	}
}

// observe takes a state that is not terminal. UNREACHABLE and UNKNOWN are among those: the task may well be running.
func (c *Core) observe(m *member, status *mesos.TaskStatus) {
	t := m.Task
	if t.outOfReach() && status.GetState() == mesos.TaskState_TASK_RUNNING {
		t.poll = retry{}
	}
	changed := t.state != status.GetState()
	t.state, t.confirmed = status.GetState(), true
	t.container = cmp.Or(status.GetContainerStatus().GetContainerId(), t.container)
	c.observeChecks(m, status)
	if !m.up() {
		t.readySince = time.Time{}
	} else if t.readySince.IsZero() {
		t.readySince = c.Now()
	}
	if t.running() && t.Started.IsZero() {
		t.Started = c.Now()
		c.saveMember(m)
		c.tell(m, "%s is running on %s", m.name, t.Host)
	}
	if changed && t.outOfReach() {
		c.tell(m, "%s is unreachable on %s, and keeps its identity", m.name, t.Host)
		c.hurry()
	}
	c.refile(m)
}

func (c *Core) taskEnded(m *member, status *mesos.TaskStatus) {
	t, now := m.Task, c.Now()
	if t.Stopping || !t.Started.IsZero() && now.Sub(t.Started) >= forgiveAfter {
		m.restart, m.setback = retry{}, ""
	}
	m.failedToLaunch = t.Started.IsZero() && status.GetState() == mesos.TaskState_TASK_FAILED
	if m.failedToLaunch || status.GetState() == mesos.TaskState_TASK_GONE {
		c.hurry()
	}
	if t.Stopping || m.Stopped {
		c.tell(m, "%s has stopped", m.name)
	} else {
		m.setback = "its task " + describeEnd(status)
		if m.service.Spec.NFS != nil && strings.HasSuffix(m.setback, fmt.Sprint("status ", nfs.ExitNotInstalled)) {
			m.setback = nfs.ErrNotInstalled.Error()
		}
		c.tell(m, "%s: %s", m.name, m.setback)
		if status.GetState() != mesos.TaskState_TASK_DROPPED {
			m.Restarts++
			m.LastExit = &schedulerapi.Exit{
				Time: now, Message: brief(m.setback), TaskID: t.ID, Host: t.Host, Unhealthy: killedByCheck(status),
			}
		}
		if t.Hash == m.hash || m.hashToKeep() != "" {
			m.restart.postpone(now, restartDelays)
			if ownFault(status.GetState()) {
				m.noteFailure(now)
			}
		}
	}
	c.detach(m)
}

// ownFault tells the ends that a task brings on itself from those that the loss of an agent or an offer brings.
func ownFault(state mesos.TaskState) bool {
	switch state {
	case mesos.TaskState_TASK_FINISHED,
		mesos.TaskState_TASK_FAILED,
		mesos.TaskState_TASK_ERROR,
		mesos.TaskState_TASK_KILLED:
		return true
	default:
		return false
	}
}

func killedByCheck(status *mesos.TaskStatus) bool {
	return status.Healthy != nil && !status.GetHealthy()
}

func describeEnd(status *mesos.TaskStatus) string {
	state := strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(status.GetState().String(), "TASK_"), "_", " "))
	switch status.GetState() {
	case mesos.TaskState_TASK_FINISHED, mesos.TaskState_TASK_FAILED:
	case mesos.TaskState_TASK_ERROR:
		state = "was refused"
	default:
		state = "was " + state
	}
	if killedByCheck(status) {
		state += " for failing its health check"
	}
	return strings.TrimSuffix(state+": "+status.GetMessage(), ": ")
}

func (c *Core) attach(m *member, t *task) {
	m.Task, m.Ran, m.Shunned, m.Vouched, m.failedToLaunch, c.byTask[t.ID] = t, true, nil, false, false, m
	m.Keeps, m.Stopped, m.seat = "", false, seat{}
	m.Address = cmp.Or(t.Address, c.addressOf(m))
	if m.service.shape.KeepsPort && len(t.Ports) > 0 && m.Port != t.Ports[0] {
		m.Port, c.claimedPorts = t.Ports[0], nil
	}
	c.saveMember(m)
}

func (c *Core) detach(m *member) {
	c.measure(m)
	delete(c.byTask, m.Task.ID)
	m.Keeps = m.hashToKeep()
	m.Task, c.revive = nil, true
	c.saveMember(m)
	c.refile(m)
}

func (c *Core) abandon(id, agent string) {
	task := &abandonedTask{Agent: agent}
	task.poll.postpone(c.Now(), pollDelays)
	c.abandoned[id] = task
	c.save(abandonedBucket, id, task)
	c.kill(id, agent)
}

// kill also serves as a reconciliation: the master answers for a task that it does not know.
func (c *Core) kill(id, agent string) {
	c.send(
		&schedulerpb.Call{
			Type: schedulerpb.Call_KILL.Enum(),
			Kill: &schedulerpb.Call_Kill{TaskId: &mesos.TaskID{Value: &id}, AgentId: agentID(agent)},
		},
	)
}

func (c *Core) pollTask(t *task) {
	c.queries.tasks = append(c.queries.tasks,
		&schedulerpb.Call_Reconcile_Task{TaskId: &mesos.TaskID{Value: new(t.ID)}, AgentId: agentID(t.Agent)})
}
