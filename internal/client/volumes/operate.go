package volumes

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

const (
	// An operation that crosses a disconnect may never get a status, so the master is asked this often.
	statusPoll = 500 * time.Millisecond
	// batchPolls without progress end a batch's wait for its disks, so that a slow one holds up nobody else.
	batchPolls = 4
	// undoLimit bounds the wait for the master to take back a speculative operation that came to nothing.
	undoLimit = 15 * time.Second
)

// result is what came of one ACCEPT.
type result struct {
	host *cluster.Host
	// statuses has those that are terminal.
	statuses  map[*mesos.Offer_Operation]*mesos.OperationStatus
	rescinded bool
}

// verdict is nil for an operation that has finished, and errReplan for one that is worth another try.
func (r *result) verdict(op *mesos.Offer_Operation) error {
	status := r.statuses[op]
	switch state := status.GetState(); {
	case state == mesos.OperationState_OPERATION_FINISHED:
		return nil
	case status == nil,
		state == mesos.OperationState_OPERATION_DROPPED,
		state == mesos.OperationState_OPERATION_ERROR && r.rescinded:
		return errReplan
	default:
		return &OperationError{Type: op.GetType(), Host: r.host.Name, Message: cmp.Or(status.GetMessage(), state.String())}
	}
}

// made returns the disk that an operation has made, or nil.
func (r *result) made(op *mesos.Offer_Operation) *mesos.Resource {
	converted := op.Converted()
	if !op.Speculative() {
		converted = r.statuses[op].GetConvertedResources()
	}
	if r.verdict(op) != nil || len(converted) != 1 {
		return nil
	}
	return converted[0].Upgraded().Unallocated()
}

// operate applies operations in one ACCEPT, and waits for them: for those on disks, only through so many polls without progress.
func (e *errand) operate(
	ctx context.Context, b *bidder, host *cluster.Host, offers holding, ops []*mesos.Offer_Operation, polls int,
) (*result, error) {
	e.say("%s on %s", activities[ops[0].GetType()], host.Name)
	for _, op := range ops {
		if !op.Speculative() {
			b.diskOperations[op.GetId().GetValue()] = framework.NameOf(op.Consumed()[0])
		}
	}
	if err := b.Accept(ctx, offers.ids(), 0, ops...); err != nil {
		return nil, err
	}
	r := &result{host: host, statuses: map[*mesos.Offer_Operation]*mesos.OperationStatus{}}
	if err := b.await(ctx, ops, offers, polls, r); err != nil {
		return nil, err
	}
	// The update that undoes the last lost operation undoes those before it too.
	for _, op := range slices.Backward(ops) {
		state := r.statuses[op].GetState()
		if op.Speculative() && state != mesos.OperationState_OPERATION_FINISHED &&
			state != mesos.OperationState_OPERATION_ERROR {
			return r, e.awaitUndo(ctx, op)
		}
	}
	return r, nil
}

// await fills in the result, until each operation has ended or is unknown to the master.
func (b *bidder) await(ctx context.Context, ops []*mesos.Offer_Operation, offers holding, polls int, r *result) error {
	open, idlePolls := map[string]*mesos.Offer_Operation{}, 0
	for _, op := range ops {
		open[op.GetId().GetValue()] = op
	}
	note := func(id *mesos.OperationID, status *mesos.OperationStatus) {
		if op := open[id.GetValue()]; op != nil && status.GetState().Terminal() {
			r.statuses[op], idlePolls = status, 0
			delete(open, id.GetValue())
			delete(b.diskOperations, id.GetValue())
		}
	}
	for unknown, poll := false, time.After(statusPoll); len(open) > 0; {
		event, err := b.nextUpdate(ctx, poll)
		if err != nil {
			return err
		}
		if event != nil {
			r.rescinded = r.rescinded || offers[event.GetRescind().GetOfferId().GetValue()] != nil
			status := event.GetUpdateOperationStatus().GetStatus()
			if note(status.GetOperationId(), status); status != nil {
				unknown, poll = false, time.After(statusPoll)
			}
			continue
		}
		// The verdict waits for one more poll, since a refusal may still be on its way.
		if unknown {
			return nil
		}
		known, err := b.client.Cluster.Operations(ctx)
		if err != nil {
			return err
		}
		known = slices.DeleteFunc(known, func(op *mesos.Operation) bool {
			return open[op.GetInfo().GetId().GetValue()] == nil
		})
		speculating := slices.ContainsFunc(known, func(op *mesos.Operation) bool { return op.GetInfo().Speculative() })
		for _, op := range known {
			if status := op.GetLatestStatus(); status.GetState().Terminal() {
				note(op.GetInfo().GetId(), status)
				if err := b.AcknowledgeOperation(ctx, status); err != nil {
					return err
				}
			}
		}
		if idlePolls++; idlePolls > polls && !speculating {
			return nil
		}
		unknown, poll = len(known) == 0, time.After(statusPoll)
	}
	return nil
}

// awaitUndo waits until the master no longer shows the result of a speculative operation that did not
// happen. It does so until the provider's next UPDATE_STATE, and a step from there would build on nothing.
func (e *errand) awaitUndo(ctx context.Context, op *mesos.Offer_Operation) error {
	name := cmp.Or(framework.NameOf(op.Converted()[0]), e.name)
	for pause, start, first := polling(), time.Now(), true; time.Since(start) < undoLimit; first = false {
		v, err := e.look(ctx, name)
		if err != nil {
			return err
		}
		shows := func(r *mesos.Resource) bool {
			return slices.ContainsFunc(v.named, func(d cluster.Disk) bool { return d.Same(r) })
		}
		undone := shows(op.Consumed()[0])
		if op.GetType() == mesos.Offer_Operation_RESERVE {
			undone = !shows(op.Converted()[0])
		}
		if undone && first {
			// The update that undid it came before the refusal, so the two may have crossed.
			e.say("waiting for the provider to correct the agent after a lost %s", op.GetType())
			return backoff.Sleep(ctx, e.quarantine())
		}
		if undone || !v.hasProvider(e.provider) {
			return nil
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}
