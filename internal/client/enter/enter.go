// Package enter finds the container of a running task, so that a command can run in it.
// It needs only the master and the agent, so it works while the scheduler is down.
package enter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/stdio"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// ErrNoTask means that no member of the name has a task.
var ErrNoTask = errors.New("has no task")

// Member returns the task of one of the role's members, or of a service that has one member.
func Member(ctx context.Context, c *cluster.Cluster, name string) (*mesos.Task, error) {
	scheduler, err := c.SchedulerFramework(ctx)
	if err != nil {
		return nil, err
	}
	tasks, err := c.Tasks(ctx)
	if err != nil {
		return nil, err
	}
	tasks = slices.DeleteFunc(tasks, func(task *mesos.Task) bool {
		service, _, _ := spec.SplitMember(task.GetName())
		return task.GetFrameworkId().GetValue() != scheduler.GetFrameworkInfo().GetId().GetValue() ||
			task.GetName() != name && service != name
	})
	switch {
	case len(tasks) == 0:
		return nil, fmt.Errorf("%s %w: stowage ps lists the members, and what each is waiting for", name, ErrNoTask)
	case slices.ContainsFunc(tasks, func(task *mesos.Task) bool {
		return task.GetName() != name && task.GetName() != spec.MemberName(name, 0)
	}):
		return nil, fmt.Errorf("%s has several members: name one, such as %s", name, spec.MemberName(name, 0))
	}
	// A task that was given up with its host may still be listed.
	return slices.MaxFunc(tasks, func(a, b *mesos.Task) int { return spec.StartOf(a).Compare(spec.StartOf(b)) }), nil
}

// Task returns the way into a task's container.
func Task(ctx context.Context, c *cluster.Cluster, task *mesos.Task) (stdio.Task, error) {
	var way stdio.Task
	for _, status := range task.GetStatuses() {
		if id := status.GetContainerStatus().GetContainerId(); id != nil {
			way.Container = id
		}
	}
	switch {
	case task.GetState() != mesos.TaskState_TASK_RUNNING || way.Container == nil:
		return way, fmt.Errorf("%s is not running: Mesos has it as %s", task.GetName(), task.GetState())
	case task.GetContainer().GetType() == mesos.ContainerInfo_DOCKER && task.Container != nil:
		return way, fmt.Errorf("%s runs under the Docker containerizer, whose containers Mesos cannot enter", task.GetName())
	}
	for _, r := range task.GetResources() {
		if at := r.GetDisk().GetVolume().GetContainerPath(); stdio.SandboxPath(at) != at {
			return way, fmt.Errorf("%s has a volume at the path %s, where Mesos would put a visitor's logs", task.GetName(), at)
		}
	}
	host, err := c.Host(ctx, task.GetAgentId().GetValue())
	if err != nil {
		return way, fmt.Errorf("the host of %s is out of reach: %w", task.GetName(), err)
	}
	way.Agent, err = c.Agent(host)
	return way, err
}
