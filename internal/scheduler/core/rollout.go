package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
)

// An update puts one member at a time on trial: the member restarts with the new revision, and must stay ready
// for the spec's minReadySeconds before the next one is touched. A member whose turn has not come keeps its
// revision, even through a restart, so that a bad revision cannot spread.

const (
	// crashLoopAfter is the number of failures in a row that make a crash loop.
	crashLoopAfter = 3
	// An update is stuck once a member has held it up for this long, or for its health check's grace period.
	stuckAfter = 30 * time.Second
)

func (m *member) crashLooping() bool { return m.Failures >= crashLoopAfter }

// outdated reports whether the member has yet to be updated.
func (m *member) outdated() bool { return m.drifted() || m.Keeps != "" }

// down reports whether the member is known not to serve.
func (m *member) down(now time.Time) bool {
	return m.Task == nil || m.Task.confirmed && !m.Task.outOfReach() && !m.up() && !m.lapsing(now)
}

// unproven reports whether the member must stay ready for trialLength before it counts as steady.
func (m *member) unproven() bool { return (m.OnTrial || m.crashLooping()) && !m.drifted() }

// trialLength makes a member outlast its last failed task, so that a slow crash loop does not pass for a recovery.
func (m *member) trialLength() time.Duration { return m.service.shape.MinReady + m.Lasted }

func (t *task) readyFor(now time.Time) time.Duration {
	if t.readySince.IsZero() {
		return 0
	}
	return now.Sub(t.readySince)
}

// nextSpec is the spec with which the member starts next, and the hash of that task.
func (m *member) nextSpec() (next spec.Service, hash string) {
	if earlier, found := m.earlierSpec(m.Keeps); found {
		return earlier, m.Keeps
	}
	return m.service.Spec, m.hash
}

// nextVolumes are the volumes of nextSpec.
func (m *member) nextVolumes() []spec.Volume {
	if earlier, found := m.earlierSpec(m.Keeps); found {
		return earlier.Volumes(m.ordinal)
	}
	return m.volumes
}

func (m *member) earlierSpec(hash string) (spec.Service, bool) {
	if hash == "" {
		return spec.Service{}, false
	}
	for _, earlier := range m.service.Earlier {
		if hash == spec.Hash(m.name, earlier.Revision()) {
			return earlier, true
		}
	}
	return spec.Service{}, false
}

// specsInUse lists the specs, other than next, that some member runs or would restart with.
func (s *service) specsInUse(next spec.Service) []spec.Service {
	members, nextRevision := s.inOrder(), next.Revision()
	return slices.DeleteFunc(append(slices.Clone(s.Earlier), s.Spec), func(candidate spec.Service) bool {
		revision := candidate.Revision()
		return revision == nextRevision || !slices.ContainsFunc(members, func(m *member) bool {
			hash := spec.Hash(m.name, revision)
			return m.Keeps == hash || m.Task != nil && m.Task.Hash == hash
		})
	})
}

// beginUpdate gives a new revision at once to the members that are broken. They lose nothing by going out of turn,
// and they may need each other to become ready.
func (c *Core) beginUpdate(s *service) {
	for _, m := range s.inOrder() {
		switch {
		case !m.wanted():
		case m.down(c.Now()), m.Task.running() && (m.crashLooping() || m.OnTrial && m.Failures > 0):
			c.update(m, "its spec has changed")
		}
	}
}

// roll moves an update forward.
func (c *Core) roll(s *service, now time.Time) {
	var outdated []*member
	calm, trying := len(s.stopped.values) == 0, false
	for _, m := range s.unsettled.values {
		if !m.wanted() {
			continue
		}
		calm, trying = calm && m.steady(now), trying || m.OnTrial && !m.Stopped
		if m.outdated() {
			outdated = append(outdated, m)
		}
	}
	if s.updating = trying || len(outdated) > 0; !s.updating && len(s.Earlier) > 0 {
		s.Earlier = nil
		c.saveService(s)
	}
	if !s.mayStop() {
		return
	}
	var next *member
	for _, m := range outdated {
		// During another member's trial, only one that its old revision has failed goes out of turn.
		hopeless := m.crashLooping() || m.Task != nil && m.Task.running() && m.overdue(now)
		if m.down(now) && (!trying || m.OnTrial || hopeless) {
			c.update(m, "its spec has changed")
		}
		// The highest goes first, unless a member is still on trial with a revision that has been replaced.
		if next == nil || m.OnTrial || !next.OnTrial {
			next = m
		}
	}
	if next != nil && calm && c.connected {
		c.update(next, "it is next to be updated")
	}
}

