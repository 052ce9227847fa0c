package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

const followInterval = 500 * time.Millisecond

func newLogsCommand() *cobra.Command {
	var flags clientFlags
	var follow, previous bool
	cmd := &cobra.Command{
		Use:     "logs MEMBER",
		Short:   "Print what a member of a stateful set, or an NFS server, has written",
		GroupID: groupServices,
		Long: `Print what a member of a stateful set, or an NFS server, has written: its stdout, then its stderr.

For a member that is not running, that is the output of its last task. A service
with one member can be named in the member's place.`,
		Example:           "  stowage logs db-0\n  stowage logs shared --follow",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(false, true),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing, through restarts, until interrupted")
	cmd.Flags().BoolVarP(&previous, "previous", "p", false, "print the output of the last task that ended")
	cmd.MarkFlagsMutuallyExclusive("follow", "previous")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		log := memberLog{cluster: call.cluster, name: call.args[0], previous: previous}
		err := log.copyNew(ctx, call.stdout)
		if !follow {
			return err
		}
		if !cmd.Flags().Changed("timeout") {
			ctx = cmd.Context()
		}
		for err == nil && backoff.Sleep(ctx, followInterval) == nil {
			err = log.copyNew(ctx, call.stdout)
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // An interrupt is how following ends.
		}
		return err
	})
}

// memberLog reads a member's output through the master and the agent alone, so it works while the scheduler is down.
type memberLog struct {
	cluster  *cluster.Cluster
	name     string
	previous bool

	task  *mesos.Task
	files []*cluster.SandboxFile
}

func (l *memberLog) copyNew(ctx context.Context, w io.Writer) error {
	task, err := l.latestTask(ctx)
	if err != nil {
		return err
	}
	if task.GetTaskId().GetValue() != l.task.GetTaskId().GetValue() {
		// The last words of the task that has just ended come first.
		if err := errors.Join(l.copyFiles(ctx, w), l.open(ctx, task)); err != nil {
			return err
		}
	}
	return l.copyFiles(ctx, w)
}

func (l *memberLog) copyFiles(ctx context.Context, w io.Writer) error {
	for _, file := range l.files {
		// A task that is starting, or that never started, has no files.
		if err := file.CopyNew(ctx, w); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (l *memberLog) open(ctx context.Context, task *mesos.Task) error {
	hosts, err := l.cluster.Hosts(ctx)
	if err != nil {
		return err
	}
	host, err := cluster.FindHost(hosts, task.GetAgentId().GetValue())
	if err != nil {
		return fmt.Errorf("the host of %s is out of reach", task.GetName())
	}
	l.task, l.files = task, nil
	for _, name := range []string{"stdout", "stderr"} {
		file, err := l.cluster.SandboxFile(host, task.GetFrameworkId(), task.GetTaskId(), name)
		if err != nil {
			return err
		}
		l.files = append(l.files, file)
	}
	return nil
}

func (l *memberLog) latestTask(ctx context.Context) (*mesos.Task, error) {
	f, err := l.cluster.SchedulerFramework(ctx)
	if err != nil {
		return nil, err
	}
	if f == nil {
		return nil, schedulerapi.ErrNoScheduler
	}
	var live []*mesos.Task
	if !l.previous {
		if live, err = l.cluster.Tasks(ctx); err != nil {
			return nil, err
		}
	}
	live = l.own(f, live)
	if slices.ContainsFunc(live, func(task *mesos.Task) bool { return task.GetName() != live[0].GetName() }) {
		return nil, fmt.Errorf("%s has several members: name one, such as %s", l.name, spec.MemberName(l.name, 0))
	}
	if len(live) == 0 {
		ended, err := l.cluster.EndedTasks(ctx)
		if err != nil {
			return nil, err
		}
		live = l.own(f, ended)
	}
	if len(live) == 0 {
		return nil, fmt.Errorf("the master knows no such task of %s; stowage ps lists the members, and what each is waiting for", l.name)
	}
	return slices.MaxFunc(live, func(a, b *mesos.Task) int { return spec.StartOf(a).Compare(spec.StartOf(b)) }), nil
}

func (l *memberLog) own(f *cluster.Framework, tasks []*mesos.Task) []*mesos.Task {
	return slices.DeleteFunc(tasks, func(task *mesos.Task) bool {
		service, _, _ := spec.SplitMember(task.GetName())
		return task.GetFrameworkId().GetValue() != f.GetFrameworkInfo().GetId().GetValue() || task.GetName() != l.name && service != l.name
	})
}
