package core

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/internal/spec/placement"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// What is handed back is not offered again for this long, unless a change here calls for a REVIVE.
const refuseFor = 5 * time.Second

// deal is the use that is being made of one agent's offers.
type deal struct {
	offers []*mesos.OfferID
	host   *cluster.Host
	// address is the agent's as the master knows it, which needs no DNS.
	agent, address string
	resources      []*mesos.Resource
	stock          stock
	// disks holds the offered disk of each claim.
	disks      map[string]*mesos.Resource
	operations []*mesos.Offer_Operation
	tasks      []*mesos.TaskInfo
}

// offered answers every offer at once, since the command line's frameworks wait for the same resources.
func (c *Core) offered(offers []*mesos.Offer) {
	c.planAll()
	var deals, usable []*deal
	byAgent := map[string]*deal{}
	for _, offer := range offers {
		agent := offer.GetAgentId().GetValue()
		d := byAgent[agent]
		if d == nil {
			d = &deal{
				agent:   agent,
				host:    c.hosts[agent],
				address: cmp.Or(offer.GetUrl().GetAddress().GetIp(), offer.GetHostname()),
			}
			byAgent[agent], deals = d, append(deals, d)
		}
		d.offers, d.resources = append(d.offers, offer.GetId()), append(d.resources, offer.GetResources()...)
	}
	for _, d := range deals {
		if !c.surveyed || !c.inTouch(d.agent) {
			c.WantSurvey()
			continue
		}
		d.stock = newStock(c.Owner, slices.DeleteFunc(slices.Clone(d.resources), c.quiet))
		c.stepVolumes(d)
		c.serveResidents(d)
		usable = append(usable, d)
	}
	for _, s := range c.active.values {
		c.place(s, usable)
	}
	c.answer(deals)
}

func (c *Core) stepVolumes(d *deal) {
	d.disks = map[string]*mesos.Resource{}
	var claims []*claim
	for _, r := range d.resources {
		if id := r.GetProviderId(); id != nil && c.providers[id.GetValue()] == nil {
			c.WantSurvey()
		}
		if !c.Owner.Owns(r) || naming.Held(r) {
			continue
		}
		name := framework.NameOf(r)
		claim, earlier := c.claims[name], d.disks[name]
		switch {
		case claim == nil:
			d.disks[name] = r
		case !claim.covers(r):
		case earlier == nil:
			d.disks[name], claims = r, append(claims, claim)
		case framework.StageOf(r) > framework.StageOf(earlier):
			d.disks[name] = r
		}
	}
	for _, claim := range claims {
		if step := c.nextStep(claim, d.disks[claim.name]); step != nil {
			d.operations = append(d.operations, c.begin(claim, step))
		}
	}
}

// serveResidents starts the members whose volumes are here. Those that cannot start yet
// then set their share aside, or newcomers would take the only host that they can use.
func (c *Core) serveResidents(d *deal) {
	if c.waitingOn[d.agent] == nil {
		return
	}
	now := c.Now()
	var later []*member
	for _, m := range slices.Clone(c.waitingOn[d.agent].values) {
		if !m.mayStart(now) || !c.start(m, d) {
			later = append(later, m)
		}
	}
	if !slices.ContainsFunc(c.active.values, func(s *service) bool { return len(s.unplaced.values) > 0 }) {
		return
	}
	for _, m := range later {
		_, d.stock, _ = d.stock.take(c.demandOf(m), c.portsToAvoid())
	}
}

// place finds hosts for members that are tied to none, preferring the host with the fewest of their set.
func (c *Core) place(s *service, deals []*deal) {
	now := c.Now()
	if !c.asked.Closed && len(s.unplaced.values) > 0 && !s.hasVolumes() {
		c.WantSurvey()
		return
	}
	if len(s.Earlier) > 0 {
		c.placeOutdated(s, deals)
	}
	deals = slices.DeleteFunc(slices.Clone(deals), func(d *deal) bool { return !c.admits(s.shape.Placement, d.host) })
	for i := 0; i < len(s.unplaced.values) && len(deals) > 0; {
		m := s.unplaced.values[i]
		if !m.inTurn() {
			return
		}
		if !m.mayStart(now) || m.Keeps != "" || c.obstacle(m) != "" ||
			slices.ContainsFunc(deals, func(d *deal) bool { return c.surprise(m, d) }) {
			i++
			continue
		}
		best := slices.MinFunc(deals, func(a, b *deal) int { return cmp.Compare(s.onAgent[a.agent], s.onAgent[b.agent]) })
		if !m.hasRoom(best.agent) || !c.start(m, best) && m.seat.agent == "" {
			// Where one member does not fit, the next is tried only once this one has been placed.
			deals = slices.DeleteFunc(deals, func(d *deal) bool { return d == best })
		} else if m.Task == nil {
			_, best.stock, _ = best.stock.take(c.demandOf(m), c.portsToAvoid())
		}
	}
}

