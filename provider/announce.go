package provider

import (
	"bytes"
	"time"

	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// Delay an UPDATE_STATE until speculative operations pause, because one that crosses it can abort the agent. These
// limits bound the delay.
const (
	lull = 300 * time.Millisecond
	// crossedLull applies once an operation has crossed an update. Until the next update a second operation on its disk
	// would abort the agent, and the master is offering that disk again. So this waits only for the rest of one ACCEPT.
	crossedLull = 3 * time.Millisecond
	// maxHasty is how many such updates may follow each other, since each can be crossed in its turn.
	maxHasty = 5
	// maxHold applies while operations still go through.
	maxHold = 30 * time.Second
	// maxHoldStale applies after a failure, when every operation is dropped until the update.
	maxHoldStale = 2 * time.Second
	// companionWait lets a listing and a capacity share one update, since each update rescinds offers.
	companionWait = 250 * time.Millisecond
)

// announceChanges sends UPDATE_STATE when, and only when, there is something to correct.
func (p *Provider) announceChanges(s *session) {
	var since time.Time
	for s.ended == nil {
		stale := !p.ledger.IsCurrent(s.version)
		if !stale && !p.ledger.UpdateOwed() && (s.outdated || p.plan().Empty()) {
			if !s.outdated {
				p.useFindings()
			}
			since = turn.Never
			p.changed.Wait(p.run, turn.Never)
			continue
		}
		if since.IsZero() {
			since = p.run.Now()
		}
		switch due := p.announceAt(s, since); {
		case p.run.Now().Before(due):
			p.awaitMoment(s, since, due)
		case p.ledger.Speculating():
			p.changed.Await(p.run, turn.Never, func() bool { return s.ended != nil || !p.ledger.Speculating() })
		default:
			p.announce(s)
		}
	}
}

// awaitMoment sleeps until due, or until an update is due sooner. It spares a busy provider a plan for each operation.
func (p *Provider) awaitMoment(s *session, since, due time.Time) {
	p.changed.Await(p.run, due, func() bool {
		return s.ended != nil || p.announceAt(s, since).Before(due)
	})
}

func (p *Provider) announceAt(s *session, since time.Time) time.Time {
	due, limit := p.lastSpeculation.Add(lull), since.Add(maxHold)
	if !p.ledger.IsCurrent(s.version) || s.dispute.urgent {
		limit = since.Add(maxHoldStale)
	}
	if together := since.Add(companionWait); (p.survey.listing.asking || p.survey.capacity.asking) && due.Before(together) {
		due = together
	}
	if s.dispute.crossed() && s.hasty < maxHasty {
		due = p.lastSpeculation.Add(crossedLull)
	} else if settled := p.lastStir.Add(lull); settled.After(due) {
		due = settled
	}
	if limit.Before(due) {
		return limit
	}
	return due
}

func (p *Provider) announce(s *session) {
	p.dropBaseless()
	if !s.outdated {
		p.ledger.Revise(p.plan())
		p.useFindings()
	}
	state := p.ledger.Announce()
	p.send(s, &resourceprovider.Call{Type: resourceprovider.Call_UPDATE_STATE.Enum(), UpdateState: state}, 0)
	s.version = state.GetResourceVersionUuid().GetValue()
	if s.hasty++; !s.dispute.crossed() {
		s.hasty = 0
	}
	// Frameworks act on the fresh offers at once, so another update now would be the likeliest to be crossed.
	p.lastStir = p.run.Now()
	p.endDispute(s)
	p.log.WithField("resources", len(state.GetResources())).
		WithField("operations", len(state.GetOperations())).
		Info("Sent the provider's state")
}

// announceAgain makes a new UPDATE_STATE due, unless one has already followed the state that got no answer.
func (p *Provider) announceAgain(s *session, unconfirmed []byte) {
	if bytes.Equal(s.version, unconfirmed) {
		p.log.Warn("The agent did not answer the provider's state; will send a new one")
		s.version = []byte(UnknownVersion)
		p.changed.Broadcast()
	}
}
