package core

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// This file models a master, its agents and their providers.

var testOwner = framework.Owner{Role: "storage"}

type simHost struct {
	name, agent string
	// disks is what the provider has, and shown is what the master believes.
	disks, shown mesos.ResourceSet
	compute      mesos.ResourceSet
	// While misled, the master shows the effect of an operation that the provider did not apply.
	misled                    bool
	unreachable, providerDown bool
	// diskPulled fails each launch, while the provider still shows its volumes.
	diskPulled bool

	tasks      []*simTask
	operations []*simOperation
	offer      *mesos.Offer
	refusedTil time.Time
}

type simTask struct {
	*mesos.TaskInfo
	host  *simHost
	state mesos.TaskState
	// killed is true once a KILL has reached the agent, and forced once the user has vouched that the task is dead.
	killed, forced bool
	launched       time.Time
	// An orphan's agent ID is gone. Neither it nor a task that is torn down holds resources, and both run until they are dead.
	orphan, tornDown, dead bool
	// unready fails the readiness check.
	unready bool
	// peers is the last list that the scheduler has written in the sandbox.
	peers string
}

type simOperation struct {
	*mesos.Offer_Operation
	// forgotten is true if the master lost track of it when its provider left.
	forgotten bool
}

func (w *world) addHost(cpus, poolMB float64) {
	h := &simHost{name: fmt.Sprintf("host%d", len(w.hosts))}
	h.agent = h.name
	pool := mesos.Scalar("disk", poolMB)
	pool.ProviderId = &mesos.ResourceProviderID{Value: new("provider-" + h.name)}
	pool.Disk = &mesos.Resource_DiskInfo{
		Source: &mesos.Resource_DiskInfo_Source{Type: mesos.Resource_DiskInfo_Source_RAW.Enum(), Profile: new("default")},
	}
	h.disks.Add(pool)
	h.shown.Add(pool)
	h.compute.Add(mesos.Scalar("cpus", cpus), mesos.Scalar("mem", 1<<20))
	w.hosts = append(w.hosts, h)
}

func (w *world) host(agent *mesos.AgentID) *simHost {
	if i := slices.IndexFunc(w.hosts, func(h *simHost) bool { return h.agent == agent.GetValue() }); i >= 0 {
		return w.hosts[i]
	}
	return nil
}

func portRange(first, last uint64) *mesos.Resource {
	return &mesos.Resource{
		Name:   new("ports"),
		Type:   mesos.Value_RANGES.Enum(),
		Ranges: &mesos.Value_Ranges{Range: []*mesos.Value_Range{{Begin: &first, End: &last}}},
	}
}

func (h *simHost) visibleDisks() []*mesos.Resource {
	if h.providerDown {
		return nil
	}
	return h.shown.List()
}

func (h *simHost) allocated() (used []*mesos.Resource) {
	for _, task := range h.tasks {
		used = append(used, task.GetResources()...)
	}
	for _, op := range h.operations {
		if !op.Speculative() {
			used = append(used, op.Consumed()...)
		}
	}
	return used
}

// free returns the scalars and the ports that nothing uses.
func (h *simHost) free() (*mesos.ResourceSet, []uint64) {
	var free mesos.ResourceSet
	free.Add(h.compute.List()...)
	free.Add(h.visibleDisks()...)
	var ports []uint64
	for port := uint64(31000); port < 31008; port++ {
		ports = append(ports, port)
	}
	for _, r := range h.allocated() {
		_ = free.Subtract(r) // a disk in use is not there while its provider is down
		for _, used := range r.GetRanges().GetRange() {
			ports = slices.DeleteFunc(ports, func(port uint64) bool { return port == used.GetBegin() })
		}
	}
	return &free, ports
}

// allocate offers all that is free on each host, unless that is suppressed or filtered.
func (w *world) allocate() {
	var offers []*mesos.Offer
	for _, h := range w.hosts {
		if w.suppressed || h.unreachable || h.offer != nil || w.now.Before(h.refusedTil) {
			continue
		}
		h.offer = &mesos.Offer{Id: &mesos.OfferID{Value: new(w.newID())}, AgentId: agentID(h.agent), Hostname: new(h.name)}
		free, ports := h.free()
		resources := free.List()
		for _, port := range ports {
			resources = append(resources, portRange(port, port))
		}
		for _, r := range slices.DeleteFunc(resources, naming.Held) {
			h.offer.Resources = append(h.offer.Resources, r.AllocatedTo(testOwner.ChildRole()))
		}
		offers = append(offers, h.offer)
	}
	if len(offers) > 0 {
		w.events = append(w.events,
			&schedulerpb.Event{Type: schedulerpb.Event_OFFERS.Enum(), Offers: &schedulerpb.Event_Offers{Offers: offers}})
	}
}

