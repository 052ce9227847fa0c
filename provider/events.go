package provider

import (
	"errors"
	"slices"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

var (
	errStaleVersion   = errors.New("the offer was made before the provider's resources last changed")
	errBeingPurged    = errors.New("the volume is being purged")
	errPluginReplaced = errors.New("the offer was made before the provider's config named another plugin")
)

func (p *Provider) handleAll(s *session, deliveries []Delivery) {
	var acknowledgements []Delivery
	for _, d := range deliveries {
		if s.ended != nil {
			break
		}
		if d.Unconfirmed != nil {
			p.announceAgain(s, d.Unconfirmed)
			continue
		}
		s.lastTraffic = p.run.Now()
		switch event := d.Event; event.GetType() {
		case resourceprovider.Event_APPLY_OPERATION:
			p.accept(s, event.GetApplyOperation(), d.Number)
		case resourceprovider.Event_PUBLISH_RESOURCES:
			p.publish(s, event.GetPublishResources(), d.Number)
		case resourceprovider.Event_ACKNOWLEDGE_OPERATION_STATUS:
			acknowledgements = append(acknowledgements, d)
		case resourceprovider.Event_RECONCILE_OPERATIONS:
			for _, uuid := range event.GetReconcileOperations().GetOperationUuids() {
				if uuid.Valid() && !p.ledger.Knows(uuid) {
					p.disown(s, uuid, errors.New("the provider never received the operation"))
				}
			}
			p.send(s, nil, d.Number)
		case resourceprovider.Event_TEARDOWN:
			p.end(s, errTornDown)
		default:
			p.send(s, nil, d.Number)
		}
	}
	if len(acknowledgements) > 0 {
		p.acknowledge(s, acknowledgements)
	}
}

func (p *Provider) accept(s *session, apply *resourceprovider.Event_ApplyOperation, number uint64) {
	uuid := apply.GetOperationUuid()
	if !uuid.Valid() || p.ledger.Knows(uuid) {
		p.send(s, nil, number)
		return
	}
	// Refuse a malformed operation before the ledger records it, since no UPDATE_STATE could list it.
	if err := vetOperation(apply.GetInfo(), apply.GetFrameworkId(), p.ledger.ProviderID()); err != nil {
		p.log.WithError(err).WithField("operation", uuid.Text()).Error("The agent sent a malformed operation")
		p.disown(s, uuid, err)
		p.send(s, nil, number)
		return
	}
	op := p.ledger.Accept(apply)
	p.send(s, nil, number)
	if op.GetInfo().Speculative() {
		p.lastSpeculation = p.run.Now()
	}
	switch {
	case !p.ledger.IsCurrent(apply.GetResourceVersionUuid().GetValue()):
		if op.GetInfo().Speculative() {
			s.dispute.add(op.GetInfo())
		}
		p.drop(op, errStaleVersion)
	case !op.GetInfo().Speculative() && p.ledger.Vendor() != vendor(p.config.Info):
		p.drop(op, errPluginReplaced)
	case slices.ContainsFunc(op.GetInfo().Consumed(), p.isDoomed):
		// Drop it rather than queue it. If the purge never finishes, a queued operation would hold up every
		// UPDATE_STATE.
		p.drop(op, errBeingPurged)
	default:
		p.enqueue(op)
	}
}

// disown drops an operation of which the ledger has no record. The status has no UUID, and is sent once.
func (p *Provider) disown(s *session, uuid *mesos.UUID, cause error) {
	status := &mesos.OperationStatus{
		State: mesos.OperationState_OPERATION_DROPPED.Enum(), Message: new(cause.Error()),
		AgentId:            &mesos.AgentID{Value: new(p.ledger.AgentID())},
		ResourceProviderId: &mesos.ResourceProviderID{Value: new(p.ledger.ProviderID())},
	}
	p.send(s, &resourceprovider.Call{
		Type:                  resourceprovider.Call_UPDATE_OPERATION_STATUS.Enum(),
		UpdateOperationStatus: &resourceprovider.Call_UpdateOperationStatus{OperationUuid: uuid, Status: status},
	}, 0)
	if p.config.Ended != nil {
		p.config.Ended(Operation{UUID: uuid.Text(), State: status.GetState()})
	}
}

// acknowledge records acknowledgements without forcing a commit. Losing them is harmless: the events are delivered
// again, or the statuses are sent again.
func (p *Provider) acknowledge(s *session, deliveries []Delivery) {
	batch := p.journal.Lazily(func() {
		for _, d := range deliveries {
			if op := p.ledger.Acknowledge(d.Event.GetAcknowledgeOperationStatus()); op != nil {
				delete(s.retries.byOperation, op)
			}
		}
	})
	p.run.Go(func() {
		p.journal.Wait(batch)
		for _, d := range deliveries {
			p.send(s, nil, d.Number)
		}
	})
}
