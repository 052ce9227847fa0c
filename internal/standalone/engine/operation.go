package engine

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// orphanWait is how long an unknown framework has to come back for its statuses.
const orphanWait = 10 * time.Minute

type operation struct {
	uuid *mesos.UUID
	// framework is nil for an operator's call, and provider for one on the agent's own resources.
	framework *mesos.FrameworkID
	provider  *provider
	info      *mesos.Offer_Operation
	latest    *mesos.OperationStatus
	statuses  []*mesos.OperationStatus
	// held is what a pending disk operation keeps from being offered.
	held []*mesos.Resource
}

func (op *operation) key() string { return string(op.uuid.GetValue()) }

func (op *operation) scopedID() scopedID {
	return scopedID{op.framework.GetValue(), op.info.GetId().GetValue()}
}

func (op *operation) pendingDisk() bool {
	return !op.info.Speculative() && !op.latest.GetState().Terminal()
}

// apply starts a valid operation on resources that it takes from source.
func (e *Engine) apply(frameworkID *mesos.FrameworkID, info *mesos.Offer_Operation, source *bag) error {
	consumed, converted := info.Consumed(), info.Converted()
	p, total := e.providers[providerOf(consumed[0])], &e.own
	if p != nil && p.version != nil {
		total = &p.total
	} else if consumed[0].ProviderId != nil {
		return fmt.Errorf("resource provider %s is not subscribed", providerOf(consumed[0]))
	}
	if err := source.convert(consumed, converted); err != nil {
		return err
	}
	op := &operation{uuid: mesos.NewUUID(), framework: frameworkID, provider: p, info: info}
	op.latest = &mesos.OperationStatus{
		OperationId:        info.Id,
		State:              mesos.OperationState_OPERATION_PENDING.Enum(),
		AgentId:            e.agentID,
		ResourceProviderId: consumed[0].ProviderId,
	}
	if info.Speculative() {
		_ = total.convert(consumed, converted) // The source is a part of the total.
	} else {
		op.held = consumed
	}
	e.addOperation(op)
	if p == nil {
		return e.finishOwn(op)
	}
	p.stream.send(
		&resourceprovider.Event{
			Type: resourceprovider.Event_APPLY_OPERATION.Enum(),
			ApplyOperation: &resourceprovider.Event_ApplyOperation{
				FrameworkId: frameworkID, Info: info, OperationUuid: op.uuid, ResourceVersionUuid: p.version,
			},
		},
	)
	return nil
}

// finishOwn completes an operation on the agent's own resources, for which the agent stands in as provider.
func (e *Engine) finishOwn(op *operation) error {
	if err := e.saveAgent(); err != nil {
		e.removeOperation(op)
		return fmt.Errorf("the reservation will not outlast a restart: %w", err)
	}
	op.latest = &mesos.OperationStatus{
		OperationId: op.info.Id, State: mesos.OperationState_OPERATION_FINISHED.Enum(),
		ConvertedResources: op.info.Converted(), Uuid: mesos.NewUUID(), AgentId: e.agentID,
	}
	op.statuses = []*mesos.OperationStatus{op.latest}
	e.repeatOwn(op, firstStatusRetry)
	return nil
}

func (e *Engine) repeatOwn(op *operation, wait time.Duration) {
	if e.operations[op.key()] == op {
		e.forward(op, op.latest)
		e.after(wait, func() { e.repeatOwn(op, min(2*wait, longestStatusRetry)) })
	}
}

func (e *Engine) addOperation(op *operation) {
	e.operations[op.key()] = op
	if op.provider != nil {
		op.provider.operations[op.key()] = op
	}
	if op.info.Id != nil {
		e.operationsByID[op.scopedID()] = op
	}
}

func (e *Engine) removeOperation(op *operation) {
	delete(e.operations, op.key())
	if op.provider != nil {
		delete(op.provider.operations, op.key())
	}
	if e.operationsByID[op.scopedID()] == op {
		delete(e.operationsByID, op.scopedID())
	}
}

func (e *Engine) updateOperation(p *provider, update *resourceprovider.Call_UpdateOperationStatus) error {
	status, latest := update.GetStatus(), update.GetLatestStatus()
	if status.GetResourceProviderId().GetValue() != p.id() {
		return badRequest("the status does not name resource provider %s", p.id())
	}
	if latest == nil {
		latest = status
	}
	op := p.operations[string(update.GetOperationUuid().GetValue())]
	if err := e.checkStatus(p, op, update.GetOperationUuid(), status, latest); err != nil {
		return err
	}
	status.AgentId, latest.AgentId = e.agentID, e.agentID
	if op == nil {
		if f := e.frameworks[update.GetFrameworkId().GetValue()]; f != nil {
			f.sendOperationStatus(status)
		}
		return nil
	}
	if op.info.Id != nil {
		status.OperationId, latest.OperationId = op.info.Id, op.info.Id
	}
	if op.pendingDisk() && latest.GetState().Terminal() {
		e.settle(op, latest)
	}
	if !op.latest.GetState().Terminal() {
		op.latest = latest
	}
	if status.Uuid == nil || op.statusWith(status.Uuid.GetValue()) == nil {
		op.statuses = append(op.statuses, status)
	}
	e.forward(op, status)
	return nil
}