// update puts a member on trial with the current revision.
func (c *Core) update(m *member, why string) {
	if !m.OnTrial || m.Keeps != "" || m.Failures > 0 {
		m.OnTrial, m.Keeps, m.Failures, m.Lasted = true, "", 0, 0
		m.restart, m.downSince = retry{}, time.Time{}
		c.saveMember(m)
		c.refile(m)
	}
	if m.drifted() {
		c.stop(m, why)
	}
}

// endTrial clears the record of a member that has stayed ready for long enough.
func (c *Core) endTrial(m *member, now time.Time) {
	if m.unproven() && m.steady(now) {
		m.OnTrial, m.Failures, m.Lasted = false, 0, 0
		c.saveMember(m)
	}
}

// noteFailure counts the end of a task that nobody asked to stop.
func (m *member) noteFailure(now time.Time) {
	if m.Lasted = m.Task.readyFor(now); m.Lasted >= forgiveAfter && !m.OnTrial {
		m.Failures, m.Lasted = 0, 0
	}
	m.Failures++
	// A member that fails after its trial casts doubt on the revision, so the rest of the update waits for it.
	m.OnTrial = m.OnTrial || m.service.updating && m.Task.Hash == m.hash
}

// watchDowntime keeps downSince, which leaves out the time to stop and the wait for another member's trial.
func (m *member) watchDowntime(now time.Time) {
	stopping := m.Task != nil && m.Task.Stopping && !m.Task.outOfReach()
	if !m.service.updating || m.up() || stopping || m.Stopped || !m.inTurn() {
		m.downSince = time.Time{}
	} else if m.downSince.IsZero() {
		m.downSince = now
	}
}

func (s *service) patience() time.Duration { return max(stuckAfter, s.shape.StartGrace) }

func (m *member) overdue(now time.Time) bool {
	return !m.downSince.IsZero() && now.Sub(m.downSince) >= m.service.patience()
}

// trouble says how a member is stuck, if it is.
func (m *member) trouble(now time.Time) (kind schedulerapi.Trouble, details string) {
	switch {
	case !m.wanted():
	case m.blocksUpdate():
		return schedulerapi.StuckUpdate, "the update of the others waits for it"
	case m.crashLooping():
		return schedulerapi.CrashLoop, fmt.Sprintf("it has failed %d times in a row", m.Failures)
	case m.OnTrial && m.Failures > 0:
		return schedulerapi.StuckUpdate, "it has failed with the new revision"
	case m.service.updating && !m.service.Restored && m.overdue(now):
		return schedulerapi.StuckUpdate, fmt.Sprintf("it has held up the update for more than %s", m.service.patience())
	}
	return "", ""
}

// whyNoReturn says why a member that serves could not start again if it were stopped now, or is "".
func (c *Core) whyNoReturn(m *member) string {
	if !m.up() {
		return ""
	}
	s := m.service
	for _, other := range s.unsettled.values {
		if other.ordinal < m.ordinal && !s.shape.Parallel && !other.Stopped && !other.ready(c.Now()) {
			return "it would wait for " + other.name + ", which is not ready"
		}
	}
	after := *m
	after.Keeps = m.hashToKeep()
	if after.Keeps == "" && m.Task.Hash != m.hash {
		return "it would get a revision that has yet to prove itself"
	}
	return c.whyNoPlace(&after)
}

// whyNoPlace says why no host could take a member's next task once its present one has ended, or is "".
func (c *Core) whyNoPlace(m *member) string {
	for _, volume := range m.nextVolumes() {
		if claim := c.claims[volume.Name]; claim != nil && c.whereabouts(claim) != "" {
			return c.whereabouts(claim)
		}
	}
	next, _ := m.nextSpec()
	tied := len(m.nextVolumes()) > 0
	var short *shortage
	for _, host := range c.Hosts {
		here := host.ID.GetValue() == m.Task.Agent
		if !host.Connected || host.Drained || tied && !here ||
			!tied && (!c.admits(next.Shape().Placement, host) || !m.hasRoom(host.ID.GetValue())) {
			continue
		}
		if here {
			return "" // its own task makes room for the next one
		}
		free := newStock(c.Owner, host.Total)
		free.remove(host.Allocated)
		if _, _, short = free.take(c.demandOf(m), c.portsToAvoid()); short == nil {
			return ""
		}
	}
	if short != nil {
		return fmt.Sprintf("no host that may take it has %s", short)
	}
	return "no available host would take it"
}

// hashToKeep is the value of Keeps once the member's task has ended.
func (m *member) hashToKeep() string {
	if _, found := m.earlierSpec(m.Task.Hash); found && !m.OnTrial && m.wanted() {
		return m.Task.Hash
	}
	return ""
}