// placeOutdated is place for the members that keep an earlier revision, and with it that revision's placement.
func (c *Core) placeOutdated(s *service, deals []*deal) {
	for _, m := range slices.Clone(s.unplaced.values) {
		if m.Keeps == "" || !m.mayStart(c.Now()) {
			continue
		}
		earlier, _ := m.nextSpec()
		for _, d := range deals {
			if c.admits(earlier.Shape().Placement, d.host) && m.hasRoom(d.agent) && c.start(m, d) {
				break
			}
		}
	}
}

func (c *Core) admits(rule placement.Rule, host *cluster.Host) bool {
	labels := c.Labels[host.ID.GetValue()]
	return !c.Closed[host.ID.GetValue()] && (rule.Matches(host.Info.GetHostname(), labels) || rule.Matches(host.Name, labels))
}

// surprise reports whether the offer has a disk with one of the member's names that no survey has shown.
func (c *Core) surprise(m *member, d *deal) bool {
	for _, volume := range m.volumes {
		disk := d.disks[volume.Name]
		surveyed := func(other cluster.Disk) bool { return cluster.KeyOf(other.Resource) == cluster.KeyOf(disk) }
		if disk != nil && c.claims[volume.Name] == nil && !slices.ContainsFunc(c.copies[volume.Name], surveyed) {
			c.WantSurvey()
			return true
		}
	}
	return false
}

// start takes a member's next step on a host: it reserves the volumes that it lacks or, if all are on offer, launches it.
// It reports whether it did either. A reservation leaves the CPUs, memory and ports in stock.
func (c *Core) start(m *member, d *deal) bool {
	needed, lacking := m.nextVolumes(), false
	for _, volume := range needed {
		switch claim := c.claims[volume.Name]; {
		case claim == nil:
			lacking = true
		case !claim.resting() || claim.Unsure || claim.Agent != d.agent:
			return false
		}
	}
	if lacking {
		return c.reserve(m, d)
	}
	if c.rival(m) != "" {
		return false
	}
	var volumes []*mesos.Resource
	for _, volume := range needed {
		if !d.disks[volume.Name].IsPersistent() {
			return false
		}
		volumes = append(volumes, framework.MountedAt(d.disks[volume.Name], volume.Path))
	}
	taken, rest, short := d.stock.take(c.demandOf(m), c.portsToAvoid())
	waits := false
	for _, volume := range needed {
		waits = c.resizing(volume, d) || waits
	}
	if short != nil || waits || c.heldForPeers(m, d) {
		return false
	}
	d.stock = rest
	for _, volume := range needed {
		if volume.AutoGrow != nil || wantedBytes(volume) > d.disks[volume.Name].Bytes() {
			c.measure(m)
		}
		if claim := c.claims[volume.Name]; claim.Basis != ownRecord || claim.VolumeID == "" {
			claim.Basis = ownRecord
			claim.place(d.agent, d.host.Name, d.disks[volume.Name])
			c.saveClaim(claim)
		}
	}
	c.launch(m, d, append(mergePorts(taken.resources), volumes...), taken.ports)
	return true
}

func (c *Core) reserve(m *member, d *deal) bool {
	if c.obstacle(m) != "" || c.surprise(m, d) {
		return false
	}
	needs := c.demandOf(m)
	if _, _, short := d.stock.take(needs, c.portsToAvoid()); short != nil {
		return false
	}
	taken, rest, _ := d.stock.take(demand{volumes: needs.volumes}, nil)
	unseen := func(pool *mesos.Resource) bool { return c.providers[pool.GetProviderId().GetValue()] == nil }
	if c.Now().Sub(c.arrivedAt) > surveyLasts || !c.asked.Absences || slices.ContainsFunc(taken.pools, unseen) {
		c.WantSurvey()
		return false
	}
	d.stock = rest
	for i, volume := range needs.volumes {
		step, record := c.Owner.Name(taken.pools[i], volume.Name, c.Now()), claimRecord{
			Member: m.name,
			Kind:   m.service.shape.Kind,
		}
		record.place(d.agent, d.host.Name, step.Converted()[0])
		d.operations = append(d.operations, c.begin(c.addClaim(volume.Name, record), step))
	}
	c.index(m)
	return true
}

