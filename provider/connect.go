package provider

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

const (
	firstReconnect = 20 * time.Millisecond
	slowReconnect  = time.Second
	// refusalsToBelieve is how often the agent must turn the provider away before it gives up its ID. A single refusal
	// may only be an agent that is restarting.
	refusalsToBelieve = 5
)

var (
	errTornDown = errors.New("an operator marked the provider as gone")
	errWiping   = errors.New("a persistent volume must be erased before the provider can subscribe")
)

func (p *Provider) stayConnected() {
	delays := backoff.Delays{First: firstReconnect, Limit: slowReconnect, Rand: p.run.Rand()}
	refusals := 0
	if p.ledger.Restored() {
		if p.confirmRestored(); !p.retired {
			p.lookAfterVolumes()
		}
	}
	subscription, err := turn.Call(p.run, p.config.Agent.Resume)
	for {
		if subscription != nil {
			began := p.run.Now()
			if err = p.serve(subscription); p.run.Now().Sub(began) > slowReconnect {
				delays.Reset()
			}
		}
		if p.retired {
			p.departed = true
			p.changed.Broadcast()
			return
		}
		if refusals++; !errors.Is(err, ErrTurnedAway) {
			refusals = 0
		}
		if errors.Is(err, errTornDown) || refusals == refusalsToBelieve && p.ledger.ProviderID() != "" {
			p.startOver(p.ledger.AgentID(), err)
		}
		if err != nil {
			p.noteTrouble(err)
			turn.Sleep(p.run, delays.Next())
		}
		subscription, err = p.subscribe()
	}
}

func (p *Provider) noteTrouble(err error) {
	if p.trouble == nil || p.trouble.Error() != err.Error() {
		p.log.WithError(err).Warn("Not subscribed to the agent; will keep trying")
	}
	p.trouble = err
}

// awaitSpeculation waits until no speculative operation is pending. A subscription must begin with an UPDATE_STATE,
// which cannot be sent while one is.
func (p *Provider) awaitSpeculation() {
	if p.ledger.Speculating() {
		p.noteTrouble(errWiping)
		p.changed.Await(p.run, turn.Never, func() bool { return !p.ledger.Speculating() })
	}
}

func (p *Provider) subscribe() (Subscription, error) {
	p.awaitSpeculation()
	agentID, err := turn.Call(p.run, p.config.Agent.ID)
	if err != nil {
		return nil, err
	}
	if p.ledger.AgentID() == "" {
		if p.discoverVolumes(); p.retired {
			return nil, nil
		}
	}
	if agentID != p.ledger.AgentID() {
		p.startOver(agentID, fmt.Errorf("the agent's ID is now %s", agentID))
	}
	p.ledger.SetDefaults(vendor(p.config.Info), p.config.Info.GetDefaultReservations())
	if p.ledger.ProviderID() == "" {
		// Lift the holds that are no longer needed now, so that the first UPDATE_STATE already offers those volumes.
		p.tendHolds()
	}
	info := proto.CloneOf(p.config.Info)
	if id := p.ledger.ProviderID(); id != "" {
		info.Id = &mesos.ResourceProviderID{Value: &id}
	}
	p.journal.Sync()
	if p.retired {
		return nil, nil
	}
	return turn.Call(p.run, func(ctx context.Context) (Subscription, error) { return p.config.Agent.Subscribe(ctx, info) })
}

// startOver gives up the provider's ID. No volume is touched.
func (p *Provider) startOver(agentID string, cause error) {
	p.awaitSpeculation()
	if p.ledger.ProviderID() != "" {
		p.log.WithError(cause).Warn("Taking a new provider ID; every volume returns to its owner, with its data")
	}
	for _, r := range p.ledger.Volumes() {
		p.noteFormerName(r)
	}
	p.dropQueued(func(*record.Operation) bool { return false }, cause)
	p.ledger.StartOver(agentID)
	p.identifyAll()
	p.holds.request()
}

// adoptID makes sure that the subscription and the ledger speak of one provider on one agent.
func (p *Provider) adoptID(id string) error {
	if known := p.ledger.ProviderID(); known == id {
		return nil
	} else if known != "" {
		return fmt.Errorf("the subscription is that of provider %s, and the ledger that of %s", id, known)
	}
	// Ask for the agent's ID again: it may have restarted under a new one just before it admitted the provider.
	agentID, err := turn.Call(p.run, p.config.Agent.ID)
	if err != nil {
		return err
	}
	if agentID != p.ledger.AgentID() {
		return fmt.Errorf("the agent's ID changed to %s while subscribing", agentID)
	}
	p.ledger.SetProviderID(id)
	return nil
}

// outdated reports whether the config differs from the subscription in something that Mesos acts on.
func (p *Provider) outdated(subscribed *mesos.ResourceProviderInfo) bool {
	visible := func(info *mesos.ResourceProviderInfo) *mesos.ResourceProviderInfo {
		return &mesos.ResourceProviderInfo{
			Attributes:          info.GetAttributes(),
			DefaultReservations: info.GetDefaultReservations(),
		}
	}
	return vendor(subscribed) != vendor(p.config.Info) || !proto.Equal(visible(subscribed), visible(p.config.Info))
}
