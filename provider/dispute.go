package provider

import (
	"slices"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

// dispute is where the agent's total may differ from the master's. A speculative operation that
// crosses an UPDATE_STATE is undone in the master and applied in the agent, until the next update.
// The master offers its input again, and the agent would abort on hearing that a disk operation converted that.
type dispute struct {
	lanes map[lane]bool
	// everything disputes every lane. It is set after a restart, when the lanes that were in dispute are unknown.
	everything bool
	// urgent means that Stowage sent one of the operations. It tries again in a few seconds, so the update cannot wait
	// long.
	urgent bool
}

func (d *dispute) add(info *mesos.Offer_Operation) {
	d.urgent = d.urgent ||
		slices.ContainsFunc(slices.Concat(info.Consumed(), info.Converted()), func(r *mesos.Resource) bool {
			return slices.ContainsFunc(r.GetReservations(), naming.IsStowages)
		})
	if d.lanes == nil {
		d.lanes = map[lane]bool{}
	}
	for _, l := range lanesOf(info.Consumed()...) {
		d.lanes[l] = true
	}
}

func (d *dispute) open() bool { return d.everything || len(d.lanes) > 0 }

// crossed reports whether an operation is known to have crossed the last update.
func (d *dispute) crossed() bool { return len(d.lanes) > 0 }

// covers reports whether the operation's status must wait for the next UPDATE_STATE.
func (d *dispute) covers(op *record.Operation) bool {
	if !d.open() || op.GetInfo().Speculative() || op.GetStatus().GetState() != mesos.OperationState_OPERATION_FINISHED {
		return false
	}
	return d.everything || slices.ContainsFunc(lanesOf(op.GetInfo().Consumed()...), func(l lane) bool { return d.lanes[l] })
}

// endDispute follows an UPDATE_STATE, and sends the statuses that waited for it.
func (p *Provider) endDispute(s *session) {
	if !s.dispute.open() {
		return
	}
	s.dispute = dispute{}
	for _, op := range p.ledger.Unacknowledged() {
		if !s.hasReported(op) {
			p.report(op)
		}
	}
}