// settle frees what a disk operation has made or, if it failed, what it held.
func (e *Engine) settle(op *operation, outcome *mesos.OperationStatus) {
	freed := op.held
	if op.held = nil; outcome.GetState() == mesos.OperationState_OPERATION_FINISHED {
		freed = outcome.GetConvertedResources()
		_ = op.provider.total.convert(op.info.Consumed(), freed) // checkStatus has found the source there.
	}
	e.release(freed)
}

func (op *operation) statusWith(uuid []byte) *mesos.OperationStatus {
	for _, status := range op.statuses {
		if status.Uuid != nil && bytes.Equal(status.Uuid.GetValue(), uuid) {
			return status
		}
	}
	return nil
}

// forward passes a status to the framework that must acknowledge it, or acknowledges it if there is none.
func (e *Engine) forward(op *operation, status *mesos.OperationStatus) {
	id := op.framework.GetValue()
	switch f := e.frameworks[id]; {
	case op.info.Id != nil && f != nil:
		f.sendOperationStatus(status)
		if status.Uuid == nil && status.GetState().Terminal() {
			e.removeOperation(op)
		}
	case op.info.Id == nil || id == "" || e.completed(id) || time.Since(e.started) > orphanWait:
		e.acknowledge(op, status)
	}
}

func (e *Engine) acknowledge(op *operation, status *mesos.OperationStatus) {
	if op.provider != nil && status.Uuid != nil {
		op.provider.stream.send(&resourceprovider.Event{
			Type: resourceprovider.Event_ACKNOWLEDGE_OPERATION_STATUS.Enum(),
			AcknowledgeOperationStatus: &resourceprovider.Event_AcknowledgeOperationStatus{
				StatusUuid:    status.Uuid,
				OperationUuid: op.uuid,
			},
		})
	}
	if status.GetState().Terminal() {
		e.removeOperation(op)
	}
}

func (f *framework) sendOperationStatus(status *mesos.OperationStatus) {
	f.stream.send(&schedulerpb.Event{
		Type:                  schedulerpb.Event_UPDATE_OPERATION_STATUS.Enum(),
		UpdateOperationStatus: &schedulerpb.Event_UpdateOperationStatus{Status: status},
	})
}

func (e *Engine) acknowledgeOperation(f *framework, ack *schedulerpb.Call_AcknowledgeOperationStatus) error {
	if ack.AgentId == nil || !(&mesos.UUID{Value: ack.GetUuid()}).Valid() {
		return badRequest("an acknowledgement needs the agent_id and a valid uuid")
	}
	op := e.operationsByID[scopedID{f.id(), ack.GetOperationId().GetValue()}]
	if op == nil || ack.AgentId.GetValue() != e.agentID.GetValue() {
		return nil
	}
	if op.provider != nil && ack.ResourceProviderId == nil {
		return e.refuse(acknowledgementWithoutProvider,
			"framework %s acknowledged operation %q without its resource_provider_id", f.id(), op.info.Id.GetValue())
	}
	if status := op.statusWith(ack.GetUuid()); status != nil {
		e.acknowledge(op, status)
	}
	return nil
}

func (e *Engine) reconcileOperations(f *framework, asked []*schedulerpb.Call_ReconcileOperations_Operation) {
	answer := func(op *operation) {
		status := op.latest
		if n := len(op.statuses); n > 0 {
			status = op.statuses[n-1]
		}
		status = proto.CloneOf(status)
		status.Uuid = nil
		f.sendOperationStatus(status)
	}
	if len(asked) == 0 {
		for key, op := range e.operationsByID {
			if key.framework == f.id() {
				answer(op)
			}
		}
	}
	for _, ask := range asked {
		op, providerID := e.operationsByID[scopedID{f.id(), ask.GetOperationId().GetValue()}], ask.GetResourceProviderId().
			GetValue()
		switch p := e.providers[providerID]; {
		case op != nil:
			answer(op)
		case ask.AgentId != nil && e.registry[providerID] != nil && (p == nil || p.version == nil):
			// Give no answer, as Mesos does: only the provider knows the operation's state, and it is disconnected.
		default:
			f.sendOperationStatus(&mesos.OperationStatus{
				OperationId:        ask.OperationId,
				State:              mesos.OperationState_OPERATION_UNKNOWN.Enum(),
				Message:            new("Reconciliation: Operation is unknown"),
				AgentId:            ask.AgentId,
				ResourceProviderId: ask.ResourceProviderId,
			})
		}
	}
}

func (e *Engine) describeOperations() (all []*mesos.Operation) {
	for _, op := range e.operations {
		all = append(all, &mesos.Operation{
			FrameworkId:  op.framework,
			AgentId:      e.agentID,
			Info:         op.info,
			LatestStatus: op.latest,
			Statuses:     slices.Clone(op.statuses),
			Uuid:         op.uuid,
		})
	}
	return all
}
