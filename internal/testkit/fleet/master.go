package fleet

import (
	"io"
	"net/http"
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

func readCall(r *http.Request, call proto.Message) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	return proto.Unmarshal(body, call)
}

func (f *Fleet) masterAPI() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.MasterCalls.Add(1)
		f.mu.RLock()
		defer f.mu.RUnlock()
		call := &masterpb.Call{}
		switch {
		case f.state.MasterDown:
			http.Error(w, "the master is down", http.StatusServiceUnavailable)
		case r.Method == http.MethodGet:
			node.WriteJSON(w, f.registry())
		case readCall(r, call) != nil:
			http.Error(w, "that is no call", http.StatusBadRequest)
		default:
			// Only a missing required field could fail it, and those are allowed.
			body, _ := proto.MarshalOptions{AllowPartial: true}.Marshal(f.reply(call.GetType(), r.Host))
			_, _ = w.Write(body)
		}
	})
}

type registry struct {
	Unreachable struct{ Slaves []unreachableAgent }
}

type unreachableAgent struct{ ID struct{ Value string } }

func (f *Fleet) registry() (r registry) {
	for _, h := range f.state.Hosts {
		if h.Unreachable {
			var agent unreachableAgent
			agent.ID.Value = h.agentID()
			r.Unreachable.Slaves = append(r.Unreachable.Slaves, agent)
		}
	}
	return r
}

func (f *Fleet) reply(to masterpb.Call_Type, self string) *masterpb.Response {
	reply := &masterpb.Response{}
	switch to {
	case masterpb.Call_GET_AGENTS:
		reply.GetAgents = &masterpb.Response_GetAgents{}
		for _, h := range f.state.Hosts {
			if !h.Unreachable {
				reply.GetAgents.Agents = append(reply.GetAgents.Agents, h.agent())
			}
		}
	case masterpb.Call_GET_TASKS:
		reply.GetTasks = &masterpb.Response_GetTasks{}
		for _, h := range f.state.Hosts {
			reply.GetTasks.Tasks = append(reply.GetTasks.Tasks, h.tasks()...)
		}
	case masterpb.Call_GET_FRAMEWORKS:
		info := Owner.Info(spec.FrameworkName, "root", Owner.ChildRole())
		info.WebuiUrl = &f.scheduler
		reply.GetFrameworks = &masterpb.Response_GetFrameworks{
			Frameworks: []*masterpb.Response_GetFrameworks_Framework{{FrameworkInfo: info, Connected: new(true)}},
		}
	case masterpb.Call_GET_METRICS:
		reply.GetMetrics = &masterpb.Response_GetMetrics{Metrics: []*mesos.Metric{
			{Name: new("master/slaves_unreachable"), Value: new(float64(len(f.registry().Unreachable.Slaves)))},
		}}
	case masterpb.Call_GET_MASTER:
		address, _ := netip.ParseAddrPort(self)
		reply.GetMaster = &masterpb.Response_GetMaster{
			MasterInfo: &mesos.MasterInfo{Hostname: new(address.Addr().String()), Port: new(uint32(address.Port()))},
		}
	}
	return reply
}

func (h *Host) agent() *masterpb.Response_GetAgents_Agent {
	agent := &masterpb.Response_GetAgents_Agent{
		AgentInfo: &mesos.AgentInfo{Hostname: &h.Name, Id: &mesos.AgentID{Value: new(h.agentID())}},
		Active:    new(!h.Disconnected), Pid: new("slave(1)@" + h.address),
	}
	if h.ServeDown {
		return agent
	}
	for profile, free := range h.Free {
		agent.TotalResources = append(agent.TotalResources, h.pool(profile, free))
	}
	for _, v := range h.Volumes {
		disk := h.disk(v)
		if agent.TotalResources = append(agent.TotalResources, disk); v.Task != "" {
			agent.AllocatedResources = append(agent.AllocatedResources, disk)
		}
	}
	agent.ResourceProviders = []*masterpb.Response_GetAgents_Agent_ResourceProvider{{
		TotalResources: agent.TotalResources,
		ResourceProviderInfo: &mesos.ResourceProviderInfo{
			Id: &mesos.ResourceProviderID{Value: new(h.providerID())}, Name: new(providerName),
			Attributes: []*mesos.Attribute{{Name: new(node.Attribute), Text: &mesos.Value_Text{Value: new("http://" + h.address)}}},
		},
	}}
	return agent
}

func (h *Host) pool(profile string, bytes int64) *mesos.Resource {
	r := mesos.Scalar("disk", mesos.QuantityOfBytes(bytes).Float())
	r.ProviderId = &mesos.ResourceProviderID{Value: new(h.providerID())}
	r.Disk = &mesos.Resource_DiskInfo{
		Source: &mesos.Resource_DiskInfo_Source{Type: mesos.Resource_DiskInfo_Source_RAW.Enum(), Profile: &profile},
	}
	return r
}

func (h *Host) disk(v *Volume) *mesos.Resource {
	r := h.pool(v.Profile, v.Size)
	r.Disk.Source.Type, r.Disk.Source.Id = mesos.Resource_DiskInfo_Source_MOUNT.Enum(), new(v.ID())
	r.Reservations = append(r.Reservations, Owner.Reservation(Owner.ChildRole(), naming.Labels(v.Name, time.Unix(1e9, 0))))
	return Owner.Advance(r, framework.Goal{}).GetCreate().GetVolumes()[0]
}

func (h *Host) tasks() (tasks []*mesos.Task) {
	for _, v := range h.Volumes {
		if v.Task != "" {
			tasks = append(tasks, &mesos.Task{
				Name: &v.Task, TaskId: &mesos.TaskID{Value: &v.Task}, AgentId: &mesos.AgentID{Value: new(h.agentID())},
				State: mesos.TaskState_TASK_RUNNING.Enum(), Resources: []*mesos.Resource{h.disk(v)},
			})
		}
	}
	return tasks
}
