package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/core/naming"
)

// Replace frees a member's identity from what cannot be reached. It judges that by the last survey, which should be fresh.
func (c *Core) Replace(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	m := c.memberNamed(target.Name)
	switch {
	case m == nil:
		return schedulerapi.Outcome{}, c.unknown("member", target.Name)
	case m.service.Restored:
		return schedulerapi.Outcome{}, errRestored(m.service)
	case !target.Force:
		return schedulerapi.Outcome{}, fmt.Errorf(
			"%s may still be running, and its volumes cannot follow it to another host: make sure that its host is off, then add --force",
			m.name)
	}
	service, old := m.service.shape.Name, c.lingerer(m.name, m.volumeNames()...)
	taskInReach := m.Task != nil && c.inTouch(m.Task.Agent)
	lost := slices.DeleteFunc(slices.Clone(c.claimsOf[m.name]), func(claim *claim) bool {
		return !c.lost(claim) || claim.resting() && !slices.Contains(m.volumeNames(), claim.name)
	})
	unplaced := slices.ContainsFunc(m.volumeNames(), func(name string) bool { return c.claims[name] == nil })
	switch {
	case old != nil && c.seenAlive(old):
		return schedulerapi.Outcome{}, fmt.Errorf("%s is not replaced, because %s", m.name, c.describeLingering(m, old))
	case taskInReach && len(m.volumes) == 0 && !target.DryRun:
		if reason := c.whyNoReturn(m); reason != "" {
			return schedulerapi.Outcome{}, fmt.Errorf(
				"%s is not replaced, because it runs and could not start again: %s",
				m.name, reason)
		}
		c.restart(m)
		return outcome(service, "the host of %s can be reached, so it only restarts", m.name)
	case taskInReach,
		len(m.volumes) > 0 && m.Task == nil && old == nil && len(lost) == 0 && !unplaced && len(c.unseenBy(m)) == 0:
		return schedulerapi.Outcome{}, c.errInReach(m)
	case target.DryRun:
		return outcome(service, "%s can be replaced", m.name)
	}

	abandoned := c.abandonTask(m)
	for ; old != nil && !c.seenAlive(old); old = c.lingerer(m.name, m.volumeNames()...) {
		c.endLingering(old)
		c.abandon(old.id, old.Agent)
	}
	var places []string
	for _, claim := range lost {
		if claim.Made && c.asideAs(claim) == "" {
			c.forsake(claim)
		}
		m.Shunned, places = append(m.Shunned, claim.Provider), append(places, claim.name+" stays on "+claim.Host)
		c.dropClaim(claim)
	}
	if m.Vouched = true; len(lost) > 0 {
		m.Keeps = "" // new volumes are made by the current spec
	}
	c.saveMember(m)
	c.restart(m)
	c.hurry()
	c.tell(m, "released %s by force", m.name)
	switch {
	case len(places) > 0 && !slices.ContainsFunc(m.volumeNames(), func(name string) bool { return len(c.candidates(m, name)) == 0 }):
		return outcome(service, "%s is free to start with the volumes that have its names now; nothing was deleted", m.name)
	case len(places) > 0:
		return outcome(service, "%s is free to start elsewhere, with new, empty volumes; nothing was deleted, and %s",
			m.name, strings.Join(places, " and "))
	case abandoned:
		return outcome(service, "%s is free to start again; its old task is killed if its host returns", m.name)
	case unplaced:
		return outcome(service, "%s is free to start with new, empty volumes, whatever is out of reach", m.name)
	default:
		return outcome(service, "%s is free to start again, with the volumes that it has", m.name)
	}
}

// lost reports whether no provider in reach has a claim's volume, other than as one that was deleted or superseded.
func (c *Core) lost(claim *claim) bool {
	if _, found := c.namelessCopy(claim); found {
		return false
	}
	return !c.available(claim) ||
		claim.Made && !claim.Doomed && claim.touched < c.shown && c.copyOf(claim) == nil &&
			c.asideAs(claim) != naming.Unconfirmed
}

func (c *Core) errInReach(m *member) error {
	var host string
	advice := "to restart it, run: stowage restart " + m.name
	if m.Task != nil {
		host = m.Task.Host
	} else {
		host, advice = c.home(m).Host, cmp.Or(c.obstacle(m), advice)
	}
	return fmt.Errorf("%s is not replaced, because its data is in reach on %s; %s", m.name, host, advice)
}

// abandonTask gives up a member's task if its host is out of reach, and reports whether it did.
func (c *Core) abandonTask(m *member) bool {
	if m.Task == nil || c.inTouch(m.Task.Agent) {
		return false
	}
	c.abandon(m.Task.ID, m.Task.Agent)
	c.detach(m)
	return true
}
