package engine

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	firstStatusRetry   = 10 * time.Second
	longestStatusRetry = 10 * time.Minute
	defaultKillGrace   = 3 * time.Second
	completedTasksKept = 1000
)

type task struct {
	// These never change, so the goroutine that runs the task reads them without the lock.
	frameworkInfo *mesos.FrameworkInfo
	info          *mesos.TaskInfo
	containerID   string
	kills         chan killOrder
	ended         chan struct{}

	state mesos.TaskState
	pid   int
	// healthy and checked are what the two checks said last.
	healthy *bool
	checked *mesos.CheckStatusInfo
	// nest is where sessions run. It is nil unless the task's command is running.
	nest *nest
	// held is what the task keeps from being offered.
	held []*mesos.Resource
	// statuses has the last delivered status of each state; unacknowledged, those that are owed, oldest first.
	statuses, unacknowledged []*mesos.TaskStatus
	retry                    *time.Timer
}

type killCause int

const (
	causeKill killCause = iota + 1
	causeUnhealthy
	causeShutdown
)

type killOrder struct {
	cause killCause
	grace time.Duration
}

func newTask(frameworkInfo *mesos.FrameworkInfo, info *mesos.TaskInfo, containerID string) *task {
	return &task{
		frameworkInfo: frameworkInfo, info: info, containerID: containerID, checked: noResult(info.GetCheck()),
		kills: make(chan killOrder, 1), ended: make(chan struct{}), state: mesos.TaskState_TASK_STAGING,
	}
}

func (t *task) key() scopedID {
	return scopedID{t.frameworkInfo.GetId().GetValue(), t.info.GetTaskId().GetValue()}
}

func (t *task) role() string { return t.info.GetResources()[0].GetAllocationInfo().GetRole() }

func (t *task) executorID() *mesos.ExecutorID {
	return &mesos.ExecutorID{Value: t.info.GetTaskId().Value}
}

