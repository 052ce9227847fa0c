package sim

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// cluster is master and agent in one. It has rules of its own for what would abort
// the real ones, so that it does not share a mistake with the provider's check.
type cluster struct {
	world               *world
	agentID, providerID string
	agents              int
	registrations       int
	down                bool
	stream              *stream
	resumeLatency       time.Duration

	total   mesos.ResourceSet
	version *mesos.UUID
	// operations holds all that frameworks have sent, oldest first.
	operations []*operation
	tasks      []*launch
	// owned holds the disks that frameworks were given, and have not asked to destroy.
	owned map[string]bool
	// orphans holds the volumes to which a task that Mesos has forgotten still writes.
	orphans map[string]bool

	updates, statuses int
	// loseStatuses and loseAcknowledgements count messages to lose between agent and master.
	loseStatuses, loseAcknowledgements int
	lastEvent                          *resourceprovider.Event
}

// operation is one that a framework sent.
type operation struct {
	uuid       *mesos.UUID
	info       *mesos.Offer_Operation
	providerID string
	// doomed is the data that a DESTROY is meant to erase.
	doomed []*write
	// handsOver is the data that the operation may give another name or owner.
	handsOver []*write
	// unapplied means that the agent holds the disk operation as pending.
	unapplied bool
	// status is the first terminal status seen.
	status       *mesos.OperationStatus
	reported     int
	acknowledged bool
}

func (op *operation) state() mesos.OperationState {
	if op.status == nil {
		return mesos.OperationState_OPERATION_PENDING
	}
	return op.status.GetState()
}

func (op *operation) on(id string) bool {
	return slices.ContainsFunc(op.info.Consumed(), func(r *mesos.Resource) bool { return r.VolumeID() == id })
}

func (c *cluster) connected() bool { return c.stream != nil && c.stream.announced && !c.stream.closing }

func (c *cluster) emit(event *resourceprovider.Event) {
	if c.stream != nil {
		c.stream.push(event)
		c.lastEvent = event
	}
}

// disconnect loses all that is on its way, in both directions.
func (c *cluster) disconnect() {
	if c.stream == nil {
		return
	}
	c.world.note("disconnected")
	c.stream.ended = true
	c.stream.changed.Broadcast()
	c.stream, c.total, c.lastEvent = nil, mesos.ResourceSet{}, nil
	for _, op := range c.operations {
		op.unapplied = false
	}
	for _, l := range slices.Clone(c.tasks) {
		if !l.running {
			c.endTask(l)
		}
	}
}

// forgetProvider is what a new agent ID and MARK_RESOURCE_PROVIDER_GONE have in common.
func (c *cluster) forgetProvider() {
	c.disconnect()
	for _, l := range c.tasks {
		c.orphans[l.volume.VolumeID()] = true
	}
	c.providerID, c.tasks, c.owned, c.world.murky = "", nil, map[string]bool{}, true
	c.world.disinherit()
}

func (c *cluster) find(uuid *mesos.UUID) *operation {
	at := slices.IndexFunc(c.operations, func(op *operation) bool {
		return string(op.uuid.GetValue()) == string(uuid.GetValue())
	})
	if !c.world.require(at >= 0, "the provider speaks of an operation %q that no one sent", uuid.Text()) {
		return &operation{uuid: uuid}
	}
	return c.operations[at]
}

func (c *cluster) receive(call *resourceprovider.Call) {
	w := c.world
	w.require(proto.CheckInitialized(call) == nil && call.GetResourceProviderId().GetValue() == c.providerID,
		"a call is incomplete, or from another provider")
	if state := call.GetUpdateState(); state != nil {
		c.updateState(state)
		return
	}
	w.require(c.stream.announced, "a %s came before the first UPDATE_STATE", call.GetType())
	if update := call.GetUpdateOperationStatus(); update != nil {
		c.updateStatus(update)
	} else {
		c.published(call.GetUpdatePublishResourcesStatus())
	}
}

