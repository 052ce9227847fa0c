package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// Services describes every service, in the order of their names.
func (c *Core) Services() []schedulerapi.Service {
	c.planAll()
	byName := map[string]schedulerapi.Service{}
	free := map[string]stock{}
	for agent, host := range c.hosts {
		left := newStock(c.Owner, host.Total)
		left.remove(host.Allocated)
		free[agent] = left
	}
	for name, s := range c.services {
		described := schedulerapi.Service{
			Name: name, Spec: new(s.Spec), Created: s.Created, Removing: s.Removing, Members: []schedulerapi.Member{},
			Revision: s.revision, Restored: s.Restored, RemovalDeletes: c.removalDeletes(s),
		}
		for _, m := range s.inOrder() {
			described.Members = append(described.Members, c.describeMember(m, free))
		}
		byName[name] = described
	}
	for _, stray := range c.strays() {
		name, _, _ := spec.SplitMember(stray.GetName())
		t := &task{taskRecord: c.recordOf(stray), state: stray.GetState(), confirmed: true}
		member := c.describeTask(stray.GetName(), t)
		for _, disk := range volumesOf(stray) {
			member.Volumes = append(member.Volumes, framework.NameOf(disk))
		}
		member.Reason = "its spec is lost: apply it again, or remove the service"
		byName[name] = schedulerapi.Service{Name: name, Members: append(byName[name].Members, member)}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b schedulerapi.Service) int {
		return cmp.Compare(a.Name, b.Name)
	})
}

func (c *Core) describeTask(name string, t *task) schedulerapi.Member {
	described := schedulerapi.Member{
		Name:         name,
		Host:         t.Host,
		TaskID:       t.ID,
		Started:      t.Started,
		Ports:        t.Ports,
		Version:      t.Version,
		FailingCheck: t.failingCheck(),
	}
	switch host := c.hosts[t.Agent]; {
	case t.outOfReach() || host != nil && !host.Connected:
		described.Status = schedulerapi.Unreachable
		described.Reason = "it may still be running on " + t.Host + ", and waits for that host or its pool" + ifLost(name)
		if slices.ContainsFunc(c.Hosts, func(h *cluster.Host) bool { return h.Connected && h != host && h.Is(t.Host) }) {
			described.Reason = t.Host + " has a new agent ID, and the task may still be running there"
			if claims := c.claimsOf[name]; len(claims) > 0 {
				described.Reason += "; " + cmp.Or(c.whereabouts(claims[0]), "its volumes are being looked for")
			} else {
				described.Reason += "; once it has ended: stowage replace " + name + " --force"
			}
		}
	case t.Stopping:
		described.Status = schedulerapi.Stopping
	case !t.confirmed:
		described.Status, described.Reason = schedulerapi.Waiting, "the master has yet to say whether it runs"
	case !t.running():
		described.Status = schedulerapi.Starting
	case t.Unprovided:
		described.Status, described.Reason = schedulerapi.Starting, t.whyUnprovided()
	case t.healthy != nil && !*t.healthy:
		described.Status, described.Reason = schedulerapi.Unhealthy, "it fails its health check"
	case t.failsReadiness() && !t.lapsedAt.IsZero():
		described.Status, described.Reason = schedulerapi.Unready, "it fails its readiness check"
	default:
		described.Status = schedulerapi.Running
	}
	return described
}

func (c *Core) describeMember(m *member, free map[string]stock) schedulerapi.Member {
	described := schedulerapi.Member{Name: m.name, Status: schedulerapi.Waiting}
	if m.Task != nil {
		described = c.describeTask(m.name, m.Task)
	} else if home := c.home(m); home != nil {
		described.Host = home.Host
	}
	described.Volumes, described.Restarts, described.LastExit = m.volumeNames(), m.Restarts, m.LastExit
	described.Updating = m.wanted() && (m.outdated() || m.OnTrial)
	if m.service.shape.KeepsPort {
		// The other port of an NFS server is no client's business.
		if described.Ports = described.Ports[:min(1, len(described.Ports))]; m.Task == nil && c.demandOf(m).ports[0] != 0 {
			described.Ports = c.demandOf(m).ports[:1]
		}
	}
	described.Settled = described.Status == schedulerapi.Running && c.settled(m)
	switch {
	case m.service.Restored && !m.service.Removing && described.Reason == "" && m.Task != nil:
		described.Reason = restoredNote
	case m.Task == nil && m.wanted() && m.Stopped:
		described.Status, described.Settled = schedulerapi.Stopped, !m.blocksUpdate()
		described.Reason = "stowage start " + m.name + " brings it back"
	case described.Settled || described.Reason != "":
	case m.Task == nil && m.wanted():
		described.Reason = c.whyWaiting(m, free)
	case m.Task == nil:
		described.Status, described.Reason = schedulerapi.Stopping, c.volumeWork(m)
	case described.Status == schedulerapi.Running && described.FailingCheck != nil:
		described.Status, described.Reason = schedulerapi.Starting, fmt.Sprintf("it has yet to pass its %s check", described.FailingCheck.Kind)
	case described.Status == schedulerapi.Running:
		described.Reason = cmp.Or(whyUnsettled(m), c.volumeWork(m))
	}
	if reason, failed := c.growthOwed(m); reason != "" && described.Settled && !m.Stopped {
		if described.Settled, described.Reason = false, reason; failed {
			described.Trouble = schedulerapi.CannotGrow
		}
	}
	if m.setback != "" && !described.Settled && m.wanted() {
		described.Reason = strings.TrimPrefix(described.Reason+"; last time, "+m.setback, "; ")
	}
	if trouble, details := m.trouble(c.Now()); trouble != "" {
		described.Trouble, described.Reason = trouble, strings.TrimSuffix(details+"; "+described.Reason, "; ")
	}
	if m.Move != nil {
		m.describeMove(&described)
	}
	return described
}