func (c *Core) launch(m *member, d *deal, resources []*mesos.Resource, ports []uint16) {
	s, id := m.service, m.name+"."+c.NewID()
	next, hash := m.nextSpec()
	peers := c.peersAtLaunch(m, d, ports)
	info := next.Task(spec.Launch{
		Ordinal: m.ordinal, TaskID: id, AgentID: d.agent, Hash: hash, Resources: resources, PortNumbers: ports,
		Peers: peers, Address: d.address, Role: c.Owner.Role, Binary: c.Binary, Key: c.Key, Generation: s.Generation,
	})
	info.Labels.Labels = append(info.Labels.Labels,
		&mesos.Label{Key: new(TermLabel), Value: new(strconv.FormatInt(c.Term, 10))})
	t := &task{state: mesos.TaskState_TASK_STAGING, confirmed: true, taskRecord: taskRecord{
		ID:         id,
		Agent:      d.agent,
		Host:       d.host.Name,
		Address:    d.address,
		Hash:       hash,
		Version:    info.GetDiscovery().GetVersion(),
		Ports:      ports,
		Checked:    info.HealthCheck != nil,
		Gated:      info.Check != nil,
		Generation: s.Generation,
		Peers:      peersWritten(info, peers),
		Unprovided: next.NeedsProvisions(),
	}}
	t.poll.postpone(c.Now(), pollDelays)
	c.attach(m, t)
	c.index(m)
	d.tasks = append(d.tasks, info)
}

// mergePorts joins the ports of one reservation into one resource.
func mergePorts(resources []*mesos.Resource) []*mesos.Resource {
	var merged []*mesos.Resource
	for _, r := range resources {
		if i := slices.IndexFunc(merged, func(earlier *mesos.Resource) bool {
			return r.Ranges != nil && earlier.Kind() == r.Kind()
		}); i >= 0 {
			merged[i].Ranges.Range = append(merged[i].Ranges.Range, r.Ranges.Range...)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

func (c *Core) demandOf(m *member) demand {
	next, _ := m.nextSpec()
	shape := next.Shape()
	d := demand{cpus: mesos.QuantityOf(shape.CPUs), mem: wholeMB(shape.Mem), luck: uint64(c.Now().UnixMicro()) % 127}
	for _, port := range shape.Ports {
		d.ports = append(d.ports, port.For(m.ordinal))
	}
	if shape.KeepsPort {
		d.ports[0] = cmp.Or(d.ports[0], m.Port)
	}
	for _, volume := range m.nextVolumes() {
		if c.claims[volume.Name] == nil {
			volume.Profile = c.profileOf(volume)
			d.volumes = append(d.volumes, volume)
		}
	}
	return d
}

// portsToAvoid are those that some service needs by number.
func (c *Core) portsToAvoid() map[uint16]bool {
	if c.claimedPorts == nil {
		c.claimedPorts = map[uint16]bool{}
		for _, s := range c.services {
			for _, port := range s.shape.Ports {
				c.claimedPorts[port.Number] = true
				for ordinal := 0; port.Base != 0 && ordinal < s.shape.Replicas; ordinal++ {
					c.claimedPorts[port.For(ordinal)] = true
				}
			}
			if m := s.members[0]; m != nil {
				c.claimedPorts[m.Port] = true
			}
		}
	}
	return c.claimedPorts
}

func (c *Core) answer(deals []*deal) {
	filters := &mesos.Filters{RefuseSeconds: new(refuseFor.Seconds())}
	var unused []*mesos.OfferID
	for _, d := range deals {
		if len(d.tasks) > 0 {
			launch := &mesos.Offer_Operation_Launch{TaskInfos: d.tasks}
			d.operations = append(d.operations,
				&mesos.Offer_Operation{Type: mesos.Offer_Operation_LAUNCH.Enum(), Launch: launch})
		}
		if len(d.operations) == 0 {
			unused = append(unused, d.offers...)
			continue
		}
		c.send(
			&schedulerpb.Call{
				Type:   schedulerpb.Call_ACCEPT.Enum(),
				Accept: &schedulerpb.Call_Accept{OfferIds: d.offers, Operations: d.operations, Filters: filters},
			},
		)
	}
	if len(unused) > 0 {
		c.send(
			&schedulerpb.Call{
				Type:    schedulerpb.Call_DECLINE.Enum(),
				Decline: &schedulerpb.Call_Decline{OfferIds: unused, Filters: filters},
			},
		)
	}
}
