package engine

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

// AgentCall answers the agent's operator API. A call that has no response returns only its HTTP status.
func (e *Engine) AgentCall(ctx context.Context, call *agentpb.Call) (response *agentpb.Response, status int, err error) {
	switch kind := call.GetType(); {
	case kind == agentpb.Call_LAUNCH_CONTAINER && call.LaunchContainer != nil:
		var launched bool
		if launched, err = e.launchContainer(call.LaunchContainer); !launched {
			return nil, http.StatusAccepted, err
		}
	case kind == agentpb.Call_WAIT_CONTAINER && call.WaitContainer != nil:
		response = &agentpb.Response{Type: agentpb.Response_WAIT_CONTAINER.Enum()}
		response.WaitContainer, err = e.waitContainer(ctx, call.WaitContainer.GetContainerId())
	case kind == agentpb.Call_KILL_CONTAINER && call.KillContainer != nil:
		err = e.killContainer(call.KillContainer)
	case kind == agentpb.Call_REMOVE_CONTAINER && call.RemoveContainer != nil:
		err = e.removeContainer(call.RemoveContainer.GetContainerId())
	case kind == agentpb.Call_MARK_RESOURCE_PROVIDER_GONE && call.MarkResourceProviderGone != nil:
		e.locked(func() { err = e.markProviderGone(call.MarkResourceProviderGone.GetResourceProviderId().GetValue()) })
	case kind == agentpb.Call_READ_FILE && call.ReadFile != nil:
		file := &agentpb.Response_ReadFile{Size: new(uint64(0))}
		*file.Size, file.Data, err = e.readFile(call.ReadFile.GetPath(), call.ReadFile.GetOffset(), call.ReadFile.Length)
		response = &agentpb.Response{Type: agentpb.Response_READ_FILE.Enum(), ReadFile: file}
	default:
		e.locked(func() { response, err = e.agentView(call) })
	}
	return response, http.StatusOK, err
}

func (e *Engine) agentView(call *agentpb.Call) (*agentpb.Response, error) {
	kind := call.GetType()
	r := &agentpb.Response{Type: agentpb.Response_Type(agentpb.Response_Type_value[kind.String()]).Enum()}
	switch kind {
	case agentpb.Call_GET_HEALTH:
		r.GetHealth = &agentpb.Response_GetHealth{Healthy: new(true)}
	case agentpb.Call_GET_FLAGS:
		r.GetFlags = &agentpb.Response_GetFlags{Flags: e.flags()}
	case agentpb.Call_GET_VERSION:
		r.GetVersion = &agentpb.Response_GetVersion{VersionInfo: &mesos.VersionInfo{Version: new(mesosVersion)}}
	case agentpb.Call_GET_METRICS:
		r.GetMetrics = &agentpb.Response_GetMetrics{Metrics: e.describeMetrics()}
	case agentpb.Call_GET_AGENT:
		r.GetAgent = &agentpb.Response_GetAgent{AgentInfo: e.agentInfo()}
	case agentpb.Call_GET_OPERATIONS:
		r.GetOperations = &agentpb.Response_GetOperations{Operations: e.describeOperations()}
	case agentpb.Call_GET_CONTAINERS:
		r.GetContainers = &agentpb.Response_GetContainers{
			Containers: e.describeContainers(call.GetGetContainers().GetShowStandalone()),
		}
	case agentpb.Call_GET_TASKS:
		r.GetTasks = &agentpb.Response_GetTasks{CompletedTasks: slices.Clone(e.completedTasks)}
		for _, t := range e.tasks {
			list := &r.GetTasks.LaunchedTasks
			if t.state.Terminal() {
				list = &r.GetTasks.TerminatedTasks
			} else if t.state == mesos.TaskState_TASK_STAGING {
				list = &r.GetTasks.QueuedTasks
			}
			*list = append(*list, e.describeTask(t))
		}
	case agentpb.Call_GET_RESOURCE_PROVIDERS:
		r.GetResourceProviders = &agentpb.Response_GetResourceProviders{}
		for _, id := range slices.Sorted(maps.Keys(e.providers)) {
			r.GetResourceProviders.ResourceProviders = append(
				r.GetResourceProviders.ResourceProviders,
				&agentpb.Response_GetResourceProviders_ResourceProvider{
					ResourceProviderInfo: e.providers[id].info, TotalResources: e.providers[id].total.list(),
				},
			)
		}
	case agentpb.Call_LAUNCH_CONTAINER,
		agentpb.Call_WAIT_CONTAINER,
		agentpb.Call_KILL_CONTAINER,
		agentpb.Call_REMOVE_CONTAINER,
		agentpb.Call_MARK_RESOURCE_PROVIDER_GONE,
		agentpb.Call_READ_FILE,
		agentpb.Call_LAUNCH_NESTED_CONTAINER_SESSION:
		return nil, lacksPayload(kind)
	case agentpb.Call_ATTACH_CONTAINER_INPUT:
		return nil, failure(http.StatusUnsupportedMediaType, "the call %s must be sent as a stream of records", kind)
	default:
		return nil, unimplemented(kind)
	}
	return r, nil
}

func (e *Engine) ip() string { return e.Address.Addr().String() }

func (e *Engine) hostname() string { return cmp.Or(e.Hostname, e.ip()) }

func (e *Engine) address() *mesos.Address {
	return &mesos.Address{Hostname: new(e.hostname()), Ip: new(e.ip()), Port: new(int32(e.Address.Port()))}
}

func (e *Engine) agentInfo() *mesos.AgentInfo {
	return &mesos.AgentInfo{
		Id:        e.agentID,
		Hostname:  new(e.hostname()),
		Port:      new(int32(e.Address.Port())),
		Resources: each(e.Resources, withBothFormats),
	}
}

// flags are those of a Mesos agent that would behave like this one.
func (e *Engine) flags() []*mesos.Flag {
	return []*mesos.Flag{
		{Name: new("containerizers"), Value: new("mesos")},
		{Name: new("isolation"), Value: new("filesystem/posix")},
		{Name: new("launcher"), Value: new("posix")},
		{Name: new("work_dir"), Value: new(e.WorkDir)},
	}
}

// Metrics is the content of /metrics/snapshot.
func (e *Engine) Metrics() map[string]float64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.metrics()
}

func (e *Engine) metrics() map[string]float64 {
	metrics := map[string]float64{
		RefusedMetric:                          0,
		"master/elected":                       1,
		"master/outstanding_offers":            float64(len(e.offers)),
		"resource_provider_manager/subscribed": float64(len(e.providers)),
	}
	for kind, count := range e.refused {
		metrics[RefusedMetric] += float64(count)
		metrics[RefusedMetric+"/"+string(kind)] = float64(count)
	}
	return metrics
}

func (e *Engine) describeMetrics() (all []*mesos.Metric) {
	metrics := e.metrics()
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		all = append(all, &mesos.Metric{Name: &name, Value: new(metrics[name])})
	}
	return all
}
