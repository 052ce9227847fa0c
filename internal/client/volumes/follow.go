package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/stdio"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	// killLimit covers the executor's grace period between SIGTERM and SIGKILL.
	killLimit      = 15 * time.Second
	reconnectLimit = time.Minute
	signalledBase  = 128
)

// running is a program with its framework and, once launched, its task.
type running struct {
	*Client
	*bidder
	program Program
	info    *mesos.FrameworkInfo

	host  *cluster.Host
	task  *mesos.TaskInfo
	relay *stdio.Relay
}

// follow passes the task's input and output until it ends. It returns errReplan if Mesos dropped the task unstarted.
func (r *running) follow(ctx, starting context.Context) (int, error) {
	// The relay outlasts ctx, to bring the last words of a command that is being killed.
	relaying, stopRelay := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRelay()
	status, err := r.watch(starting, func(state mesos.TaskState) bool { return state == mesos.TaskState_TASK_RUNNING })
	if err == nil && !ended(status) {
		status, err = r.attend(ctx, starting, relaying, status.GetContainerStatus().GetContainerId())
	}
	if err != nil {
		// A task that ends by itself breaks its streams too. Then its own status says more.
		if status = r.kill(ctx); status == nil || status.GetState() == mesos.TaskState_TASK_KILLED || ctx.Err() != nil || errors.Is(err, stdio.ErrOutputClosed) {
			return 0, err
		}
	} else {
		// The task has ended, whether or not the master hears this.
		_ = r.AcknowledgeTask(ctx, status)
	}
	if status.GetState() == mesos.TaskState_TASK_DROPPED {
		return 0, errReplan
	}
	r.Progress("")
	code, exited := exitStatus(status)
	switch {
	case !exited:
		return 0, fmt.Errorf("the task ended as %s on %s: %s%s",
			status.GetState(), r.host.Name, cmp.Or(status.GetMessage(), status.GetReason().String()), r.troubles(ctx))
	case !r.relay.Complete():
		return 0, fmt.Errorf("the task ended with status %d, but its output is not all here: %w",
			code, cmp.Or(err, errSeeSandbox))
	case errors.Is(err, stdio.ErrCutShort):
		return 0, err
	default:
		return code, nil
	}
}

var errSeeSandbox = errors.New("the file stderr in its sandbox may say why")

// attend connects the streams, which lets the command start. It returns the task's last status, or the relay's failure.
func (r *running) attend(ctx, starting, relaying context.Context, container *mesos.ContainerID) (*mesos.TaskStatus, error) {
	agent, err := r.Cluster.Agent(r.host)
	if err != nil {
		return nil, err
	}
	task := stdio.Task{Agent: agent, Container: container, Sandbox: cluster.SandboxPath(r.ID(), r.task.GetTaskId())}
	watching, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r.say("connecting to the task through the agent on %s", r.host.Name)
	inTime := context.AfterFunc(starting, func() { fail(starting.Err()) })
	go func() {
		fail(r.relay.Run(relaying, task, func() {
			if inTime() {
				r.Progress("")
			}
		}))
	}()
	status, err := r.watch(watching, nil)
	if err != nil {
		return nil, cmp.Or(context.Cause(watching), err)
	}
	return status, nil
}

func ended(status *mesos.TaskStatus) bool {
	return status.GetState().Terminal() || status.GetState() == mesos.TaskState_TASK_UNKNOWN
}

// watch returns the first status that ends the task, unacknowledged, or that enough accepts.
func (r *running) watch(ctx context.Context, enough func(mesos.TaskState) bool) (*mesos.TaskStatus, error) {
	for {
		event, err := r.nextUpdate(ctx, nil)
		if status := event.GetUpdate().GetStatus(); status != nil {
			ours := status.GetTaskId().GetValue() == r.task.GetTaskId().GetValue()
			if ours && ended(status) {
				return status, nil
			}
			// Until it has this, Mesos holds back the status that a kill waits for.
			acknowledging, cancel := farewell(ctx)
			err = r.AcknowledgeTask(acknowledging, status)
			cancel()
			if errors.Is(err, context.DeadlineExceeded) {
				err = nil // Mesos sends the status again.
			}
			if err == nil && ours && enough != nil && enough(status.GetState()) {
				return status, nil
			}
		}
		if ctx.Err() == nil && masterLost(err) {
			err = r.reconnect(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (r *running) reconnect(ctx context.Context) error {
	for pause, start := polling(), time.Now(); ; {
		r.Close()
		b, err := r.subscribe(ctx, r.info)
		if err == nil {
			r.bidder = b
			// The new connection can break as well.
			err = b.ReconcileTasks(ctx, &schedulerpb.Call_Reconcile_Task{TaskId: r.task.GetTaskId(), AgentId: r.host.ID})
		}
		if err == nil {
			return nil
		}
		if !masterLost(err) || time.Since(start) > reconnectLimit {
			return fmt.Errorf("lost touch with task %s: %w", r.task.GetName(), err)
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}

// kill ends the task and waits for that, so that its volumes are free when the command returns.
// It returns the task's last status, or nil if none came.
func (r *running) kill(ctx context.Context) *mesos.TaskStatus {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killLimit)
	defer cancel()
	if r.Err() != nil || r.Kill(ctx, r.task.GetTaskId(), r.host.ID) != nil {
		return nil
	}
	status, err := r.watch(ctx, nil)
	if err != nil {
		return nil
	}
	_ = r.AcknowledgeTask(ctx, status)
	return status
}

// troubles adds what the host knows of the program's volumes, since Mesos does not say why one could not be published.
func (r *running) troubles(ctx context.Context) (lines string) {
	disks := slices.DeleteFunc(cluster.Disks([]*cluster.Host{r.host}), func(d cluster.Disk) bool {
		return !slices.ContainsFunc(r.task.GetResources(), func(held *mesos.Resource) bool {
			return cluster.KeyOf(held) == cluster.KeyOf(d.Resource)
		})
	})
	ctx, cancel := farewell(ctx)
	defer cancel()
	volumes, _ := r.Cluster.Volumes(ctx, disks) // The task's own message stands without these.
	for _, v := range volumes {
		if v.Health != "" && v.Health != cluster.Healthy {
			lines += fmt.Sprintf("\nvolume %s: %s", v.Name, v.Health)
		}
	}
	return lines
}

// exitStatus reads a command's status, as a shell would give it, from the only place where Mesos tells it.
func exitStatus(status *mesos.TaskStatus) (code int, exited bool) {
	if status.GetState() == mesos.TaskState_TASK_FINISHED {
		return 0, true
	}
	if status.GetState() != mesos.TaskState_TASK_FAILED {
		return 0, false
	}
	if number, ok := strings.CutPrefix(status.GetMessage(), "Command exited with status "); ok {
		code, err := strconv.Atoi(number)
		return code, err == nil
	}
	if name, ok := strings.CutPrefix(status.GetMessage(), "Command terminated with signal "); ok {
		name = strings.TrimSuffix(name, " (core dumped)")
		for signal := syscall.SIGHUP; signal <= syscall.SIGSYS; signal++ {
			if strings.EqualFold(signal.String(), name) {
				return signalledBase + int(signal), true
			}
		}
	}
	return 0, false
}
