package core

import (
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// A task without a check is trusted once it has run this long. Until then
// a command that fails at once looks just like one that works.
const settleTime = 2 * time.Second

type service struct {
	serviceRecord
	shape    spec.Shape
	revision string
	members  map[int]*member
	history  []revisionRecord

	// unsettled holds the members that need anything, and unplaced those of them that may go to any host.
	unsettled, unplaced sorted[int, *member]
	// stopped holds the wanted members that a user has stopped.
	stopped sorted[int, *member]
	// onAgent counts members, to spread them.
	onAgent map[string]int
	// frontier is the lowest member that is not ready, in an ordered set.
	frontier      *member
	dirty, hungry bool
	// peers is the list that the tasks should have, or "" if there is none, or no survey yet.
	peers, peersDigest string
	// updating is true while a member is outdated or on trial.
	updating bool
}

func newService(record serviceRecord) *service {
	s := &service{members: map[int]*member{}, onAgent: map[string]int{}}
	s.set(record)
	return s
}

func (s *service) set(record serviceRecord) {
	s.serviceRecord, s.shape, s.revision = record, record.Spec.Shape(), record.Spec.Revision()
}

type member struct {
	memberRecord
	service *service
	ordinal int
	name    string
	hash    string
	volumes []spec.Volume

	seat    seat
	restart retry
	// downSince is when the member began to hold up an update.
	downSince time.Time
	// setback is why the last attempt ended.
	setback string
	// failedToLaunch is true if the last task ended before it ran.
	failedToLaunch bool
	hungry         bool
	// countedOn and filedOn are the agents under which the indexes hold the member.
	countedOn, filedOn string
}

type task struct {
	taskRecord
	state mesos.TaskState
	checks
	// confirmed is true once the master has spoken of the task in this session.
	confirmed bool
	poll      retry
	// readySince is when this process saw the task become ready. It is zero while the task is not ready.
	readySince time.Time

	// container is known once the task runs.
	container *mesos.ContainerID
	// courier brings the secrets and files, and postman each new list of peers.
	courier, postman courier

	push         retry
	pushing      bool
	pushProblem  string
	failingSince time.Time
}

func (t *task) running() bool { return t.confirmed && t.state == mesos.TaskState_TASK_RUNNING }

func (t *task) outOfReach() bool {
	return t.state == mesos.TaskState_TASK_UNREACHABLE || t.state == mesos.TaskState_TASK_UNKNOWN
}

func (m *member) wanted() bool { return !m.service.Removing && m.ordinal < m.service.shape.Replicas }

// up reports whether the task runs, is meant to, and passes the checks that it has.
func (m *member) up() bool {
	t := m.Task
	return t != nil && !t.Stopping && !t.Unprovided && t.running() && !t.failsHealth() && !t.failsReadiness()
}

func (m *member) steady(now time.Time) bool {
	return m.started(now) && (!m.unproven() || m.Task.readyFor(now) >= m.trialLength())
}

func (m *member) started(now time.Time) bool {
	return m.up() && (m.Task.vetted() || now.Sub(m.Task.Started) >= settleTime)
}

// ready reports whether the next member may start. One that has just failed must prove itself first.
func (m *member) ready(now time.Time) bool {
	return m.up() && m.restart.attempts == 0 || m.started(now)
}

func (m *member) drifted() bool { return m.Task != nil && (m.Task.Hash != m.hash || m.Task.Stale) }

func (m *member) owesRules() bool {
	return m.Task != nil && m.service.Spec.NFS != nil && m.Task.Generation != m.service.Generation
}

func (m *member) needs(volume string) bool {
	return m.wanted() && slices.ContainsFunc(m.volumes, func(v spec.Volume) bool { return v.Name == volume })
}

func (m *member) volumeNames() []string {
	names := make([]string, len(m.volumes))
	for i, volume := range m.volumes {
		names[i] = volume.Name
	}
	return names
}

func (m *member) vouchedFor() bool { return m.Vouched || len(m.Shunned) > 0 }

// paused reports whether a start could roll a member back. A task does not show which client rules an NFS server had last.
func (s *service) paused() bool { return s.Restored && (s.Outdated || s.Spec.NFS != nil) }

// mayStop reports whether the spec may be enforced on tasks that run.
func (s *service) mayStop() bool { return !s.Restored || s.Removing }

func (m *member) inTurn() bool {
	return m.service.frontier == nil || m.ordinal <= m.service.frontier.ordinal
}

func (m *member) mayStart(now time.Time) bool {
	return m.wanted() && !m.Stopped && m.Task == nil && m.inTurn() && m.restart.due(now) && !m.service.paused()
}

func (c *Core) settled(m *member) bool {
	if m.Stopped {
		return m.wanted() && m.Task == nil && !m.outdated() && c.tidy(m)
	}
	return m.wanted() && m.started(c.Now()) && !m.unproven() && !m.drifted() && !m.owesRules() && !m.owesPeers() && c.tidy(m)
}

// tidy reports whether none of the member's volumes is half made or half deleted.
func (c *Core) tidy(m *member) bool {
	return !slices.ContainsFunc(c.claimsOf[m.name], func(claim *claim) bool { return !claim.resting() })
}

// home is a claim that ties the member to a host, or nil.
func (c *Core) home(m *member) *claim {
	for _, volume := range m.nextVolumes() {
		if claim := c.claims[volume.Name]; claim != nil {
			return claim
		}
	}
	return nil
}

func (c *Core) memberNamed(name string) *member {
	service, ordinal, ok := spec.SplitMember(name)
	if s := c.services[service]; ok && s != nil {
		return s.members[ordinal]
	}
	return nil
}

// summon is memberNamed, but adds a member that its service lacks.
func (c *Core) summon(name string) *member {
	service, ordinal, ok := spec.SplitMember(name)
	s := c.services[service]
	if !ok || s == nil {
		return nil
	}
	if s.members[ordinal] == nil {
		s.members[ordinal] = &member{service: s, ordinal: ordinal, name: name}
		s.members[ordinal].derive()
	}
	return s.members[ordinal]
}

// derive works out what the spec means for the member. A new revision is not held back by the failures of the old one.
func (m *member) derive() {
	if hash := spec.Hash(m.name, m.service.revision); hash != m.hash {
		m.hash, m.restart, m.setback, m.seat = hash, retry{}, "", seat{}
	}
	if m.Keeps == m.hash {
		m.Keeps = ""
	}
	m.volumes = m.service.Spec.Volumes(m.ordinal)
}

// reshape brings a service's members into line with its record.
func (c *Core) reshape(s *service) {
	for ordinal := range s.shape.Replicas {
		if !s.Removing {
			c.summon(spec.MemberName(s.shape.Name, ordinal))
		}
	}
	for _, m := range s.inOrder() {
		m.derive()
		c.adoptVolumes(m)
		c.refile(m)
	}
	s.dirty, c.revive, c.claimedPorts = true, true, nil
	c.active.keep(s.shape.Name, s, true)
}

func (s *service) inOrder() []*member {
	members := make([]*member, 0, len(s.members))
	for _, ordinal := range slices.Sorted(maps.Keys(s.members)) {
		members = append(members, s.members[ordinal])
	}
	return members
}

// refile updates the indexes after a change to a member, and has its service planned again.
func (c *Core) refile(m *member) {
	c.index(m)
	if s := m.service; !s.dirty {
		s.dirty = true
		c.active.keep(s.shape.Name, s, true)
	}
}

func (c *Core) index(m *member) {
	s, agent := m.service, c.agentOf(m)
	s.onAgent[m.countedOn]--
	s.onAgent[agent]++
	m.countedOn = agent

	waiting := m.wanted() && m.Task == nil
	s.unsettled.keep(m.ordinal, m, !c.settled(m))
	s.unplaced.keep(m.ordinal, m, waiting && agent == "" && !m.Stopped)
	s.stopped.keep(m.ordinal, m, m.Stopped && m.wanted())
	if !waiting {
		agent = ""
	}
	if agent == m.filedOn {
		return
	}
	if m.filedOn != "" {
		c.waitingOn[m.filedOn].keep(m.name, m, false)
	}
	if m.filedOn = agent; agent != "" {
		if c.waitingOn[agent] == nil {
			c.waitingOn[agent] = &sorted[string, *member]{}
		}
		c.waitingOn[agent].keep(m.name, m, true)
	}
}

func (c *Core) saveMember(m *member) { c.save(memberBucket, m.name, &m.memberRecord) }

func (c *Core) saveService(s *service) { c.save(serviceBucket, s.shape.Name, &s.serviceRecord) }
