package engine

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/mesos"
)

// execute does an executor's job, without the lock: it runs a task to its end, and says how it ended.
func (e *Engine) execute(t *task, box sandbox, boxErr error, published []<-chan error) *mesos.TaskStatus {
	failed := func(err error) *mesos.TaskStatus {
		return e.agentStatus(t, mesos.TaskState_TASK_FAILED, mesos.TaskStatus_REASON_CONTAINER_LAUNCH_FAILED,
			"Failed to launch container: "+err.Error())
	}
	if err := cmp.Or(e.saveTask(t, nil), boxErr); err != nil {
		return failed(err)
	}
	for _, answer := range published {
		select {
		case <-t.kills:
			return e.agentStatus(t, mesos.TaskState_TASK_KILLED, mesos.TaskStatus_REASON_TASK_KILLED_DURING_LAUNCH,
				"Killed before it started")
		case err := <-answer:
			if err != nil {
				return failed(fmt.Errorf("failed to publish resources: %w", err))
			}
		}
	}
	if err := e.linkVolumes(&box, t); err != nil {
		return failed(err)
	}
	running, err := e.runIn(box, "task "+t.key().id, t.info.GetCommand(), t.info.GetContainer())
	if err != nil {
		return failed(err)
	}
	e.locked(func() {
		t.pid, t.nest = running.PID, &nest{box: box, sessions: map[string]*Session{}}
		e.report(t, e.executorStatus(t, mesos.TaskState_TASK_STARTING, running.PID))
		e.report(t, e.executorStatus(t, mesos.TaskState_TASK_RUNNING, running.PID))
	})
	cause := e.watch(t, box, running)
	e.endSessions(t)

	exit := running.Wait()
	outcome := e.executorStatus(t, mesos.TaskState_TASK_FAILED, running.PID)
	outcome.Message = new(describeExit(exit))
	switch {
	case cause == causeShutdown:
		return e.agentStatus(t, lostAs(t.frameworkInfo, mesos.TaskState_TASK_GONE),
			mesos.TaskStatus_REASON_AGENT_RESTARTED, "stowage standalone stopped")
	case cause == causeUnhealthy:
		outcome.State, outcome.Healthy = mesos.TaskState_TASK_KILLED.Enum(), new(false)
	case cause == causeKill:
		outcome.State = mesos.TaskState_TASK_KILLED.Enum()
	case exit == 0:
		outcome.State = mesos.TaskState_TASK_FINISHED.Enum()
	}
	return outcome
}

// watch checks a task's health and carries out kills until it has ended. It returns the first kill's cause.
func (e *Engine) watch(t *task, box sandbox, running *process.Process) (cause killCause) {
	var checking sync.WaitGroup
	ctx, stopChecking := context.WithCancel(context.Background())
	defer checking.Wait()
	defer stopChecking()
	if t.info.HealthCheck != nil {
		checking.Go(func() { e.checkHealth(ctx, t, box) })
	}
	if t.info.Check != nil {
		checking.Go(func() { e.runCheck(ctx, t, box) })
	}
	for {
		select {
		case <-running.Done():
			return cause
		case order := <-t.kills:
			if cause == 0 {
				stopChecking()
				if capable(t.frameworkInfo, mesos.FrameworkInfo_Capability_TASK_KILLING_STATE) {
					e.locked(func() { e.report(t, e.executorStatus(t, mesos.TaskState_TASK_KILLING, running.PID)) })
				}
				running.Terminate(order.grace)
			}
			cause = cmp.Or(cause, order.cause)
			defer time.AfterFunc(order.grace, func() { running.SignalAll(syscall.SIGKILL) }).Stop()
		}
	}
}

// describeExit keeps to Mesos' wording, from which clients read the status.
func describeExit(exit syscall.WaitStatus) string {
	if exit.Signaled() {
		name := exit.Signal().String()
		return "Command terminated with signal " + strings.ToUpper(name[:1]) + name[1:]
	}
	return fmt.Sprintf("Command exited with status %d", exit.ExitStatus())
}
