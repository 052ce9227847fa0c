package core

import (
	"maps"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

const recallKey = "recall"

// recallRecord says what a store that is new or restored has yet to learn of the time that it missed.
type recallRecord struct {
	// Pending is true until a survey has brought the master's history.
	Pending bool `json:"pending,omitempty"`
	// TornDown is the same after a change of the framework's ID, when only the tasks that may linger are missing.
	TornDown bool `json:"tornDown,omitempty"`
	// Unseen lists the agents that were out of reach then, or had a provider down, and have been ever since.
	Unseen []string `json:"unseen,omitempty"`
	// Unasked lists the agents that have yet to say whether they run a task of a removed framework.
	Unasked []string `json:"unasked,omitempty"`
}

func (c *Core) saveRecall() { c.save(recallBucket, recallKey, &c.recall) }

// Restored says that the records may be out of date. Each service is left as it runs until its spec is applied again.
func (c *Core) Restored() {
	c.recall.Pending = true
	c.saveRecall()
	for key := range c.forsaken {
		c.save(forsakenBucket, key, nil)
	}
	clear(c.forsaken)
	clear(c.byOperation)
	for _, claim := range c.claims {
		claim.Doomed, claim.Operation, claim.Basis = false, "", byName
		c.saveClaim(claim)
	}
	for _, name := range slices.Sorted(maps.Keys(c.services)) {
		s := c.services[name]
		s.Restored, s.Outdated, s.Removing = true, s.Outdated || s.Removing, false
		c.saveService(s)
		for _, m := range s.members {
			if m.Ran, m.Shunned, m.Vouched = false, nil, false; m.Task != nil {
				// An NFS server may have been given other rules since, so it restarts once its spec is applied.
				m.Task.Presumed, m.Task.Stopping, m.Task.Stale = true, false, s.Spec.NFS != nil
				m.Stopped = false
			}
			c.saveMember(m)
		}
		c.reshape(s)
	}
}

// noteOutdated takes evidence that a service has changed since the backup from which its spec comes.
func (c *Core) noteOutdated(s *service) {
	if s.Restored && !s.Outdated {
		s.Outdated = true
		c.saveService(s)
	}
}

// catchUp learns what the store has missed from a survey that was asked for it.
func (c *Core) catchUp() {
	before := c.recall
	c.noteTornDown()
	if c.asked.History {
		c.recall.Pending, c.recall.TornDown = false, false
	}
	if c.asked.History && before.Pending {
		c.recollect()
		for _, absence := range c.Absences {
			c.recall.Unseen = append(c.recall.Unseen, absence.AgentID)
		}
	}
	if c.asked.Absences {
		c.recall.Unseen = slices.DeleteFunc(c.recall.Unseen, func(agent string) bool { return !c.absent(agent) })
	}
	if c.asked.History || len(c.recall.Unseen) != len(before.Unseen) || len(c.recall.Unasked) != len(before.Unasked) {
		c.saveRecall()
	}
}

// recollect learns from each member's last task which volumes it had, also where those are out of sight now.
func (c *Core) recollect() {
	succeeded := map[string]bool{}
	for _, task := range newestFirst(slices.Concat(c.Tasks, c.Foreign, c.Ended)) {
		ended := task.GetState().Terminal()
		if m := c.byTask[task.GetTaskId().GetValue()]; m != nil && ended {
			c.detach(m)
		}
		// A task that ended before it ran has no start to go by, and tells nothing.
		if !succeeded[task.GetName()] && (!ended || !spec.StartOf(task).IsZero()) {
			succeeded[task.GetName()] = true
			c.recollectLast(task)
		}
	}
}

func (c *Core) recollectLast(task *mesos.Task) {
	for _, disk := range volumesOf(task) {
		c.presume(task, disk)
	}
	stopped := task.GetState() == mesos.TaskState_TASK_KILLED
	if m := c.memberNamed(task.GetName()); m != nil && m.wanted() &&
		(stopped || task.GetLabels().Get(spec.HashLabel) != m.hash) {
		c.noteOutdated(m.service)
	}
}

// presume claims the volume that a task had, unless a later one or the scheduler's own record has the name.
func (c *Core) presume(task *mesos.Task, disk *mesos.Resource) *claim {
	name, agent := framework.NameOf(disk), task.GetAgentId().GetValue()
	claim := c.claims[name]
	switch {
	case claim == nil:
		record := claimRecord{Member: task.GetName(), Kind: spec.KindStatefulSet, Dormant: true}
		if strings.HasPrefix(task.GetLabels().Get(framework.ServiceLabel), spec.KindNFS) {
			record.Kind = spec.KindNFS
		}
		record.place(agent, c.hostName(agent), disk)
		claim = c.addClaim(name, record)
	case claim.Basis == ownRecord || claim.Operation != "":
		return claim
	case claim.VolumeID == disk.VolumeID():
		if !claim.Made {
			// The backup is from before its last step. No offer will show that while the task runs.
			claim.Made = true
			c.saveClaim(claim)
		}
	case naming.NamedAt(disk).Before(claim.Named):
		return claim
	default:
		c.moveClaim(claim, agent, disk)
		claim.Made = true
	}
	// A volume that a task had is no step under way, so this survey may judge it.
	if claim.touched = 0; claim.Basis != byTask {
		claim.Basis = byTask
		c.saveClaim(claim)
	}
	return claim
}

func volumesOf(task *mesos.Task) (disks []*mesos.Resource) {
	for _, r := range task.GetResources() {
		if r = r.Upgraded(); framework.NameOf(r) != "" {
			disks = append(disks, r)
		}
	}
	return disks
}

// absent reports whether the last survey found an agent, or one of its providers, out of reach.
func (c *Core) absent(agent string) bool {
	return slices.ContainsFunc(c.Absences, func(absence cluster.Absence) bool { return absence.AgentID == agent })
}
