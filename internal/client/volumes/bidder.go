package volumes

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	// An idle master answers REVIVE within about 20 ms.
	firstOfferWait = 60 * time.Millisecond
	offerRounds    = 4
	// Every wait for an offer begins with REVIVE, which lifts this.
	longRefusal = time.Minute
)

// bidder is a framework that gets offers only while it asks for one, and keeps none that it does not need.
type bidder struct {
	*framework.Session
	cluster *cluster.Cluster
}

func (c *Client) subscribe(ctx context.Context, info *mesos.FrameworkInfo) (*bidder, error) {
	session, err := framework.Subscribe(ctx, c.Cluster.Master, info, info.GetRoles()...)
	if err != nil {
		return nil, err
	}
	return &bidder{Session: session, cluster: c.Cluster}, nil
}

// next returns the next event, or nil when the alarm rings. It acknowledges an operation's status.
func (b *bidder) next(ctx context.Context, alarm <-chan time.Time) (*schedulerpb.Event, error) {
	select {
	case event, open := <-b.Events():
		if !open {
			return nil, b.Err()
		}
		return event, b.AcknowledgeOperation(ctx, event.GetUpdateOperationStatus().GetStatus())
	case <-alarm:
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// nextUpdate is next for a caller that wants no offers.
func (b *bidder) nextUpdate(ctx context.Context, alarm <-chan time.Time) (*schedulerpb.Event, error) {
	event, err := b.next(ctx, alarm)
	if err != nil {
		return nil, err
	}
	var late []*mesos.OfferID
	for _, offer := range event.GetOffers().GetOffers() {
		late = append(late, offer.GetId())
	}
	return event, b.Decline(ctx, late, longRefusal)
}

// holding is the offers of one host to one role, by ID.
type holding map[string]*mesos.Offer

func (h holding) ids() []*mesos.OfferID {
	var ids []*mesos.OfferID
	for _, id := range slices.Sorted(maps.Keys(h)) {
		ids = append(ids, h[id].GetId())
	}
	return ids
}

func (h holding) lacks(wanted []*mesos.Resource) []*mesos.Resource {
	var held mesos.ResourceSet
	for _, offer := range h {
		for _, r := range offer.GetResources() {
			held.Add(r.Upgraded())
		}
	}
	return slices.DeleteFunc(slices.Clone(wanted), func(r *mesos.Resource) bool { return held.Subtract(r) == nil })
}

// acquire returns offers that hold all of wanted, or errReplan after about a second without them.
func (b *bidder) acquire(ctx context.Context, host *cluster.Host, role string, wanted ...*mesos.Resource) (holding, error) {
	held := holding{}
	patience := backoff.Delays{First: firstOfferWait, Limit: time.Second}
	for round := 0; round < offerRounds && len(held.lacks(wanted)) > 0; round++ {
		if round > 0 {
			b.reclaim(ctx, host, held.lacks(wanted))
		}
		if err := b.Revive(ctx, role); err != nil {
			return nil, err
		}
		if err := b.collect(ctx, host, role, wanted, held, time.After(patience.Next())); err != nil {
			return nil, err
		}
	}
	if err := b.Suppress(ctx); err != nil {
		return nil, err
	}
	if len(held.lacks(wanted)) == 0 {
		return held, nil
	}
	if err := b.Decline(ctx, held.ids(), longRefusal); err != nil {
		return nil, err
	}
	return nil, errReplan
}

func (b *bidder) collect(ctx context.Context, host *cluster.Host, role string, wanted []*mesos.Resource, held holding, alarm <-chan time.Time) error {
	for len(held.lacks(wanted)) > 0 {
		event, err := b.next(ctx, alarm)
		if err != nil || event == nil {
			return err
		}
		delete(held, event.GetRescind().GetOfferId().GetValue())
		var others []*mesos.OfferID
		for _, offer := range event.GetOffers().GetOffers() {
			if offer.GetAgentId().GetValue() == host.ID.GetValue() && offer.GetAllocationInfo().GetRole() == role {
				held[offer.GetId().GetValue()] = offer
			} else {
				others = append(others, offer.GetId())
			}
		}
		if err := b.Decline(ctx, others, longRefusal); err != nil {
			return err
		}
	}
	return nil
}

// reclaim takes resources back from a framework that sits on its offers.
//
// Before the master tries an operator's reservation, it rescinds the offers in the way and keeps
// their frameworks from getting the same again for five seconds. The reservation made here also asks
// for a resource that no host has, so it always fails: nothing is left to undo after an interruption.
func (b *bidder) reclaim(ctx context.Context, host *cluster.Host, resources []*mesos.Resource) {
	owner := b.cluster.Owner
	// One call may name the resources of only one provider.
	byProvider := map[string][]*mesos.Resource{}
	for _, r := range resources {
		provider := r.GetProviderId().GetValue()
		if byProvider[provider] == nil {
			absent := mesos.Scalar("stowage.reclaim", 1)
			absent.ProviderId = r.GetProviderId()
			byProvider[provider] = []*mesos.Resource{absent}
		}
		byProvider[provider] = append(byProvider[provider], r.Clone())
	}
	for _, group := range byProvider {
		for _, r := range group {
			r.Reservations = append(r.Reservations, owner.Reservation(owner.ChildRole()+"/reclaim", nil))
		}
		// A principal that may not reserve just has to wait for its turn.
		_, _ = b.cluster.Call(ctx, &masterpb.Call{
			Type:             masterpb.Call_RESERVE_RESOURCES.Enum(),
			ReserveResources: &masterpb.Call_ReserveResources{AgentId: host.ID, Resources: group},
		})
	}
}
