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
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	// A command that gets no offer asks who has it after firstInquiry, and then ever more rarely: the answer is large.
	firstInquiry, lastInquiry = 250 * time.Millisecond, 8 * time.Second
	firstNudge, lastNudge     = 50 * time.Millisecond, 400 * time.Millisecond
	// Every wait for an offer begins with REVIVE, which lifts this.
	longRefusal = time.Minute
)

// bidder is a framework that gets offers only while it asks for one, and keeps none that it does not need.
// So the master's allocator is the queue in which commands wait for a host, and each passes the offer on at once.
type bidder struct {
	*framework.Session
	client *Client
	// diskOperations are those that may be pending: the name of the volume, by the ID of the operation.
	diskOperations map[string]string
	// These last until an offer comes, however often the command plans afresh meanwhile.
	inquiries backoff.Delays
	rivals    rivals
}

func (c *Client) subscribe(ctx context.Context, info *mesos.FrameworkInfo) (*bidder, error) {
	session, err := framework.Subscribe(ctx, c.Cluster.Master, info, info.GetRoles()...)
	if err != nil {
		return nil, err
	}
	if err := c.Cluster.LearnPrincipal(ctx, session.ID()); err != nil {
		if info.GetId() == nil {
			_ = session.Teardown(ctx) // If this fails, the failover timeout does the same.
		}
		session.Close()
		return nil, err
	}
	return &bidder{
		Session: session, client: c, diskOperations: map[string]string{},
		inquiries: backoff.Delays{First: firstInquiry, Limit: lastInquiry},
	}, nil
}

// nudgeRole is a role in which a command is offered nothing. See nudge.
func nudgeRole(owner framework.Owner) string { return owner.ChildRole() + "/nudge" }

// nothing is an offer filter that no offer passes.
func nothing() *mesos.OfferFilters {
	return &mesos.OfferFilters{MinAllocatableResources: &mesos.OfferFilters_MinAllocatableResources{
		Quantities: []*mesos.OfferFilters_ResourceQuantities{{
			Quantities: map[string]*mesos.Value_Scalar{absentResource: {Value: new(1.0)}},
		}},
	}}
}

// nudge has the master offer what has become free now, not at its next allocation interval. Any REVIVE
// does that, but one in another role would also bring back every offer that the command has declined.
func (b *bidder) nudge(ctx context.Context) error {
	return b.Revive(ctx, nudgeRole(b.client.Cluster.Owner))
}

// next returns the next event, or nil when the alarm rings. It acknowledges an operation's status.
func (b *bidder) next(ctx context.Context, alarm <-chan time.Time) (*schedulerpb.Event, error) {
	select {
	case event, open := <-b.Events():
		if !open {
			return nil, b.Err()
		}
		status := event.GetUpdateOperationStatus().GetStatus()
		if status.GetState().Terminal() {
			delete(b.diskOperations, status.GetOperationId().GetValue())
		}
		return event, b.AcknowledgeOperation(ctx, status)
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

// idle lets time pass, and declines the offers that were on their way when the command stopped asking.
func (b *bidder) idle(ctx context.Context, duration time.Duration) error {
	for alarm := time.After(duration); ; {
		if event, err := b.nextUpdate(ctx, alarm); err != nil || event == nil {
			return err
		}
	}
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

func (h holding) resources() *mesos.ResourceSet {
	held := &mesos.ResourceSet{}
	for _, offer := range h {
		for _, r := range offer.GetResources() {
			held.Add(r.Upgraded())
		}
	}
	return held
}

// bid is a command's wait for resources of one host.
type bid struct {
	host   *cluster.Host
	role   string
	wanted []*mesos.Resource
	held   holding
	// lacking is the part of wanted that held does not cover.
	lacking []*mesos.Resource
}

func (d *bid) recount() {
	held := d.held.resources()
	d.lacking = slices.DeleteFunc(slices.Clone(d.wanted), func(r *mesos.Resource) bool { return held.Subtract(r) == nil })
}

func (d *bid) canBeMetBy(host *cluster.Host) bool {
	return host.ID.GetValue() == d.host.ID.GetValue() && unfit(host) == "" && unused(host).Contains(d.wanted...)
}

// keep takes an offer if it covers something more.
func (d *bid) keep(offer *mesos.Offer) bool {
	if offer.GetAgentId().GetValue() != d.host.ID.GetValue() || offer.GetAllocationInfo().GetRole() != d.role {
		return false
	}
	id, before := offer.GetId().GetValue(), len(d.lacking)
	d.held[id] = offer
	if d.recount(); len(d.lacking) == before {
		delete(d.held, id)
	}
	return d.held[id] != nil
}

// acquire returns offers that hold all of wanted. It returns errReplan if they are gone, or only some have come.
func (b *bidder) acquire(ctx context.Context, host *cluster.Host, role string, wanted ...*mesos.Resource) (holding, error) {
	d := &bid{host: host, role: role, wanted: wanted, held: holding{}, lacking: wanted}
	if err := b.Revive(ctx, role); err != nil {
		return nil, err
	}
	for pause, reclaimedBefore := b.inquiries.Next(), false; pause > 0; {
		err := b.collect(ctx, d, pause)
		if err != nil {
			return nil, err
		}
		if len(d.lacking) == 0 {
			b.inquiries.Reset()
			b.rivals = rivals{}
			return d.held, b.Suppress(ctx)
		}
		var reclaimed bool
		if pause, reclaimed, err = b.inquire(ctx, d); err != nil {
			return nil, err
		}
		if len(d.held) > 0 && (!reclaimed || reclaimedBefore) {
			break
		}
		reclaimedBefore = reclaimed
	}
	if err := b.Suppress(ctx); err != nil {
		return nil, err
	}
	if err := b.Decline(ctx, d.held.ids(), longRefusal); err != nil {
		return nil, err
	}
	return nil, errReplan
}

// collect takes offers until none is lacking, or the time is up.
func (b *bidder) collect(ctx context.Context, d *bid, duration time.Duration) error {
	nudges := backoff.Delays{First: firstNudge, Limit: lastNudge}
	for deadline := time.Now().Add(duration); len(d.lacking) > 0; {
		// Others may need the part that this command has, so it must not sit on that.
		if soon := time.Now().Add(b.client.sitLimit() / 4); len(d.held) > 0 && soon.Before(deadline) {
			deadline = soon
		}
		event, err := b.next(ctx, time.After(min(nudges.Next(), time.Until(deadline))))
		if err != nil || event == nil && time.Now().After(deadline) {
			return err
		}
		if event == nil {
			err = b.nudge(ctx)
		} else {
			err = b.Decline(ctx, d.take(event), longRefusal)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// take notes an event, and returns those of its offers that are of no use.
func (d *bid) take(event *schedulerpb.Event) (useless []*mesos.OfferID) {
	if id := event.GetRescind().GetOfferId().GetValue(); d.held[id] != nil {
		delete(d.held, id)
		d.recount()
	}
	for _, offer := range event.GetOffers().GetOffers() {
		if !d.keep(offer) {
			useless = append(useless, offer.GetId())
		}
	}
	return useless
}