func (w *world) survey() *Survey {
	survey := &Survey{}
	w.answer(survey, w.asked)
	for _, task := range w.orphans {
		if !task.state.Terminal() && !w.forgetful {
			survey.Tasks = append(survey.Tasks, task.listed())
		}
	}
	for _, h := range w.hosts {
		if h.unreachable && w.forgetful {
			continue
		}
		for _, task := range h.tasks {
			survey.Tasks = append(survey.Tasks, task.listed())
		}
		if h.unreachable {
			continue
		}
		host := &cluster.Host{
			ID:        agentID(h.agent),
			Name:      h.name,
			Info:      &mesos.AgentInfo{Hostname: new(h.name)},
			Connected: true,
			Total:     slices.Concat(h.compute.List(), h.visibleDisks(), []*mesos.Resource{portRange(31000, 31007)}),
			Allocated: h.allocated(),
		}
		if !h.providerDown {
			host.Providers = []*cluster.Provider{{Resources: h.visibleDisks()}}
			for _, op := range h.operations {
				survey.Pending = append(survey.Pending, op.Offer_Operation)
			}
		}
		survey.Hosts = append(survey.Hosts, host)
	}
	return survey
}

func (t *simTask) listed() *mesos.Task {
	status := &mesos.TaskStatus{Timestamp: new(float64(t.launched.UnixMilli()) / 1000)}
	return &mesos.Task{
		Name:        t.Name,
		TaskId:      t.TaskId,
		AgentId:     t.AgentId,
		State:       new(t.reported()),
		Resources:   t.Resources,
		Labels:      t.Labels,
		Discovery:   t.Discovery,
		HealthCheck: t.HealthCheck,
		Statuses:    []*mesos.TaskStatus{status},
	}
}

func (t *simTask) reported() mesos.TaskState {
	if !t.state.Terminal() && (t.orphan || t.host.unreachable) {
		return mesos.TaskState_TASK_UNREACHABLE
	}
	return t.state
}

func (w *world) receive(call *schedulerpb.Call) {
	switch call.GetType() {
	case schedulerpb.Call_ACCEPT:
		w.accept(call.GetAccept())
	case schedulerpb.Call_DECLINE:
		w.takeBack(call.GetDecline().GetOfferIds(), call.GetDecline().GetFilters())
	case schedulerpb.Call_SUPPRESS:
		w.suppressed = true
	case schedulerpb.Call_REVIVE:
		w.suppressed = false
		for _, h := range w.hosts {
			h.refusedTil = time.Time{}
		}
	case schedulerpb.Call_KILL:
		if task := w.task(call.GetKill().GetTaskId()); task != nil && !task.host.unreachable {
			w.checkKill(task)
			task.killed = true
		} else {
			w.reconcileTask(call.GetKill().GetTaskId(), call.GetKill().GetAgentId())
		}
	case schedulerpb.Call_RECONCILE:
		for _, task := range call.GetReconcile().GetTasks() {
			w.reconcileTask(task.GetTaskId(), task.GetAgentId())
		}
	case schedulerpb.Call_RECONCILE_OPERATIONS:
		for _, op := range call.GetReconcileOperations().GetOperations() {
			w.reconcileOperation(op)
		}
	case schedulerpb.Call_ACKNOWLEDGE:
		w.acknowledge(call.GetAcknowledge().GetUuid())
	case schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS:
		if call.GetAcknowledgeOperationStatus().GetResourceProviderId() == nil {
			w.t.Fatalf("an acknowledgement without a provider would abort the agent")
		}
		w.acknowledge(call.GetAcknowledgeOperationStatus().GetUuid())
	default:
		w.t.Fatalf("unexpected call %v", call)
	}
}

// takeBack returns the host of an offer that is still good, or nil.
func (w *world) takeBack(ids []*mesos.OfferID, filters *mesos.Filters) (host *simHost) {
	for _, h := range w.hosts {
		if slices.ContainsFunc(ids, func(id *mesos.OfferID) bool { return id.GetValue() == h.offer.GetId().GetValue() }) {
			host, h.offer, h.refusedTil = h, nil, w.now.Add(time.Duration(filters.GetRefuseSeconds())*time.Second)
		}
	}
	return host
}