func (e *Engine) tasksOf(f *framework) (tasks []*task) {
	for key, t := range e.tasks {
		if key.framework == f.id() {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

func (e *Engine) startTask(f *framework, info *mesos.TaskInfo) {
	t := newTask(f.info, info, uuid.NewString())
	t.held = slices.Clone(info.GetResources())
	e.tasks[t.key()] = t
	// The provider opens the volumes to the sandbox's owner, so the sandbox comes first, as on Mesos.
	box, boxErr := e.makeSandbox(t)
	published := e.requestPublish(t)
	e.working.Go(func() {
		defer close(t.ended)
		outcome := e.execute(t, box, boxErr, published)
		e.unlinkVolumes(t)
		if err := e.saveTask(t, outcome); err != nil {
			e.Log.WithField("task", t.key().id).WithError(err).Error("cannot record how the task ended")
		}
		e.locked(func() { e.report(t, outcome) })
	})
}

func (e *Engine) kill(f *framework, kill *schedulerpb.Call_Kill) {
	if t := e.tasks[scopedID{f.id(), kill.GetTaskId().GetValue()}]; t != nil {
		e.killTask(t, kill.GetKillPolicy(), causeKill)
	} else {
		e.reconcileTasks(f, []*schedulerpb.Call_Reconcile_Task{{TaskId: kill.TaskId, AgentId: kill.AgentId}})
	}
}

// killTask needs the lock. An order that the task has yet to take gives way to a more urgent one.
func (e *Engine) killTask(t *task, policy *mesos.KillPolicy, cause killCause) {
	order := killOrder{cause: cause, grace: defaultKillGrace}
	if grace := cmp.Or(policy.GetGracePeriod(), t.info.GetKillPolicy().GetGracePeriod()); grace != nil {
		order.grace = time.Duration(grace.GetNanoseconds())
	}
	select {
	case waiting := <-t.kills:
		order = killOrder{cause: waiting.cause, grace: min(waiting.grace, order.grace)}
	default:
	}
	t.kills <- order
}

// lostAs is the state that a framework is sent for a task that is no longer there.
func lostAs(info *mesos.FrameworkInfo, state mesos.TaskState) mesos.TaskState {
	if capable(info, mesos.FrameworkInfo_Capability_PARTITION_AWARE) {
		return state
	}
	return mesos.TaskState_TASK_LOST
}

func timestamp() *float64 { return new(float64(time.Now().UnixMicro()) / 1e6) }

func (e *Engine) containerStatus(id string, pid int) *mesos.ContainerStatus {
	protocol := mesos.NetworkInfo_IPv4
	if e.Address.Addr().Is6() {
		protocol = mesos.NetworkInfo_IPv6
	}
	status := &mesos.ContainerStatus{
		ContainerId: &mesos.ContainerID{Value: &id},
		NetworkInfos: []*mesos.NetworkInfo{
			{IpAddresses: []*mesos.NetworkInfo_IPAddress{{Protocol: &protocol, IpAddress: new(e.ip())}}},
		},
	}
	if pid > 0 {
		status.ExecutorPid = new(uint32(pid))
	}
	return status
}

func (e *Engine) executorStatus(t *task, state mesos.TaskState, pid int) *mesos.TaskStatus {
	return &mesos.TaskStatus{
		TaskId:          t.info.GetTaskId(),
		State:           &state,
		Source:          mesos.TaskStatus_SOURCE_EXECUTOR.Enum(),
		AgentId:         e.agentID,
		ExecutorId:      t.executorID(),
		Timestamp:       timestamp(),
		Uuid:            mesos.NewUUID().GetValue(),
		ContainerStatus: e.containerStatus(t.containerID, pid),
		CheckStatus:     noResult(t.info.GetCheck()),
	}
}

func (e *Engine) agentStatus(
	t *task,
	state mesos.TaskState,
	reason mesos.TaskStatus_Reason,
	message string,
) *mesos.TaskStatus {
	status := e.executorStatus(t, state, 0)
	status.Source, status.Reason, status.Message = mesos.TaskStatus_SOURCE_AGENT.Enum(), &reason, &message
	return status
}

// answerTask sends a status of the master's, which is neither acknowledged nor repeated.
func (e *Engine) answerTask(
	f *framework,
	id *mesos.TaskID,
	agent *mesos.AgentID,
	state mesos.TaskState,
	reason mesos.TaskStatus_Reason,
	message string,
) {
	f.sendTaskStatus(masterStatus(id, agent, state, reason, message))
}

func masterStatus(
	id *mesos.TaskID,
	agent *mesos.AgentID,
	state mesos.TaskState,
	reason mesos.TaskStatus_Reason,
	message string,
) *mesos.TaskStatus {
	return &mesos.TaskStatus{
		TaskId:    id,
		AgentId:   agent,
		State:     &state,
		Source:    mesos.TaskStatus_SOURCE_MASTER.Enum(),
		Reason:    &reason,
		Message:   &message,
		Timestamp: timestamp(),
	}
}

func (f *framework) sendTaskStatus(status *mesos.TaskStatus) {
	f.stream.send(
		&schedulerpb.Event{Type: schedulerpb.Event_UPDATE.Enum(), Update: &schedulerpb.Event_Update{Status: status}})
}

// report takes a task to a new status, which its framework hears after all earlier ones.
func (e *Engine) report(t *task, status *mesos.TaskStatus) {
	t.state = status.GetState()
	t.unacknowledged = append(t.unacknowledged, status)
	if len(t.unacknowledged) == 1 {
		e.deliver(t, firstStatusRetry)
	}
	if !t.state.Terminal() {
		return
	}
	e.release(t.held)
	t.held = nil
	if e.frameworks[t.key().framework] == nil {
		t.remember(status)
		e.forgetTask(t)
	}
}

func (t *task) remember(status *mesos.TaskStatus) {
	if n := len(t.statuses); n > 0 && t.statuses[n-1].GetState() == status.GetState() {
		t.statuses = t.statuses[:n-1]
	}
	t.statuses = append(t.statuses, status)
}

// deliver sends the oldest status that is owed, and again until it is acknowledged.
func (e *Engine) deliver(t *task, wait time.Duration) {
	if t.retry != nil {
		t.retry.Stop()
	}
	if f := e.frameworks[t.key().framework]; f != nil && len(t.unacknowledged) > 0 {
		t.remember(t.unacknowledged[0])
		f.sendTaskStatus(t.unacknowledged[0])
		t.retry = e.after(wait, func() { e.deliver(t, min(2*wait, longestStatusRetry)) })
	}
}

func (e *Engine) acknowledgeTask(f *framework, ack *schedulerpb.Call_Acknowledge) error {
	if !(&mesos.UUID{Value: ack.GetUuid()}).Valid() {
		return badRequest("the acknowledgement's uuid is not valid")
	}
	t := e.tasks[scopedID{f.id(), ack.GetTaskId().GetValue()}]
	if t == nil || len(t.unacknowledged) == 0 || !bytes.Equal(t.unacknowledged[0].GetUuid(), ack.GetUuid()) {
		return nil
	}
	t.unacknowledged = t.unacknowledged[1:]
	e.deliver(t, firstStatusRetry)
	if len(t.unacknowledged) == 0 && t.state.Terminal() {
		e.forgetTask(t)
	}
	return nil
}

func (e *Engine) forgetTask(t *task) {
	delete(e.tasks, t.key())
	t.unacknowledged = nil
	e.completedTasks = keepLast(e.completedTasks, e.describeTask(t), completedTasksKept)
	e.dropRecord(t)
}

func (e *Engine) dropRecord(t *task) {
	if e.stopping {
		return // The next run drops the record.
	}
	e.working.Go(func() {
		if err := e.Store.Commit(checkpoint.Write{Bucket: taskBucket, Key: t.containerID}); err != nil {
			e.Log.WithField("task", t.key().id).WithError(err).Error("cannot drop the task's record")
		}
	})
}

func (e *Engine) reconcileTasks(f *framework, asked []*schedulerpb.Call_Reconcile_Task) {
	const reason = mesos.TaskStatus_REASON_RECONCILIATION
	answer := func(t *task) {
		status := masterStatus(t.info.GetTaskId(), e.agentID, mesos.TaskState_TASK_STAGING, reason,
			"Reconciliation: Latest task state")
		if n := len(t.statuses); n > 0 {
			last := t.statuses[n-1]
			status.State, status.Healthy, status.ContainerStatus, status.ExecutorId = last.State, last.Healthy, last.ContainerStatus, last.ExecutorId
			status.CheckStatus = last.CheckStatus
		}
		f.sendTaskStatus(status)
	}
	if len(asked) == 0 {
		for _, t := range e.tasksOf(f) {
			answer(t)
		}
	}
	for _, ask := range asked {
		switch t := e.tasks[scopedID{f.id(), ask.GetTaskId().GetValue()}]; {
		case t != nil:
			answer(t)
		case ask.GetAgentId().GetValue() == e.agentID.GetValue():
			e.answerTask(f, ask.TaskId, ask.AgentId, lostAs(f.info, mesos.TaskState_TASK_GONE), reason,
				"Reconciliation: Task is unknown to the agent")
		default:
			e.answerTask(f, ask.TaskId, ask.AgentId, lostAs(f.info, mesos.TaskState_TASK_UNKNOWN), reason,
				"Reconciliation: Task is unknown")
		}
	}
}

func (e *Engine) describeTask(t *task) *mesos.Task {
	info := t.info
	described := &mesos.Task{
		Name:        info.Name,
		TaskId:      info.TaskId,
		FrameworkId: t.frameworkInfo.GetId(),
		AgentId:     e.agentID,
		State:       t.state.Enum(),
		Resources:   info.Resources,
		Statuses:    slices.Clone(t.statuses),
		Labels:      info.Labels,
		Discovery:   info.Discovery,
		Container:   info.Container,
		User:        info.GetCommand().User,
		HealthCheck: info.HealthCheck,
		KillPolicy:  info.KillPolicy,
	}
	if n := len(t.statuses); n > 0 {
		described.StatusUpdateState, described.StatusUpdateUuid = t.statuses[n-1].State, t.statuses[n-1].Uuid
	}
	return described
}
