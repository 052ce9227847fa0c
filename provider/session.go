package provider

import (
	"context"
	"errors"
	"time"

	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// quietToClose is the silence after which a subscription is closed on purpose.
// An operation or acknowledgement that meets the close would abort the agent.
const quietToClose = time.Second

// session is this run's use of one subscription.
type session struct {
	subscription Subscription
	// version is that of the last UPDATE_STATE.
	version []byte
	outbox  []outgoing
	queued  turn.Signal
	retries retries
	dispute dispute
	// hasty counts the updates in a row that corrected a crossing.
	hasty int
	// lastTraffic is when an event last came, or a call last went.
	lastTraffic time.Time
	// outdated means that the config has changed, and the subscription is to be replaced.
	outdated bool
	// ended says why the session is over, or about to be.
	ended error
}

type outgoing struct {
	Message
	after *journal.Batch
}

// serve returns why the subscription ended.
func (p *Provider) serve(subscription Subscription) error {
	opening := subscription.Opening()
	if err := p.adoptID(opening.Info.GetId().GetValue()); err != nil {
		p.run.Block(subscription.Close)
		return err
	}
	s := &session{
		subscription: subscription,
		version:      opening.Version,
		lastTraffic:  p.run.Now(),
		outdated:     p.outdated(opening.Info),
	}
	p.session, p.trouble = s, nil
	// Drop the cache of listings, since a new ID or new default reservations may have changed every volume.
	p.survey.roll = roll{}
	p.log.WithField("id", p.ledger.ProviderID()).WithField("resumed", len(s.version) > 0).Info("Subscribed to the agent")

	if len(s.version) == 0 {
		p.announce(s)
		p.Reconcile()
	} else {
		// Assume that a speculative operation has just arrived, since the last run may have stopped in a burst of them.
		p.lastSpeculation = p.run.Now()
		s.dispute.everything = p.ledger.UpdateOwed() || !p.ledger.IsCurrent(s.version)
	}
	// Handle the replayed events first, so that a status which one of them acknowledges is not sent again.
	unacknowledged := p.ledger.Unacknowledged()
	p.handleAll(s, opening.Unsettled)
	for _, op := range unacknowledged {
		if p.ledger.Awaits(op) {
			p.report(op)
		}
	}
	p.run.Go(func() { p.sendAll(s) })
	p.run.Go(func() { p.announceChanges(s) })
	p.run.Go(func() { p.retryStatuses(s) })
	if s.outdated || p.retired {
		p.run.Go(func() { p.closeWhenQuiet(s) })
	}

	for {
		deliveries, err := turn.Call(p.run, subscription.Receive)
		if err != nil {
			p.end(s, err)
			break
		}
		p.handleAll(s, deliveries)
	}
	p.session = nil
	p.changed.Broadcast()
	return s.ended
}

// end makes the session's tasks stop. The one that sends closes the subscription.
func (p *Provider) end(s *session, cause error) {
	if s.ended == nil {
		s.ended = cause
	}
	s.queued.Broadcast()
	s.retries.added.Broadcast()
	p.changed.Broadcast()
}

func (p *Provider) closeWhenQuiet(s *session) {
	for s.ended == nil {
		if quiet := s.lastTraffic.Add(quietToClose); p.run.Now().Before(quiet) {
			p.changed.Wait(p.run, quiet)
		} else if p.ledger.Speculating() || len(s.outbox) > 0 {
			p.changed.Wait(p.run, p.run.Now().Add(quietToClose))
		} else {
			p.end(s, errors.New("the provider's config changed"))
		}
	}
}

// send queues a call, which may be nil, behind all that has been staged so far.
func (p *Provider) send(s *session, call *resourceprovider.Call, settles uint64) {
	if s == nil || s.ended != nil {
		return
	}
	if call != nil {
		call.ResourceProviderId = &mesos.ResourceProviderID{Value: new(p.ledger.ProviderID())}
		if err := vet(call, p.ledger.AgentID(), len(s.version) > 0); err != nil {
			p.run.Stop(err)
			return
		}
	}
	s.outbox = append(s.outbox, outgoing{Message{Call: call, Settles: settles}, p.journal.Latest()})
	s.queued.Broadcast()
}

func (p *Provider) sendAll(s *session) {
	for {
		s.queued.Await(p.run, turn.Never, func() bool { return len(s.outbox) > 0 || s.ended != nil })
		if s.ended != nil {
			p.run.Block(s.subscription.Close)
			return
		}
		p.journal.Wait(s.outbox[0].after)
		var ready []Message
		for len(s.outbox) > 0 && s.outbox[0].after.Durable() {
			ready = append(ready, s.outbox[0].Message)
			s.outbox[0] = outgoing{}
			s.outbox = s.outbox[1:]
		}
		s.lastTraffic = p.run.Now()
		p.run.Block(func(ctx context.Context) { s.subscription.Send(ctx, ready) })
	}
}