func (w *world) accept(accept *schedulerpb.Call_Accept) {
	h := w.takeBack(accept.GetOfferIds(), accept.GetFilters())
	if h == nil {
		// Of the operations on a rescinded offer, only the tasks are sure to be answered.
		for _, op := range accept.GetOperations() {
			for _, task := range op.GetLaunch().GetTaskInfos() {
				w.sendTaskStatus(task.GetTaskId(), mesos.TaskState_TASK_DROPPED, false)
			}
		}
		return
	}
	free, ports := h.free()
	for _, op := range accept.GetOperations() {
		for _, task := range op.GetLaunch().GetTaskInfos() {
			for _, r := range task.GetResources() {
				for _, used := range r.GetRanges().GetRange() {
					before := len(ports)
					if ports = slices.DeleteFunc(ports, func(port uint64) bool {
						return port == used.GetBegin()
					}); len(ports) == before {
						w.t.Fatalf("%s takes the port %d, which was not offered", task.GetName(), used.GetBegin())
					}
				}
			}
			w.must(free.Subtract(task.GetResources()...))
			w.checkLaunch(h, task)
			w.now = w.now.Add(2 * time.Millisecond)
			h.tasks = append(h.tasks,
				&simTask{TaskInfo: task, host: h, state: mesos.TaskState_TASK_STAGING, launched: w.now})
		}
		if op.GetLaunch() == nil {
			w.must(free.Subtract(op.Consumed()...))
			w.checkOperation(op)
			if h.operations = append(h.operations, &simOperation{Offer_Operation: op}); op.Speculative() {
				w.must(h.shown.Subtract(op.Consumed()...))
				h.shown.Add(op.Converted()...)
			}
		}
	}
}

// finishOperation has the provider apply its oldest operation, or end it in another state.
func (w *world) finishOperation(h *simHost, state mesos.OperationState) {
	if len(h.operations) == 0 || h.unreachable || h.providerDown {
		return
	}
	op := h.operations[0]
	h.operations = h.operations[1:]
	if !h.disks.Contains(op.Consumed()...) {
		state = mesos.OperationState_OPERATION_FAILED
	}
	status := &mesos.OperationStatus{
		OperationId:        op.Id,
		State:              &state,
		Uuid:               &mesos.UUID{Value: []byte(w.newID())},
		ResourceProviderId: op.Consumed()[0].ProviderId,
	}
	if state == mesos.OperationState_OPERATION_FINISHED {
		status.ConvertedResources = w.convert(op.Offer_Operation)
		w.must(h.disks.Subtract(op.Consumed()...))
		h.disks.Add(status.ConvertedResources...)
		if !op.Speculative() && h.shown.Subtract(op.Consumed()...) == nil {
			h.shown.Add(status.ConvertedResources...)
		}
		w.checkDisks()
	} else {
		h.misled, status.Message = h.misled || op.Speculative(), new("the model says no")
	}
	w.sendReliably(
		&schedulerpb.Event{
			Type:                  schedulerpb.Event_UPDATE_OPERATION_STATUS.Enum(),
			UpdateOperationStatus: &schedulerpb.Event_UpdateOperationStatus{Status: status},
		},
	)
}

func (w *world) convert(op *mesos.Offer_Operation) []*mesos.Resource {
	if op.Speculative() {
		return op.Converted()
	}
	disk := op.Consumed()[0].Clone()
	disk.Source().Type, disk.Source().Id = mesos.Resource_DiskInfo_Source_RAW.Enum(), nil
	if op.GetCreateDisk() != nil {
		disk.Source().Type, disk.Source().Id = mesos.Resource_DiskInfo_Source_MOUNT.Enum(), new(w.newID())
	}
	return []*mesos.Resource{disk}
}

func (w *world) finishSpeculative(h *simHost) {
	for !h.unreachable && !h.providerDown && slices.ContainsFunc(h.operations, func(op *simOperation) bool { return op.Speculative() }) {
		w.finishOperation(h, mesos.OperationState_OPERATION_FINISHED)
	}
}

// updateState tells the master the truth, which rescinds the host's offer.
func (w *world) updateState(h *simHost) {
	w.finishSpeculative(h)
	h.shown, h.misled, h.offer, h.refusedTil = mesos.ResourceSet{}, false, nil, time.Time{}
	h.shown.Add(h.disks.List()...)
}

func (w *world) task(id *mesos.TaskID) *simTask {
	for _, task := range w.liveTasks() {
		if task.GetTaskId().GetValue() == id.GetValue() {
			return task
		}
	}
	return nil
}

func (w *world) liveTasks() (tasks []*simTask) {
	for _, h := range w.hosts {
		tasks = append(tasks, h.tasks...)
	}
	return tasks
}

// advanceTask moves a task on: it starts, or obeys a kill, or fails if its command says so.
func (w *world) advanceTask(task *simTask) {
	switch {
	case task.host.unreachable:
	case task.killed:
		w.endTask(task, mesos.TaskState_TASK_KILLED)
	case task.state == mesos.TaskState_TASK_STAGING && task.host.diskPulled:
		w.endTask(task, mesos.TaskState_TASK_FAILED)
	case task.state == mesos.TaskState_TASK_STAGING:
		task.state = mesos.TaskState_TASK_RUNNING
		w.sendTaskStatus(task.GetTaskId(), task.state, true)
	case strings.HasSuffix(task.GetCommand().GetValue(), "fail"):
		w.endTask(task, mesos.TaskState_TASK_FAILED)
	}
}

