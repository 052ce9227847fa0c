package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	// A round of allocation looks at all that is free. Resting after it for a multiple
	// of what it took bounds its share of the time, however many volumes there are.
	restPerWork = 9
	leastRest   = 2 * time.Millisecond
	// leastRefusal keeps a framework that declines without a filter from spinning.
	leastRefusal = 100 * time.Millisecond
)

type offer struct {
	id        string
	framework *framework
	role      string
	resources []*mesos.Resource
	amounts   amounts
}

// filter is what a role has refused. The role gets no offer that has only those resources.
type filter struct {
	refused *bag
	expiry  *time.Timer
}

type allocationTimer struct {
	due       bool
	notBefore time.Time
}

func (e *Engine) allocateSoon() {
	if e.allocation.due {
		return
	}
	e.allocation.due = true
	e.after(time.Until(e.allocation.notBefore), func() {
		start := time.Now()
		e.allocate()
		e.allocation = allocationTimer{notBefore: time.Now().Add(max(leastRest, restPerWork*time.Since(start)))}
	})
}

func (e *Engine) allocate() {
	if e.deactivated || e.free.empty() {
		return
	}
	candidates := e.candidates()
	if len(candidates) == 0 {
		return
	}
	free := e.free.list()
	for _, c := range candidates {
		var taken, left []*mesos.Resource
		refines, shares := c.framework.can(
			mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT), c.framework.can(mesos.FrameworkInfo_Capability_SHARED_RESOURCES)
		for _, r := range free {
			if allocatableTo(r, c.role) && (refines || len(r.Reservations) < 2) && (shares || r.Shared == nil) {
				taken = append(taken, r)
			} else {
				left = append(left, r)
			}
		}
		if len(taken) > 0 && c.framework.wants(c.role, taken) && e.free.subtract(taken...) == nil {
			e.offer(c.framework, c.role, taken)
			free = left
		}
	}
}

type candidate struct {
	framework *framework
	role      string
}

// candidates orders those who want offers by dominant resource fairness: roles
// first, then the frameworks in each. Of equals, whoever has waited longest is first.
func (e *Engine) candidates() (candidates []candidate) {
	for _, f := range e.frameworks {
		for _, role := range rolesOf(f.info) {
			if f.stream != nil && !f.suppressed[role] {
				candidates = append(candidates, candidate{f, role})
			}
		}
	}
	if len(candidates) < 2 {
		return candidates
	}
	held := map[candidate]amounts{}
	charge := func(f *framework, role string, sums amounts) {
		for _, c := range []candidate{{f, role}, {nil, role}} {
			if held[c] == nil {
				held[c] = amounts{}
			}
			held[c].add(sums)
		}
	}
	for _, o := range e.offers {
		charge(o.framework, o.role, o.amounts)
	}
	for key, t := range e.tasks {
		if f := e.frameworks[key.framework]; f != nil && !t.state.Terminal() {
			charge(f, t.role(), amountsOf(t.held))
		}
	}
	total := amountsOf(e.Resources)
	for _, p := range e.providers {
		total.add(p.amounts)
	}
	share := func(c candidate) (dominant float64) {
		for name, q := range held[c] {
			dominant = max(dominant, q.Float()/max(total[name], 1).Float())
		}
		return dominant
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(share(candidate{nil, a.role}), share(candidate{nil, b.role})),
			cmp.Compare(share(a), share(b)), cmp.Compare(a.framework.lastOffer[a.role], b.framework.lastOffer[b.role]),
			cmp.Compare(a.framework.id(), b.framework.id()))
	})
	return candidates
}

func (f *framework) wants(role string, resources []*mesos.Resource) bool {
	if slices.ContainsFunc(f.filters[role], func(f *filter) bool { return f.refused.contains(resources...) }) {
		return false
	}
	minimums := f.info.GetOfferFilters()[role].GetMinAllocatableResources().GetQuantities()
	if len(minimums) == 0 {
		return true
	}
	sums := amountsOf(resources)
	return slices.ContainsFunc(minimums, func(minimum *mesos.OfferFilters_ResourceQuantities) bool {
		for name, least := range minimum.GetQuantities() {
			if sums[name] < mesos.QuantityOf(least.GetValue()) {
				return false
			}
		}
		return true
	})
}

func (e *Engine) offer(f *framework, role string, resources []*mesos.Resource) {
	o := &offer{
		id:        fmt.Sprintf("%s-O%d", e.masterID, e.serial.offers),
		framework: f,
		role:      role,
		resources: resources,
		amounts:   amountsOf(resources),
	}
	e.serial.offers++
	e.offers[o.id], f.lastOffer[role] = o, e.serial.offers
	f.stream.send(&schedulerpb.Event{
		Type:   schedulerpb.Event_OFFERS.Enum(),
		Offers: &schedulerpb.Event_Offers{Offers: []*mesos.Offer{e.describeOffer(o)}},
	})
}

