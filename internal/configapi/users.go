package configapi

import (
	"context"
	"slices"

	"github.com/stowage/stowage/internal/wire/agentpb"
	"github.com/stowage/stowage/mesos"
)

// TasksUsing asks an agent which of its tasks that have not ended hold resources of a provider.
func TasksUsing(ctx context.Context, agent *mesos.Client, providerID string) ([]string, error) {
	if providerID == "" {
		return nil, nil
	}
	var reply agentpb.Response
	if err := agent.Call(ctx, &agentpb.Call{Type: agentpb.Call_GET_TASKS.Enum()}, &reply); err != nil {
		return nil, err
	}
	tasks := reply.GetGetTasks()
	var users []string
	for _, task := range slices.Concat(tasks.GetPendingTasks(), tasks.GetQueuedTasks(), tasks.GetLaunchedTasks()) {
		if slices.ContainsFunc(task.GetResources(), func(r *mesos.Resource) bool { return r.GetProviderId().GetValue() == providerID }) {
			users = append(users, task.GetTaskId().GetValue())
		}
	}
	slices.Sort(users)
	return users, nil
}
