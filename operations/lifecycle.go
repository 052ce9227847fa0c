package operations

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// maxMessageBytes keeps a plugin's error text from swelling every UPDATE_STATE.
const maxMessageBytes = 2000

// Knows reports whether the operation was accepted before, as far as the history reaches.
func (l *Ledger) Knows(uuid *mesos.UUID) bool {
	key := string(uuid.GetValue())
	return l.operations[key] != nil || l.history.uuids[key]
}

// Accept records an operation as pending.
func (l *Ledger) Accept(apply *resourceprovider.Event_ApplyOperation) *record.Operation {
	op := &record.Operation{
		Sequence: l.lastSequence + 1, Uuid: apply.GetOperationUuid(), FrameworkId: apply.GetFrameworkId(),
		Info: apply.GetInfo(), AcceptedUnixNanos: l.run.Now().UnixNano(),
	}
	l.index(op)
	l.saveOperation(op)
	return op
}

// Begin sets an operation's input aside, so that nothing else can take it.
// The class is that of the disk to be made, if any.
func (l *Ledger) Begin(op *record.Operation, class *record.Class) error {
	if err := l.claim(op); err != nil {
		return err
	}
	op.Begun, op.Class = true, class
	l.saveOperation(op)
	return nil
}

func (l *Ledger) claim(op *record.Operation) error {
	input := bare(op.GetInfo().Consumed())
	var unclaimed mesos.ResourceSet
	for _, r := range input {
		kind := r.Kind()
		if held := l.held(r); held != nil && unclaimed.Get(kind) == nil {
			unclaimed.Add(held.WithQuantity(held.Quantity() - l.claimed.Get(kind).Quantity()))
		}
	}
	if err := unclaimed.Subtract(input...); err != nil {
		return err
	}
	l.claimed.Add(input...)
	return nil
}

// Finish replaces the input of an operation that has begun with its result.
func (l *Ledger) Finish(op *record.Operation, converted []*mesos.Resource) {
	if op.GetAbandoned() {
		l.keepVolumesOf(converted)
	} else {
		for _, r := range bare(op.GetInfo().Consumed()) {
			l.remove(r)
		}
		for _, r := range bare(converted) {
			l.add(r)
		}
	}
	l.end(op, &mesos.OperationStatus{State: mesos.OperationState_OPERATION_FINISHED.Enum(), ConvertedResources: converted})
}

// Fail ends an operation that could not be done. Mesos has applied a speculative
// one already, so the resource version changes, to keep others from building on it.
func (l *Ledger) Fail(op *record.Operation, cause error) {
	if op.GetAbandoned() {
		l.keepVolumesOf(op.GetInfo().Consumed())
	}
	if op.GetInfo().Speculative() {
		l.head.ResourceVersion = l.NewUUID().GetValue()
		for _, r := range op.GetInfo().Consumed() {
			if id := r.VolumeID(); id != "" {
				l.head.DoubtfulVolumes = append(l.head.DoubtfulVolumes, []byte(id))
			}
		}
	}
	l.reject(op, mesos.OperationState_OPERATION_FAILED, cause)
}

// Drop ends an operation that was not tried, and that its framework may send again.
func (l *Ledger) Drop(op *record.Operation, cause error) {
	l.reject(op, mesos.OperationState_OPERATION_DROPPED, cause)
}

func (l *Ledger) reject(op *record.Operation, state mesos.OperationState, cause error) {
	if op.GetInfo().Speculative() {
		l.oweUpdate()
	}
	message := cause.Error()
	message = strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "?")
	l.end(op, &mesos.OperationStatus{State: &state, Message: &message})
}

func (l *Ledger) end(op *record.Operation, status *mesos.OperationStatus) {
	if op.GetBegun() && !op.GetAbandoned() {
		if err := l.claimed.Subtract(bare(op.GetInfo().Consumed())...); err != nil {
			panic(fmt.Sprintf("the ledger's claims do not add up: %v", err))
		}
	}
	if op.GetInfo().Speculative() {
		l.speculating--
	}
	status.Uuid = l.NewUUID()
	op.Status, op.Class, op.EndedUnixNanos = l.addressed(op, status), nil, l.run.Now().UnixNano()
	if op.GetAbandoned() {
		// No status is sent for an abandoned operation, so an UPDATE_STATE must tell Mesos of any volume that it left.
		l.oweUpdate()
		l.retire(op)
	} else {
		l.saveOperation(op)
	}
}

// Acknowledge moves an operation to the history, and returns it.
// An acknowledgement that matches no status gives nil.
func (l *Ledger) Acknowledge(ack *resourceprovider.Event_AcknowledgeOperationStatus) *record.Operation {
	op := l.operations[string(ack.GetOperationUuid().GetValue())]
	if op.GetStatus() == nil || !bytes.Equal(op.GetStatus().GetUuid().GetValue(), ack.GetStatusUuid().GetValue()) {
		return nil
	}
	l.retire(op)
	return op
}

func (l *Ledger) saveOperation(op *record.Operation) {
	l.journal.Put(record.Operations, record.SequenceKey(op.GetSequence()), op)
}

// Speculating reports whether a speculative operation is pending.
// Mesos' totals are then ahead of the ledger's.
func (l *Ledger) Speculating() bool { return l.speculating > 0 }

// LastSequence is the sequence number of the latest operation.
func (l *Ledger) LastSequence() uint64 { return l.lastSequence }

// Pending returns the operations without a status, oldest first.
func (l *Ledger) Pending() []*record.Operation {
	return l.selected(func(op *record.Operation) bool { return op.Status == nil })
}

// Unacknowledged returns the operations whose status Mesos may not have, oldest first.
func (l *Ledger) Unacknowledged() []*record.Operation {
	return l.selected(func(op *record.Operation) bool { return op.Status != nil })
}

func (l *Ledger) selected(wanted func(*record.Operation) bool) (ops []*record.Operation) {
	for _, op := range l.operations {
		if wanted(op) {
			ops = append(ops, op)
		}
	}
	slices.SortFunc(ops, func(a, b *record.Operation) int { return cmp.Compare(a.GetSequence(), b.GetSequence()) })
	return ops
}

// Awaits reports whether the operation's status is still to be acknowledged.
func (l *Ledger) Awaits(op *record.Operation) bool {
	return op.Status != nil && l.operations[string(op.GetUuid().GetValue())] == op
}
