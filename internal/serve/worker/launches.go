package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/provider"
)

// executorKey names an executor on an agent.
type executorKey struct{ framework, executor string }

// executorOf gives a task without an executor the one that the agent makes for it, which has the task's ID.
func executorOf(task *mesos.Task) executorKey {
	return executorKey{task.GetFrameworkId().GetValue(), cmp.Or(task.GetExecutorId().GetValue(), task.GetTaskId().GetValue())}
}

// Launches relies on the agent's keeping a task queued until its volumes are published.
func (a *agent) Launches(ctx context.Context) ([]provider.Launch, error) {
	tasks, executors, err := a.workload(ctx)
	if err != nil {
		return nil, err
	}
	launches := map[executorKey]provider.Launch{}
	for _, task := range tasks.GetQueuedTasks() {
		launches[executorOf(task)] = provider.Launch{Needed: slices.Concat(launches[executorOf(task)].Needed, task.GetResources())}
	}
	for _, task := range tasks.GetLaunchedTasks() {
		if launch, found := launches[executorOf(task)]; found {
			launch.Running = append(launch.Running, task.GetResources()...)
			launches[executorOf(task)] = launch
		}
	}
	for _, executor := range executors {
		info := executor.GetExecutorInfo()
		key := executorKey{info.GetFrameworkId().GetValue(), info.GetExecutorId().GetValue()}
		if launch, found := launches[key]; found {
			launch.Needed = append(launch.Needed, info.GetResources()...)
			launches[key] = launch
		}
	}
	return slices.Collect(maps.Values(launches)), nil
}

// workload returns the agent's tasks and executors.
func (a *agent) workload(ctx context.Context) (*agentpb.Response_GetTasks, []*agentpb.Response_GetExecutors_Executor, error) {
	tasks, err := a.get(ctx, agentpb.Call_GET_TASKS)
	if err != nil {
		return nil, nil, err
	}
	executors, err := a.get(ctx, agentpb.Call_GET_EXECUTORS)
	if refusal, ok := errors.AsType[*mesos.StatusError](err); ok && refusal.Code == http.StatusNotImplemented {
		// stowage standalone has no executors.
		err = nil
	}
	return tasks.GetGetTasks(), executors.GetGetExecutors().GetExecutors(), err
}
