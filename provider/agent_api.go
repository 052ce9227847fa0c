package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

const agentPatience = 30 * time.Second

// AgentAPI is the questions that a provider puts to its agent's operator API.
type AgentAPI struct{ Client *mesos.Client }

func (a AgentAPI) get(ctx context.Context, what agentpb.Call_Type) (*agentpb.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	reply := &agentpb.Response{}
	return reply, a.Client.Call(ctx, &agentpb.Call{Type: &what}, reply)
}

// Info returns the agent's ID, hostname and attributes.
func (a AgentAPI) Info(ctx context.Context) (*mesos.AgentInfo, error) {
	reply, err := a.get(ctx, agentpb.Call_GET_AGENT)
	return reply.GetGetAgent().GetAgentInfo(), err
}

// ID returns the agent's ID. If the link that the agent keeps in its work directory exists, it must agree:
// a wrong address would otherwise pass for a new agent ID, and withhold every volume from its task.
func (a AgentAPI) ID(ctx context.Context, dir workdir.Dir) (string, error) {
	info, err := a.Info(ctx)
	if err != nil {
		return "", err
	}
	id := info.GetId().GetValue()
	if id == "" {
		return "", fmt.Errorf("%s is no agent, or has not yet registered with a master", a.Client.URL())
	}
	if linked, _ := os.Readlink(dir.AgentLink()); linked != "" && filepath.Base(linked) != id {
		return "", fmt.Errorf("%s is the agent %s, but %s belongs to the agent %s: check --agent and --work-dir",
			a.Client.URL(), id, dir, filepath.Base(linked))
	}
	return id, nil
}

// CheckAbsent fails if the agent holds a stream for the provider. A second one would abort it.
func (a AgentAPI) CheckAbsent(ctx context.Context, info *mesos.ResourceProviderInfo) error {
	reply, err := a.get(ctx, agentpb.Call_GET_RESOURCE_PROVIDERS)
	for _, other := range reply.GetGetResourceProviders().GetResourceProviders() {
		if theirs := other.GetResourceProviderInfo(); theirs.GetType() == info.GetType() &&
			theirs.GetName() == info.GetName() {
			return errors.New("the agent still has a provider of this type and name; if that is Mesos' built-in one, " +
				"take its config out of the agent's --resource_provider_config_dir and restart the agent")
		}
	}
	return err
}

// OpenStream subscribes, and returns once the agent has admitted the provider. It sets the ID in info.
// The stream lasts as long as ctx.
func (a AgentAPI) OpenStream(ctx context.Context, info *mesos.ResourceProviderInfo) (*mesos.Stream, error) {
	stream, err := a.Client.Subscribe(ctx, mesos.ProviderAPI, &resourceprovider.Call{
		Type:      resourceprovider.Call_SUBSCRIBE.Enum(),
		Subscribe: &resourceprovider.Call_Subscribe{ResourceProviderInfo: info},
	})
	if err != nil {
		return nil, err
	}
	var first resourceprovider.Event
	err = stream.Receive(&first)
	if info.Id = first.GetSubscribed().GetProviderId(); errors.Is(err, io.EOF) {
		err = ErrTurnedAway
	} else if err == nil && info.GetId().GetValue() == "" {
		err = fmt.Errorf("the agent's first event was %s, not SUBSCRIBED", first.GetType())
	}
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}

// executorKey names an executor on an agent.
type executorKey struct{ framework, executor string }

// executorOf gives a task without an executor the one that the agent makes for it, which has the task's ID.
func executorOf(task *mesos.Task) executorKey {
	return executorKey{
		task.GetFrameworkId().GetValue(),
		cmp.Or(task.GetExecutorId().GetValue(), task.GetTaskId().GetValue()),
	}
}

// Launches returns the executors that have a queued task. The agent keeps a task queued until its volumes are
// published.
func (a AgentAPI) Launches(ctx context.Context) ([]Launch, error) {
	tasks, executors, err := a.Workload(ctx)
	if err != nil {
		return nil, err
	}
	launches := map[executorKey]Launch{}
	for _, task := range tasks.GetQueuedTasks() {
		launches[executorOf(task)] = Launch{Needed: slices.Concat(launches[executorOf(task)].Needed, task.GetResources())}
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

// Workload returns the agent's tasks and executors.
func (a AgentAPI) Workload(
	ctx context.Context,
) (*agentpb.Response_GetTasks, []*agentpb.Response_GetExecutors_Executor, error) {
	tasks, err := a.get(ctx, agentpb.Call_GET_TASKS)
	if err != nil {
		return nil, nil, err
	}
	executors, err := a.get(ctx, agentpb.Call_GET_EXECUTORS)
	if refusal, ok := errors.AsType[*mesos.StatusError](err); ok && refusal.Code == http.StatusNotImplemented {
		// stowage standalone has no executors, and does not implement the call.
		err = nil
	}
	return tasks.GetGetTasks(), executors.GetGetExecutors().GetExecutors(), err
}