func (w *world) endTask(task *simTask, state mesos.TaskState) {
	task.host.tasks = slices.DeleteFunc(task.host.tasks, func(other *simTask) bool { return other == task })
	w.recordEnd(task, state)
	if !task.host.unreachable {
		w.sendTaskStatus(task.GetTaskId(), state, true)
	}
}

func (w *world) setReachable(h *simHost, reachable bool) {
	if h.misled && !h.unreachable && !h.providerDown {
		w.updateState(h)
	}
	w.trace(fmt.Sprint(h.agent, " is reachable: ", reachable))
	h.unreachable, h.offer = !reachable, nil
	for _, task := range h.tasks {
		w.sendTaskStatus(task.GetTaskId(), task.reported(), false)
	}
}

func (w *world) setProviderUp(h *simHost, up bool) {
	if h.misled && !h.unreachable && !h.providerDown {
		w.updateState(h)
	}
	w.trace(fmt.Sprint(h.agent, " has its provider up: ", up))
	h.providerDown, h.offer, h.refusedTil = !up, nil, time.Time{}
	for _, op := range h.operations {
		op.forgotten = !up
	}
}

func (w *world) sendTaskStatus(id *mesos.TaskID, state mesos.TaskState, reliably bool) {
	status := &mesos.TaskStatus{TaskId: id, State: &state}
	// The tests of secrets choose the moment at which the scheduler learns of a container.
	if task := w.task(id); task != nil && len(w.specs[w.setOf(task.GetName())].Secrets()) == 0 {
		status.ContainerStatus = &mesos.ContainerStatus{ContainerId: &mesos.ContainerID{Value: id.Value}}
	}
	if task := w.task(id); task != nil && task.HealthCheck != nil && state == mesos.TaskState_TASK_RUNNING {
		status.Healthy = new(
			!strings.Contains(task.GetHealthCheck().GetCommand().GetValue(), "'fail'") && task.GetCommand().GetValue() != "sick")
	}
	if task := w.task(id); task != nil && task.Check != nil && state == mesos.TaskState_TASK_RUNNING {
		status.CheckStatus = &mesos.CheckStatusInfo{
			Tcp: &mesos.CheckStatusInfo_Tcp{Succeeded: new(!task.unready && task.GetCommand().GetValue() != "unready")},
		}
	}
	event := &schedulerpb.Event{Type: schedulerpb.Event_UPDATE.Enum(), Update: &schedulerpb.Event_Update{Status: status}}
	if reliably {
		status.Uuid = []byte(w.newID())
		w.sendReliably(event)
	} else {
		w.events = append(w.events, event)
	}
}

func (w *world) sendReliably(event *schedulerpb.Event) {
	w.events, w.unacknowledged = append(w.events, event), append(w.unacknowledged, event)
}

func (w *world) acknowledge(uuid []byte) {
	w.unacknowledged = slices.DeleteFunc(w.unacknowledged, func(event *schedulerpb.Event) bool {
		return slices.Equal(event.GetUpdate().GetStatus().GetUuid(), uuid) ||
			slices.Equal(event.GetUpdateOperationStatus().GetStatus().GetUuid().GetValue(), uuid)
	})
}

func (w *world) reconcileTask(id *mesos.TaskID, agent *mesos.AgentID) {
	state := mesos.TaskState_TASK_GONE
	if task := w.task(id); task != nil {
		state = task.reported()
	} else if h := w.host(agent); h == nil || h.unreachable {
		state = mesos.TaskState_TASK_UNREACHABLE
	}
	if state == mesos.TaskState_TASK_UNREACHABLE && w.forgetful {
		state = mesos.TaskState_TASK_UNKNOWN
	}
	w.sendTaskStatus(id, state, false)
}

func (w *world) reconcileOperation(asked *schedulerpb.Call_ReconcileOperations_Operation) {
	h, state := w.host(asked.GetAgentId()), mesos.OperationState_OPERATION_UNKNOWN
	switch {
	case asked.GetResourceProviderId() != nil:
		w.t.Fatalf("a reconciliation that names a provider can abort the agent")
	case h == nil || h.unreachable:
		state = mesos.OperationState_OPERATION_UNREACHABLE
	case slices.ContainsFunc(h.operations, func(op *simOperation) bool {
		return op.GetId().GetValue() == asked.GetOperationId().GetValue() && !op.forgotten
	}):
		state = mesos.OperationState_OPERATION_PENDING
	}
	status := &mesos.OperationStatus{OperationId: asked.GetOperationId(), State: &state}
	w.events = append(
		w.events,
		&schedulerpb.Event{
			Type:                  schedulerpb.Event_UPDATE_OPERATION_STATUS.Enum(),
			UpdateOperationStatus: &schedulerpb.Event_UpdateOperationStatus{Status: status},
		},
	)
}
