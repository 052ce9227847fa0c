package volumes

import (
	"context"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

const (
	// defaultSitLimit is how long a framework may leave an offer unanswered while a command needs it.
	defaultSitLimit = 2 * time.Second
	// A framework that declines without a filter is offered the same again for as long as it has the lower share.
	// That counts as sitting on the offer after so many sit limits.
	starvationFactor = 30
	// Another command answers as fast as the master lets it, unless it has been stopped. It gets so many sit limits.
	commandFactor = 5
	// absentResource is one that no host has.
	absentResource = "stowage.reclaim"
)

// claim is a framework's hold, through an offer, on resources that a command lacks.
type claim struct {
	framework string
	// amount tells a framework that only gets the same again from one that takes turns with others.
	amount mesos.Quantity
}

// rivals has the time at which a waiting command first saw each offer and each claim that is in its way.
type rivals struct {
	offers map[string]time.Time
	claims map[claim]time.Time
}

// rival is an offer that is in a command's way.
type rival struct {
	claim
	offer     string
	toCommand bool
	// resources are those that the command lacks and of which the offer has some.
	resources []*mesos.Resource
}

func (b *bidder) rivalsOf(d *bid, frameworks []*cluster.Framework) (found []rival) {
	for _, f := range frameworks {
		id := f.GetFrameworkInfo().GetId().GetValue()
		for _, offer := range f.GetOffers() {
			if id == b.ID().GetValue() || offer.GetAgentId().GetValue() != d.host.ID.GetValue() {
				continue
			}
			r := rival{claim: claim{framework: id}, offer: offer.GetId().GetValue(), toCommand: queueOf(f) != ""}
			offered := holding{r.offer: offer}.resources()
			for _, lacking := range d.lacking {
				if part := offered.Get(lacking.Kind()); part != nil {
					r.resources, r.amount = append(r.resources, lacking), r.amount+part.Quantity()
				}
			}
			if len(r.resources) > 0 {
				found = append(found, r)
			}
		}
	}
	return found
}

// inquire asks who has what a bid lacks, and reclaims it from a framework that sits on it.
// It returns how long to wait before asking again, or 0 if it is no longer to be had.
func (b *bidder) inquire(ctx context.Context, d *bid) (pause time.Duration, reclaimed bool, _ error) {
	// An age runs from one reply to a later request, so that a slow master makes no framework seem slow.
	asked := time.Now()
	frameworks, err := b.client.Cluster.Frameworks(ctx)
	found := b.rivalsOf(d, frameworks)
	if err != nil {
		return 0, false, err
	}
	if len(found) == 0 {
		hosts, err := b.client.Cluster.Hosts(ctx)
		if !slices.ContainsFunc(hosts, d.canBeMetBy) {
			return 0, false, err
		}
		return b.inquiries.Next(), false, nil
	}
	limit, before := b.client.sitLimit(), b.rivals
	b.rivals = rivals{offers: map[string]time.Time{}, claims: map[claim]time.Time{}}
	pause = b.inquiries.Next()
	var overdue, expected []*mesos.Resource
	for _, r := range found {
		offered, claimed := firstSeen(before.offers, r.offer), firstSeen(before.claims, r.claim)
		b.rivals.offers[r.offer], b.rivals.claims[r.claim] = offered, claimed
		_, satBefore := b.client.sitters.Load(r.framework)
		switch age := asked.Sub(offered); {
		case age >= limit && !r.toCommand:
			b.client.sitters.Store(r.framework, true)
			fallthrough
		case age >= commandFactor*limit, satBefore, asked.Sub(claimed) >= starvationFactor*limit:
			overdue = append(overdue, r.resources...)
		case r.toCommand:
			expected = append(expected, r.resources...)
		default:
			expected, pause = append(expected, r.resources...), time.Until(offered.Add(limit))
		}
	}
	// The master chooses which offer to rescind, so nothing is named that a prompt framework has too.
	overdue = slices.DeleteFunc(slices.Clone(d.lacking), func(r *mesos.Resource) bool {
		return !slices.Contains(overdue, r) || slices.Contains(expected, r)
	})
	if len(overdue) == 0 {
		return max(pause, firstNudge), false, nil
	}
	b.client.reclaim(ctx, d.host, overdue)
	return firstInquiry, true, b.nudge(ctx)
}

func firstSeen[K comparable](times map[K]time.Time, key K) time.Time {
	if seen, ok := times[key]; ok {
		return seen
	}
	return time.Now()
}

// reclaim takes resources out of the offers that have them.
//
// Before the master tries an operator's reservation, it rescinds the offers in the way and keeps
// their frameworks from getting the same again for five seconds. The reservation made here also asks
// for a resource that no host has, so it always fails: nothing is left to undo after an interruption.
func (c *Client) reclaim(ctx context.Context, host *cluster.Host, resources []*mesos.Resource) {
	owner := c.Cluster.Owner
	// One call may name the resources of only one provider.
	byProvider := map[string][]*mesos.Resource{}
	for _, r := range resources {
		provider := r.GetProviderId().GetValue()
		if byProvider[provider] == nil {
			absent := mesos.Scalar(absentResource, 1)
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
		_, _ = c.Cluster.Call(ctx, &masterpb.Call{
			Type:             masterpb.Call_RESERVE_RESOURCES.Enum(),
			ReserveResources: &masterpb.Call_ReserveResources{AgentId: host.ID, Resources: group},
		})
	}
}
