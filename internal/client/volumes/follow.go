package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	outputPoll = 100 * time.Millisecond
	// killLimit covers the executor's grace period between SIGTERM and SIGKILL.
	killLimit      = 15 * time.Second
	reconnectLimit = time.Minute
	signalledBase  = 128
)

// ErrOutputClosed means that the reader of a job's output went away. The task has been ended.
var ErrOutputClosed = errors.New("nothing reads the output any more")

// running is a job with its framework and, once launched, its task.
type running struct {
	*Client
	*bidder
	job  Job
	info *mesos.FrameworkInfo

	host           *cluster.Host
	task           *mesos.TaskInfo
	stdout, stderr *cluster.SandboxFile
}

// follow copies the task's output until it ends. It returns errReplan if Mesos dropped the task unstarted.
func (r *running) follow(ctx, starting context.Context) (int, error) {
	var err error
	if r.stdout, err = r.Cluster.SandboxFile(r.host, r.ID(), r.task.GetTaskId(), stdoutFile); err != nil {
		return 0, err
	}
	if r.stderr, err = r.Cluster.SandboxFile(r.host, r.ID(), r.task.GetTaskId(), stderrFile); err != nil {
		return 0, err
	}
	status, err := r.watch(starting, func(state mesos.TaskState) bool { return state == mesos.TaskState_TASK_RUNNING })
	if err == nil && !ended(status) {
		r.Progress("")
		status, err = r.watch(ctx, nil)
	}
	if err != nil {
		r.kill(ctx)
		return 0, err
	}
	if status.GetState() == mesos.TaskState_TASK_DROPPED {
		return 0, cmp.Or(r.AcknowledgeTask(ctx, status), errReplan)
	}
	r.Progress("")
	unread := r.copyOutput(ctx)
	// The task has ended, whether or not the master hears this.
	_ = r.AcknowledgeTask(ctx, status)
	code, exited := exitStatus(status)
	switch {
	case !exited:
		return 0, fmt.Errorf("the task ended as %s on %s: %s%s", status.GetState(), r.host.Name, cmp.Or(status.GetMessage(), status.GetReason().String()), r.troubles(ctx))
	case unread != nil:
		return 0, fmt.Errorf("the command ended with status %d, but its output is not all here: %w", code, unread)
	default:
		return code, nil
	}
}

func ended(status *mesos.TaskStatus) bool {
	return status.GetState().Terminal() || status.GetState() == mesos.TaskState_TASK_UNKNOWN
}

// watch returns the first status that ends the task, unacknowledged, or that enough accepts.
func (r *running) watch(ctx context.Context, enough func(mesos.TaskState) bool) (*mesos.TaskStatus, error) {
	poll := time.NewTicker(outputPoll)
	defer poll.Stop()
	for {
		event, err := r.nextUpdate(ctx, poll.C)
		if status := event.GetUpdate().GetStatus(); status != nil {
			ours := status.GetTaskId().GetValue() == r.task.GetTaskId().GetValue()
			if ours && ended(status) {
				return status, nil
			}
			if err = r.AcknowledgeTask(ctx, status); err == nil && ours && enough != nil && enough(status.GetState()) {
				return status, nil
			}
		}
		if err == nil && event == nil && enough == nil {
			// An agent that is restarting cannot be read. The last copy reports what is still amiss by then.
			if err := r.copyOutput(ctx); errors.Is(err, ErrOutputClosed) {
				return nil, err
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
func (r *running) kill(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killLimit)
	defer cancel()
	if r.Err() != nil || r.Kill(ctx, r.task.GetTaskId(), r.host.ID) != nil {
		return
	}
	// Copying while it waits would stop the wait at an output that is closed.
	if status, err := r.watch(ctx, mesos.TaskState.Terminal); err == nil {
		_ = r.copyOutput(ctx)
		_ = r.AcknowledgeTask(ctx, status)
	}
}

func (r *running) copyOutput(ctx context.Context) error {
	err := r.stdout.CopyNew(ctx, output{r.job.Stdout})
	if errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return cmp.Or(err, r.stderr.CopyNew(ctx, output{r.job.Stderr}))
}

// output tells its own broken pipe from that of a connection to the agent.
type output struct{ io.Writer }

func (o output) Write(data []byte) (int, error) {
	n, err := o.Writer.Write(data)
	if errors.Is(err, syscall.EPIPE) {
		err = ErrOutputClosed
	}
	return n, err
}

// troubles adds what the host knows of the job's volumes, since Mesos does not say why one could not be published.
func (r *running) troubles(ctx context.Context) (lines string) {
	disks := slices.DeleteFunc(cluster.Disks([]*cluster.Host{r.host}), func(d cluster.Disk) bool {
		return !slices.ContainsFunc(r.task.GetResources(), func(held *mesos.Resource) bool { return cluster.KeyOf(held) == cluster.KeyOf(d.Resource) })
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
