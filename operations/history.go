package operations

import (
	"cmp"
	"slices"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

// historyLength bounds failures and other outcomes separately,
// so that a burst of successes does not push out the failure that someone is looking for.
const historyLength = 500

type history struct {
	failed, others []*record.Summary
	uuids          map[string]bool
}

// add returns the entry that had to make room, or nil.
func (h *history) add(s *record.Summary) (evicted *record.Summary) {
	list := &h.others
	if mesos.OperationState(s.GetState()) == mesos.OperationState_OPERATION_FAILED {
		list = &h.failed
	}
	*list = append(*list, s)
	h.uuids[string(s.GetUuid().GetValue())] = true
	if len(*list) > historyLength {
		evicted, *list = (*list)[0], (*list)[1:]
		delete(h.uuids, string(evicted.GetUuid().GetValue()))
	}
	return evicted
}

func (l *Ledger) retire(op *record.Operation) {
	key := record.SequenceKey(op.GetSequence())
	delete(l.operations, string(op.GetUuid().GetValue()))
	l.journal.Delete(record.Operations, key)
	summary := op.Summary()
	l.journal.Put(record.History, key, summary)
	if evicted := l.history.add(summary); evicted != nil {
		l.journal.Delete(record.History, record.SequenceKey(evicted.GetSequence()))
	}
}

// History returns the current operations and the latest acknowledged ones, oldest first.
func (l *Ledger) History() []*record.Summary {
	all := slices.Concat(l.history.failed, l.history.others)
	for _, op := range l.operations {
		all = append(all, op.Summary())
	}
	slices.SortFunc(all, func(a, b *record.Summary) int { return cmp.Compare(a.GetSequence(), b.GetSequence()) })
	return all
}