func (c *cluster) updateState(state *resourceprovider.Call_UpdateState) {
	w := c.world
	c.updates++
	w.note("UPDATE_STATE %s", resourceList(state.GetResources()))
	w.require(state.GetResourceVersionUuid().Valid() && !proto.Equal(c.version, state.GetResourceVersionUuid()),
		"UPDATE_STATE without a new version")
	c.total, c.version, c.stream.announced = mesos.ResourceSet{}, state.GetResourceVersionUuid(), true
	c.addToTotal(state.GetResources())

	listed := map[*operation]bool{}
	var claimed []*mesos.Resource
	for _, entry := range state.GetOperations() {
		op := c.find(entry.GetUuid())
		listed[op] = true
		w.require(entry.GetAgentId().GetValue() == c.agentID && op.providerID == c.providerID,
			"a listed operation is of another agent or provider")
		w.require(proto.Equal(entry.GetInfo(), op.info) && entry.FrameworkId != nil,
			"a listed operation is not as it was sent")
		if op.unapplied = !entry.GetLatestStatus().GetState().Terminal(); op.unapplied {
			w.require(op.status == nil, "operation %s is listed as pending after its terminal status", op)
			w.require(!op.info.Speculative(), "the speculative operation %s is listed as pending", op)
			claimed = append(claimed, op.info.Consumed()...)
		} else {
			w.require(len(entry.GetStatuses()) > 0, "operation %s has ended, but lists no status", op)
			c.conclude(op, entry.GetLatestStatus())
		}
	}
	w.require(c.total.Contains(claimed...), "the total lacks the source of a pending operation")
	// Mesos asks about what it misses, and sometimes about nothing at all.
	missing := []*mesos.UUID{{}}
	for _, op := range c.operations {
		if !listed[op] && op.status == nil && op.providerID == c.providerID {
			op.unapplied, missing = false, append(missing, op.uuid)
		}
	}
	if len(missing) > 1 {
		c.emit(&resourceprovider.Event{
			Type:                resourceprovider.Event_RECONCILE_OPERATIONS.Enum(),
			ReconcileOperations: &resourceprovider.Event_ReconcileOperations{OperationUuids: missing},
		})
	}
	w.checkTotal()
	w.checkOwners()
}

func (c *cluster) addToTotal(resources []*mesos.Resource) {
	for _, r := range resources {
		c.world.require(r.Role == nil && r.Reservation == nil && r.GetProviderId().GetValue() == c.providerID,
			"%s is not in a form that Mesos survives", r.Describe())
		c.world.require(r.IsPool() || c.offered(r.VolumeID()) == nil, "volume %s is offered twice", r.VolumeID())
		c.total.Add(r)
	}
}

// offered finds a volume in the total.
func (c *cluster) offered(id string) *mesos.Resource {
	for _, r := range c.total.List() {
		if r.VolumeID() == id {
			return r
		}
	}
	return nil
}

func (c *cluster) updateStatus(update *resourceprovider.Call_UpdateOperationStatus) {
	w, op, status := c.world, c.find(update.GetOperationUuid()), update.GetStatus()
	c.statuses++
	w.note("%s is %s %s", op, status.GetState(), status.GetMessage())
	w.require(status.GetState().Terminal() && status.GetResourceProviderId().GetValue() == c.providerID,
		"the status of %s is not terminal, or of another provider", op)
	w.require(update.LatestStatus == nil || proto.Equal(update.GetLatestStatus(), status),
		"the two statuses of %s differ", op)
	if op.unapplied && status.GetState() == mesos.OperationState_OPERATION_FINISHED {
		source, converted := op.info.Consumed()[0], status.GetConvertedResources()
		w.require(c.total.Subtract(source) == nil, "%s finished, but its source is not in the agent's total", op)
		for _, r := range converted {
			w.require(len(converted) == 1 && r.Quantity() == source.Quantity(), "%s changed the size of its source", op)
			w.require(r.GetAllocationInfo().GetRole() == role, "the result of %s lost its allocation", op)
		}
		c.addToTotal(converted)
	}
	op.unapplied = false
	c.conclude(op, status)
	w.checkTotal()
	switch op.reported++; {
	case status.Uuid == nil:
		op.acknowledged = true
	case c.loseStatuses > 0:
		c.loseStatuses--
	case c.loseAcknowledgements > 0:
		c.loseAcknowledgements--
	default:
		op.acknowledged = true
		c.emit(&resourceprovider.Event{
			Type: resourceprovider.Event_ACKNOWLEDGE_OPERATION_STATUS.Enum(),
			AcknowledgeOperationStatus: &resourceprovider.Event_AcknowledgeOperationStatus{
				StatusUuid:    status.GetUuid(),
				OperationUuid: op.uuid,
			},
		})
	}
}

func (c *cluster) conclude(op *operation, status *mesos.OperationStatus) {
	if op.status != nil {
		c.world.require(proto.Equal(op.status, status), "the terminal status of %s changed from %s to %s", op,
			op.state(), status.GetState())
		return
	}
	op.status = status
	c.world.checkOutcome(op)
}
