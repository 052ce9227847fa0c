package engine

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

func (e *Engine) masterView(kind masterpb.Call_Type) (*masterpb.Response, error) {
	r := &masterpb.Response{Type: masterpb.Response_Type(masterpb.Response_Type_value[kind.String()]).Enum()}
	switch kind {
	case masterpb.Call_GET_HEALTH:
		r.GetHealth = &masterpb.Response_GetHealth{Healthy: new(true)}
	case masterpb.Call_GET_FLAGS:
		r.GetFlags = &masterpb.Response_GetFlags{Flags: e.flags()}
	case masterpb.Call_GET_VERSION:
		r.GetVersion = &masterpb.Response_GetVersion{VersionInfo: &mesos.VersionInfo{Version: new(mesosVersion)}}
	case masterpb.Call_GET_METRICS:
		r.GetMetrics = &masterpb.Response_GetMetrics{Metrics: e.describeMetrics()}
	case masterpb.Call_GET_MASTER:
		started := float64(e.started.UnixMicro()) / 1e6
		r.GetMaster = &masterpb.Response_GetMaster{MasterInfo: e.masterInfo(), StartTime: &started, ElectedTime: &started}
	case masterpb.Call_GET_OPERATIONS:
		r.GetOperations = &masterpb.Response_GetOperations{Operations: e.describeOperations()}
	case masterpb.Call_GET_AGENTS:
		r.GetAgents = e.describeAgents()
	case masterpb.Call_GET_FRAMEWORKS:
		r.GetFrameworks = e.describeFrameworks()
	case masterpb.Call_GET_TASKS:
		r.GetTasks = e.describeTasks()
	case masterpb.Call_GET_STATE:
		r.GetState = &masterpb.Response_GetState{
			GetTasks:      e.describeTasks(),
			GetFrameworks: e.describeFrameworks(),
			GetAgents:     e.describeAgents(),
		}
	case masterpb.Call_UNKNOWN, masterpb.Call_MARK_AGENT_GONE:
		return nil, unimplemented(kind)
	default:
		return nil, lacksPayload(kind)
	}
	return r, nil
}

func (e *Engine) masterInfo() *mesos.MasterInfo {
	ip := e.Address.Addr().As16()
	return &mesos.MasterInfo{
		Id:       &e.masterID,
		Ip:       new(binary.LittleEndian.Uint32(ip[12:])),
		Port:     new(uint32(e.Address.Port())),
		Pid:      new("master@" + e.Address.String()),
		Hostname: new(e.hostname()),
		Version:  new(mesosVersion),
		Address:  e.address(),
		Capabilities: []*mesos.MasterInfo_Capability{
			{Type: mesos.MasterInfo_Capability_AGENT_UPDATE.Enum()},
			{Type: mesos.MasterInfo_Capability_AGENT_DRAINING.Enum()},
		},
	}
}

func timeInfo(t time.Time) *mesos.TimeInfo {
	if t.IsZero() {
		return nil
	}
	return &mesos.TimeInfo{Nanoseconds: new(t.UnixNano())}
}

// usage lists, by framework ID, what tasks and pending operations use and what offers hold.
func (e *Engine) usage() (used, offered map[string][]*mesos.Resource) {
	used, offered = map[string][]*mesos.Resource{}, map[string][]*mesos.Resource{}
	for key, t := range e.tasks {
		if !t.state.Terminal() {
			used[key.framework] = append(used[key.framework], each(t.info.GetResources(), withBothFormats)...)
		}
	}
	for _, op := range e.operations {
		if id := op.framework.GetValue(); op.pendingDisk() {
			used[id] = append(used[id], each(op.info.Consumed(), withBothFormats)...)
		}
	}
	for _, o := range e.offers {
		offered[o.framework.id()] = append(
			offered[o.framework.id()],
			each(allocated(o.resources, o.role), withBothFormats)...)
	}
	return used, offered
}

func (e *Engine) describeAgents() *masterpb.Response_GetAgents {
	used, offered := e.usage()
	agent := &masterpb.Response_GetAgents_Agent{
		AgentInfo:      e.agentInfo(),
		Active:         new(!e.deactivated),
		Deactivated:    new(e.deactivated),
		Version:        new(mesosVersion),
		Pid:            new("slave(1)@" + e.Address.String()),
		RegisteredTime: timeInfo(e.started),
		TotalResources: each(e.own.list(), withBothFormats),
		AllocatedResources: slices.Concat(
			slices.Collect(maps.Values(used))...),
		OfferedResources: slices.Concat(slices.Collect(maps.Values(offered))...),
	}
	for _, capability := range []mesos.AgentInfo_Capability_Type{
		mesos.AgentInfo_Capability_MULTI_ROLE, mesos.AgentInfo_Capability_HIERARCHICAL_ROLE, mesos.AgentInfo_Capability_RESERVATION_REFINEMENT,
		mesos.AgentInfo_Capability_RESOURCE_PROVIDER, mesos.AgentInfo_Capability_AGENT_OPERATION_FEEDBACK, mesos.AgentInfo_Capability_AGENT_DRAINING,
	} {
		agent.Capabilities = append(agent.Capabilities, &mesos.AgentInfo_Capability{Type: &capability})
	}
	for _, id := range slices.Sorted(maps.Keys(e.providers)) {
		if p := e.providers[id]; p.version != nil {
			total := p.total.list()
			agent.TotalResources = append(agent.TotalResources, each(total, withBothFormats)...)
			agent.ResourceProviders = append(agent.ResourceProviders,
				&masterpb.Response_GetAgents_Agent_ResourceProvider{ResourceProviderInfo: p.info, TotalResources: total})
		}
	}
	return &masterpb.Response_GetAgents{Agents: []*masterpb.Response_GetAgents_Agent{agent}}
}

func (e *Engine) describeFrameworks() *masterpb.Response_GetFrameworks {
	used, offered := e.usage()
	describe := func(f *framework) *masterpb.Response_GetFrameworks_Framework {
		described := &masterpb.Response_GetFrameworks_Framework{
			FrameworkInfo:      f.info,
			Active:             new(f.stream != nil),
			Connected:          new(f.stream != nil),
			Recovered:          new(f.recovered),
			RegisteredTime:     timeInfo(f.registered),
			ReregisteredTime:   timeInfo(f.reregistered),
			UnregisteredTime:   timeInfo(f.removed),
			AllocatedResources: used[f.id()],
			OfferedResources:   offered[f.id()],
		}
		for _, o := range e.offers {
			if o.framework == f {
				described.Offers = append(described.Offers, e.describeOffer(o))
			}
		}
		return described
	}
	all := &masterpb.Response_GetFrameworks{}
	for _, id := range slices.Sorted(maps.Keys(e.frameworks)) {
		all.Frameworks = append(all.Frameworks, describe(e.frameworks[id]))
	}
	for _, f := range e.completedFrameworks {
		all.CompletedFrameworks = append(all.CompletedFrameworks, describe(f))
	}
	return all
}

func (e *Engine) describeTasks() *masterpb.Response_GetTasks {
	all := &masterpb.Response_GetTasks{CompletedTasks: slices.Clone(e.completedTasks)}
	for _, t := range e.tasks {
		all.Tasks = append(all.Tasks, e.describeTask(t))
	}
	return all
}
