// Package logs reads the output of a set's member. It needs only the master and the agent, so it works while the
// scheduler is down.
package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

const followInterval = 500 * time.Millisecond

// Options say which part of a member's output is read.
type Options struct {
	// Previous reads the last task that ended.
	Previous bool
	// Tail, unless it is nil, is the number of lines to begin with, of stdout and of stderr each.
	Tail *int
	// Raw keeps the lines that Mesos writes about the task's checks.
	Raw bool
}

// stream is a task's stdout or stderr.
type stream struct {
	file  *cluster.SandboxFile
	noisy bool
}

// Reader remembers which task it reads, and how far it has come.
type Reader struct {
	cluster *cluster.Cluster
	name    string
	options Options

	task    *mesos.Task
	streams []stream
}

// New returns a reader for a member, or for a service with one member.
func New(c *cluster.Cluster, name string, options Options) *Reader {
	return &Reader{cluster: c, name: name, options: options}
}

// Follow goes on copying, through the member's restarts, until that fails or ctx ends.
func (r *Reader) Follow(ctx context.Context, w io.Writer) error {
	for {
		if err := backoff.Sleep(ctx, followInterval); err != nil {
			return err
		}
		if err := r.CopyNew(ctx, w); err != nil {
			return err
		}
	}
}

// CopyNew writes what the member has written since the last call.
func (r *Reader) CopyNew(ctx context.Context, w io.Writer) error {
	task, err := r.latestTask(ctx)
	if err != nil {
		return err
	}
	if task.GetTaskId().GetValue() != r.task.GetTaskId().GetValue() {
		// Finish the output of the task that has just ended before starting on the next.
		if err := errors.Join(r.copyFiles(ctx, w), r.open(ctx, task)); err != nil {
			return err
		}
	}
	return r.copyFiles(ctx, w)
}

func (r *Reader) copyFiles(ctx context.Context, w io.Writer) error {
	for _, s := range r.streams {
		// A task that is starting, or that never started, has no files.
		if err := s.copyNew(ctx, w); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s stream) copyNew(ctx context.Context, w io.Writer) error {
	if !s.noisy {
		return s.file.CopyNew(ctx, w)
	}
	filter := &quiet{to: w}
	return errors.Join(s.file.CopyNew(ctx, filter), filter.flush())
}

func (s stream) skipToTail(ctx context.Context, lines int) error {
	start, err := startOfTail(ctx, s.file.ReadAt, lines, func(line []byte) bool { return s.noisy && isNoise(line) })
	if s.file.SkipTo(start); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (r *Reader) open(ctx context.Context, task *mesos.Task) error {
	hosts, err := r.cluster.Hosts(ctx)
	if err != nil {
		return err
	}
	host, err := cluster.FindHost(hosts, task.GetAgentId().GetValue())
	if err != nil {
		return fmt.Errorf("the host of %s is out of reach", task.GetName())
	}
	first := r.task == nil
	r.task, r.streams = task, nil
	for _, name := range []string{"stdout", "stderr"} {
		file, err := r.cluster.SandboxFile(host, task.GetFrameworkId(), task.GetTaskId(), name)
		if err != nil {
			return err
		}
		s := stream{file: file, noisy: name == "stderr" && !r.options.Raw}
		if r.streams = append(r.streams, s); first && r.options.Tail != nil {
			if err := s.skipToTail(ctx, *r.options.Tail); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Reader) latestTask(ctx context.Context) (*mesos.Task, error) {
	f, err := r.cluster.SchedulerFramework(ctx)
	if err != nil {
		return nil, err
	}
	if f == nil {
		return nil, schedulerapi.ErrNoScheduler
	}
	var live []*mesos.Task
	if !r.options.Previous {
		if live, err = r.cluster.Tasks(ctx); err != nil {
			return nil, err
		}
	}
	live = r.own(f, live)
	if slices.ContainsFunc(live, func(task *mesos.Task) bool { return task.GetName() != live[0].GetName() }) {
		return nil, fmt.Errorf("%s has several members: name one, such as %s", r.name, spec.MemberName(r.name, 0))
	}
	if len(live) == 0 {
		ended, err := r.cluster.EndedTasks(ctx)
		if err != nil {
			return nil, err
		}
		live = r.own(f, ended)
	}
	if len(live) == 0 {
		return nil, fmt.Errorf(
			"the master knows no such task of %s; stowage ps lists the members, and what each is waiting for", r.name)
	}
	return slices.MaxFunc(live, func(a, b *mesos.Task) int { return spec.StartOf(a).Compare(spec.StartOf(b)) }), nil
}

func (r *Reader) own(f *cluster.Framework, tasks []*mesos.Task) []*mesos.Task {
	return slices.DeleteFunc(tasks, func(task *mesos.Task) bool {
		service, _, _ := spec.SplitMember(task.GetName())
		return task.GetFrameworkId().GetValue() != f.GetFrameworkInfo().GetId().GetValue() ||
			task.GetName() != r.name && service != r.name
	})
}