func (e *Engine) describeOffer(o *offer) *mesos.Offer {
	resources := allocated(o.resources, o.role)
	if !o.framework.can(mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT) {
		resources = each(resources, withOldFormat)
	}
	return &mesos.Offer{
		Id: &mesos.OfferID{
			Value: &o.id,
		},
		FrameworkId:    o.framework.info.GetId(),
		AgentId:        e.agentID,
		Hostname:       new(e.hostname()),
		Url:            &mesos.URL{Scheme: new("http"), Address: e.address(), Path: new("/slave(1)")},
		Resources:      resources,
		AllocationInfo: &mesos.Resource_AllocationInfo{Role: &o.role},
	}
}

func allocated(resources []*mesos.Resource, role string) []*mesos.Resource {
	return each(resources, func(r *mesos.Resource) *mesos.Resource { return r.AllocatedTo(role) })
}

func (e *Engine) release(resources []*mesos.Resource) {
	if len(resources) > 0 {
		e.free.add(resources...)
		e.allocateSoon()
	}
}

// discard takes an offer back without a word to its framework.
func (e *Engine) discard(o *offer) {
	delete(e.offers, o.id)
	e.release(o.resources)
}

func (e *Engine) rescind(o *offer) {
	e.discard(o)
	o.framework.stream.send(&schedulerpb.Event{
		Type: schedulerpb.Event_RESCIND.Enum(), Rescind: &schedulerpb.Event_Rescind{OfferId: &mesos.OfferID{Value: &o.id}},
	})
}

func (e *Engine) rescindIf(matches func(*offer) bool) {
	for _, o := range e.offers {
		if matches(o) {
			e.rescind(o)
		}
	}
}

func refusalOf(filters *mesos.Filters) time.Duration {
	if filters.GetRefuseSeconds() < 0 {
		return seconds(mesos.Default_Filters_RefuseSeconds)
	}
	return seconds(filters.GetRefuseSeconds())
}

func (e *Engine) addFilter(f *framework, role string, refused *bag, lasting time.Duration) {
	if lasting == 0 || refused.empty() {
		return
	}
	added := &filter{refused: refused}
	added.expiry = e.after(lasting, func() {
		f.filters[role] = slices.DeleteFunc(f.filters[role], func(other *filter) bool { return other == added })
		e.allocateSoon()
	})
	f.filters[role] = append(f.filters[role], added)
}

func (f *framework) clearFilters(role string) {
	for _, filter := range f.filters[role] {
		filter.expiry.Stop()
	}
	delete(f.filters, role)
}

// recount works out afresh what is free of a provider whose total was replaced.
// A nil provider has gone.
func (e *Engine) recount(id string, p *provider) {
	e.rescindIf(func(o *offer) bool {
		return slices.ContainsFunc(o.resources, func(r *mesos.Resource) bool { return r.ProviderId != nil })
	})
	foreign := func(r *mesos.Resource) bool { return providerOf(r) != id }
	e.free = *bagOf(slices.DeleteFunc(e.free.list(), func(r *mesos.Resource) bool { return !foreign(r) }))
	var total []*mesos.Resource
	if p != nil {
		total = p.total.list()
	}
	spare, byVolume := bagOf(total), map[string][]*mesos.Resource{}
	for _, r := range total {
		byVolume[r.VolumeID()] = append(byVolume[r.VolumeID()], r)
	}
	// claim matches a volume by its ID, so that one in use is not offered under a new description.
	claim := func(wanted []*mesos.Resource) (claimed []*mesos.Resource) {
		for _, r := range wanted {
			matches := []*mesos.Resource{r}
			if r.VolumeID() != "" {
				matches = byVolume[r.VolumeID()]
			}
			if !foreign(r) && spare.subtract(matches...) == nil {
				claimed = append(claimed, matches...)
			}
		}
		return claimed
	}
	for _, t := range e.tasks {
		if !t.state.Terminal() {
			t.held = append(
				slices.DeleteFunc(t.held, func(r *mesos.Resource) bool { return !foreign(r) }),
				claim(t.info.GetResources())...)
		}
	}
	if p != nil {
		for _, op := range p.operations {
			if op.held = nil; op.pendingDisk() {
				op.held = claim(op.info.Consumed())
			}
		}
	}
	e.release(spare.list())
}
