package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/spec"
)

// The members of a set with peers are told where all the others are. A database may fix its membership at its first
// start, so in a parallel set no new member starts until each has a host. Volumes tie a member to its host. One that
// has none is given a seat there.

// A seat that no offer has had room for in this time is given up.
const seatLasts = time.Minute

type seat struct {
	agent string
	until time.Time
}

// agentOf is the agent on which a member runs or is to start, or "".
func (c *Core) agentOf(m *member) string {
	switch home := c.home(m); {
	case m.Task != nil:
		return m.Task.Agent
	case !m.wanted():
		return ""
	case home != nil:
		return home.Agent
	default:
		return m.seat.agent
	}
}

// addressOf goes by the member's last task while its host is out of reach.
func (c *Core) addressOf(m *member) string {
	switch agent := c.agentOf(m); {
	case agent == "":
		return ""
	case c.inTouch(agent):
		return cmp.Or(c.hosts[agent].IP(), c.hosts[agent].Info.GetHostname())
	default:
		return m.Address
	}
}

func (c *Core) peersOf(s *service) []spec.Peer {
	peers := make([]spec.Peer, 0, s.shape.Replicas)
	for _, m := range s.inOrder() {
		if !m.wanted() {
			continue
		}
		runs, _ := m.nextSpec()
		var numbers []uint16
		if m.Task != nil {
			earlier, _ := m.earlierSpec(m.Task.Hash)
			runs.StatefulSet, numbers = cmp.Or(earlier.StatefulSet, runs.StatefulSet), m.Task.Ports
		}
		peers = append(peers, runs.Peer(m.ordinal, c.addressOf(m), numbers))
	}
	return peers
}

// peersAtLaunch is peersOf with the task that is about to be launched. It is nil for a spec without peers.
func (c *Core) peersAtLaunch(m *member, d *deal, ports []uint16) []spec.Peer {
	next, _ := m.nextSpec()
	if !next.Shape().Peers {
		return nil
	}
	peers := c.peersOf(m.service)
	peers[m.ordinal] = next.Peer(m.ordinal, d.address, ports)
	// The others may have been passed over in this offer, while they waited for this one.
	c.revive = c.revive || !m.Ran
	return peers
}

// awaitedPeer is a member whose host must be certain before m starts for the first time, or nil.
func (c *Core) awaitedPeer(m *member) *member {
	s := m.service
	adopted := func(claim *claim) bool { return claim.Basis != ownRecord }
	if !s.shape.Peers || !s.shape.Parallel || m.Ran || slices.ContainsFunc(c.claimsOf[m.name], adopted) {
		return nil
	}
	// A volume that is half made may yet be given up, and made elsewhere.
	unmade := func(volume spec.Volume) bool { return c.claims[volume.Name] == nil || !c.claims[volume.Name].resting() }
	for _, other := range s.inOrder() {
		if other != m && other.wanted() && !other.Ran && (c.agentOf(other) == "" || slices.ContainsFunc(other.volumes, unmade)) {
			return other
		}
	}
	return nil
}

// heldForPeers reports whether a member that could start on a host must wait. It then keeps its place there.
func (c *Core) heldForPeers(m *member, d *deal) bool {
	if c.awaitedPeer(m) == nil {
		return false
	}
	if c.home(m) == nil {
		m.seat = seat{agent: d.agent, until: c.Now().Add(seatLasts)}
		c.index(m)
	}
	return true
}

func (c *Core) expireSeat(m *member, now time.Time) {
	if m.seat.agent != "" && now.After(m.seat.until) {
		m.seat, c.revive = seat{}, true
		c.index(m)
	}
}

// hasRoom reports whether count_per_host lets an agent take a member, which may be counted there already.
func (m *member) hasRoom(agent string) bool {
	next, _ := m.nextSpec()
	limit, others := next.Shape().PerHost, m.service.onAgent[agent]
	if m.countedOn == agent {
		others--
	}
	return limit == 0 || others < limit
}

// crowded names a host that keeps more members than a spec allows, because their volumes are there, or is "".
func (c *Core) crowded(s *service, next spec.Service) string {
	limit, members := next.Shape().PerHost, map[string]int{}
	for _, m := range s.inOrder() {
		if home := c.home(m); home != nil && limit > 0 && m.ordinal < next.Shape().Replicas {
			if members[home.Agent]++; members[home.Agent] > limit {
				return home.Host
			}
		}
	}
	return ""
}