func whyUnsettled(m *member) string {
	switch {
	case !m.wanted() || m.Stopped:
		return "it stops after the members above it"
	case m.drifted():
		return "it restarts in its turn, once the other members are ready"
	case m.owesRules():
		return strings.TrimSuffix("its new client rules are not in force yet: "+m.Task.pushProblem, ": ")
	case m.owesPeers():
		return m.Task.whyOldPeers()
	case m.unproven():
		return fmt.Sprintf("it has yet to stay ready for %s", m.trialLength().Round(100*time.Millisecond))
	}
	return ""
}

func (c *Core) whyWaiting(m *member, free map[string]stock) string {
	now := c.Now()
	switch {
	case !c.connected || !c.surveyed:
		return "the scheduler is out of touch with the master"
	case m.service.paused():
		return "its spec comes from a backup or an old store and may be out of date, so it does not start until you apply the spec again"
	case !m.inTurn():
		return "it starts once " + m.service.frontier.name + " is ready"
	case !m.restart.due(now):
		return fmt.Sprintf("it starts again in %s", (m.restart.notBefore.Sub(now) + time.Second - 1).Truncate(time.Second))
	}
	if reason := cmp.Or(c.obstacle(m), c.volumeWork(m)); reason != "" {
		return reason
	}
	if peer := c.awaitedPeer(m); peer != nil && c.agentOf(m) != "" {
		return "it starts once " + peer.name + " has a host and its volumes, so that each member knows where the others are"
	}
	if home := c.home(m); home != nil {
		if _, _, short := free[home.Agent].take(c.demandOf(m), c.portsToAvoid()); short != nil {
			return fmt.Sprintf("%s, the host of its volumes, does not have %s%s",
				home.Host, short, c.remedy(m, short, c.hosts[home.Agent]))
		}
		return "it needs an offer from " + home.Host + ", on which its volumes are not in use"
	}
	return c.whyUnplaced(m, free)
}

func (c *Core) whyUnplaced(m *member, free map[string]stock) string {
	var nearest *shortage
	var nearestHost *cluster.Host
	full := false
	for _, host := range c.Hosts {
		if !host.Connected || host.Drained || !c.admits(m.service.shape.Placement, host) {
			continue
		}
		if !m.hasRoom(host.ID.GetValue()) {
			full = true
			continue
		}
		_, _, short := free[host.ID.GetValue()].take(c.demandOf(m), c.portsToAvoid())
		if short == nil {
			return "it needs an offer from " + host.Name
		}
		if nearest == nil || short.kind > nearest.kind {
			nearest, nearestHost = short, host
		}
	}
	if nearest == nil && full {
		return "each host that may take it has as many members as count_per_host allows"
	}
	if nearest == nil {
		return "no available host matches the placement " + m.service.shape.Placement.String()
	}
	if full {
		return fmt.Sprintf("no host that count_per_host leaves it has %s%s", nearest, c.remedy(m, nearest, nearestHost))
	}
	return fmt.Sprintf("no host has %s%s", nearest, c.remedy(m, nearest, nearestHost))
}

func (c *Core) remedy(m *member, short *shortage, host *cluster.Host) string {
	if short.kind == noPool && len(c.profiles) > 0 && !slices.Contains(c.profiles, short.profile) {
		return "; the profiles on offer are " + strings.Join(c.profiles, ", ")
	}
	if short.kind == noPool {
		return c.roomSetAside(m, short.profile)
	}
	if short.kind != noPort || short.port == 0 || host == nil {
		return ""
	}
	if total := newStock(c.Owner, host.Total); total.takePort(uint64(short.port)) != nil {
		return ": another task holds it"
	}
	return fmt.Sprintf(
		": it is not among the agent's ports, so choose one that is (31000 to 32000 by default), or start the agent with --resources='ports:[%d-%[1]d,31000-32000]'",
		short.port)
}

// roomSetAside names what could be purged to make room for a member. The scheduler never purges.
func (c *Core) roomSetAside(m *member, profile string) string {
	home, bytes := c.home(m), int64(0)
	for _, disks := range c.aside {
		for _, disk := range disks {
			usable := home == nil && c.admits(m.service.shape.Placement, disk.Host) ||
				home != nil && home.Agent == disk.Host.ID.GetValue()
			if usable && disk.Host.Connected && disk.Source().GetProfile() == profile {
				bytes += disk.Bytes()
			}
		}
	}
	if bytes == 0 {
		return ""
	}
	return fmt.Sprintf(
		"; the trash holds %s of it: see stowage volume ls --trash, and free it with stowage volume rm --purge",
		spaced(bytes))
}

// volumeWork says what is being done to a member's volumes, if anything.
func (c *Core) volumeWork(m *member) string {
	for _, claim := range c.claimsOf[m.name] {
		verb := "making"
		switch {
		case claim.resting():
			continue
		case c.whereabouts(claim) != "":
			return c.whereabouts(claim)
		case claim.Doomed || claim.Step == mesos.Offer_Operation_UNRESERVE:
			verb = "deleting"
		}
		return strings.TrimSuffix(
			fmt.Sprintf("%s the volume %s on %s: %s", verb, claim.name, claim.Host, claim.problem), ": ")
	}
	return ""
}
