package core

import (
	"slices"
	"time"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/scheduler/nfs"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/internal/spec/nfsspec"
	"github.com/stowage/stowage/mesos"
)

// A server that cannot be given its new rules for this long is restarted with them.
const pushPatience = 20 * time.Second

func (c *Core) planAll() {
	for _, s := range slices.Clone(c.active.values) {
		if s.dirty {
			c.plan(s)
		}
	}
}

// plan decides which of a service's members stop, and which may start.
func (c *Core) plan(s *service) {
	now := c.Now()
	s.frontier, s.hungry = nil, false
	c.refreshPeers(s)
	var lastSurplus *member
	for _, m := range slices.Clone(s.unsettled.values) {
		c.endTrial(m, now)
		c.expireSeat(m, now)
		m.watchDowntime(now)
		switch {
		case c.settled(m):
			c.index(m)
		case m.wanted():
			if s.frontier == nil && !s.shape.Parallel && !m.Stopped && !m.ready(now) {
				s.frontier = m
			}
		case m.Task == nil:
			c.retire(m)
		case !s.mayStop():
		case s.shape.Parallel:
			c.stop(m, "it is no longer wanted")
		default:
			lastSurplus = m
		}
	}
	if lastSurplus != nil {
		c.stop(lastSurplus, "it is no longer wanted")
	}
	c.halt(s)
	c.roll(s, now)
	c.noteCompletion(s, now)
	for _, m := range s.unsettled.values {
		c.tend(m, now)
	}
	if s.Removing && len(s.members) == 0 {
		delete(c.services, s.shape.Name)
		c.save(serviceBucket, s.shape.Name, nil)
		c.save(historyBucket, s.shape.Name, nil)
		c.claimedPorts = nil
		c.report("removed the %s", s.Spec)
	}
	s.dirty = false
	c.active.keep(s.shape.Name, s, len(s.unsettled.values) > 0)
}

// tend does for one member whatever has become due.
func (c *Core) tend(m *member, now time.Time) {
	hungry := m.mayStart(now)
	for _, claim := range c.claimsOf[m.name] {
		hungry = hungry || claim.needsOffer()
		if due := claim.Operation == "" && claim.retry.due(now); due != claim.wasDue {
			claim.wasDue, c.revive = due, c.revive || due
		}
	}
	c.revive = c.revive || hungry && !m.hungry
	m.hungry, m.service.hungry = hungry, m.service.hungry || hungry

	t := m.Task
	if t == nil || !c.connected {
		return
	}
	if (t.Stopping || !t.running()) && t.poll.due(now) {
		t.poll.postpone(now, pollDelays)
		c.pollTask(t)
		if t.Stopping {
			c.kill(t.ID, t.Agent)
		}
	}
	c.deliver(m, now)
	c.sendPeers(m, now)
	if m.owesRules() && !m.service.Restored && !m.drifted() && t.state == mesos.TaskState_TASK_RUNNING && !t.Stopping &&
		!t.pushing &&
		t.push.due(now) {
		t.pushing = true
		update := nfs.Update{
			Format:     nfsspec.Format,
			Task:       t.ID,
			Generation: m.service.Generation,
			Exports:    m.service.Spec.NFS.Settings().Exports,
		}
		c.out.Pushes = append(c.out.Pushes, Push{Address: spec.ControlAddress(t.Address, t.Ports), Update: update})
	}
}

// Pushed takes the result of a Push.
func (c *Core) Pushed(update nfs.Update, err error) {
	m := c.byTask[update.Task]
	if m == nil {
		return
	}
	t, now := m.Task, c.Now()
	t.pushing = false
	if err == nil {
		t.Generation, t.push, t.pushProblem = update.Generation, retry{}, ""
		c.saveMember(m)
		c.tell(m, "%s applies its new client rules", m.name)
	} else {
		if t.push.attempts == 0 {
			t.failingSince = now
		}
		t.push.postpone(now, pushDelays)
		if t.pushProblem = err.Error(); now.Sub(t.failingSince) >= pushPatience {
			c.stop(m, "it cannot be given its new client rules: "+t.pushProblem)
		}
	}
	c.refile(m)
}

func (c *Core) stop(m *member, why string) {
	if m.Task.Stopping {
		return
	}
	m.Task.Stopping, m.Task.poll = true, retry{}
	c.saveMember(m)
	c.refile(m)
	c.measure(m)
	c.tell(m, "stopping %s, because %s", m.name, why)
}

// retire forgets a member that has stopped and is not wanted, once its volumes are as the spec says.
func (c *Core) retire(m *member) {
	s := m.service
	if !s.Restored && (s.Removing && s.shape.DeleteWhenRemoved || !s.Removing && s.shape.DeleteWhenScaled) {
		for _, claim := range c.deletable(m.name, m.volumes) {
			claim.Doomed = true
			c.saveClaim(claim)
			c.hurry()
			c.tellOfVolume(claim, "moving the volume %s to the trash, as the spec of %s says", claim.name, s.shape.Name)
		}
	}
	if c.tidy(m) {
		s.unsettled.keep(m.ordinal, m, false)
		delete(s.members, m.ordinal)
		c.save(memberBucket, m.name, nil)
	}
}

// deletable returns the claims that a Delete policy covers among a member's volumes.
func (c *Core) deletable(member string, volumes []spec.Volume) (claims []*claim) {
	for _, volume := range volumes {
		claim := c.claims[volume.Name]
		if claim == nil || claim.Member != member || claim.Doomed || claim.Dormant {
			continue
		}
		if disk := c.copyOf(claim); disk == nil || framework.Labelled(disk) {
			claims = append(claims, claim)
		}
	}
	return claims
}
