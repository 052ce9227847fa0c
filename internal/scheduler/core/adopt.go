package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// strays are the surveyed tasks of which there is no record, because the store was lost or restored. The newest come first.
func (c *Core) strays() []*mesos.Task {
	var strays []*mesos.Task
	for _, task := range c.Tasks {
		id := task.GetTaskId().GetValue()
		if _, ended := c.ended[id]; !ended && c.byTask[id] == nil && c.abandoned[id] == nil {
			strays = append(strays, task)
		}
	}
	return newestFirst(strays)
}

func newestFirst(tasks []*mesos.Task) []*mesos.Task {
	slices.SortStableFunc(tasks, func(a, b *mesos.Task) int { return compareStarts(spec.StartOf(b), spec.StartOf(a)) })
	return tasks
}

// compareStarts takes a task that has yet to start for the later one.
func compareStarts(a, b time.Time) int {
	if a.IsZero() || b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}

// adoptTasks gives strays back to their members. Those of a service whose spec has not been applied again are left running.
func (c *Core) adoptTasks() {
	for _, stray := range c.strays() {
		m := c.summon(stray.GetName())
		if m == nil {
			// The claims keep the volumes' places, in case the task and its provider are gone by the time of the apply.
			c.presumeVolumes(stray)
			continue
		}
		if m.Task != nil && !c.succeeds(stray, m.Task) || !c.presumeVolumes(stray) {
			c.tell(m, "killing the task %s, an earlier one of %s", stray.GetTaskId().GetValue(), m.name)
			c.abandon(stray.GetTaskId().GetValue(), stray.GetAgentId().GetValue())
			c.refile(m)
			continue
		}
		if m.Task != nil {
			c.abandon(m.Task.ID, m.Task.Agent)
			c.detach(m)
		}
		c.adoptTask(m, stray)
	}
}

// succeeds reports whether a stray was launched in the place of a member's task, at a time that the store missed.
func (c *Core) succeeds(stray *mesos.Task, t *task) bool {
	i := slices.IndexFunc(c.Tasks, func(listed *mesos.Task) bool { return listed.GetTaskId().GetValue() == t.ID })
	switch reachable := c.inTouch(stray.GetAgentId().GetValue()); {
	case !t.Presumed:
		return false
	case i < 0:
		return reachable || c.inTouch(t.Agent) || compareStarts(spec.StartOf(stray), t.Started) > 0
	case reachable != c.inTouch(t.Agent) && (spec.StartOf(stray).IsZero() || spec.StartOf(c.Tasks[i]).IsZero()):
		return reachable
	default:
		return compareStarts(spec.StartOf(stray), spec.StartOf(c.Tasks[i])) > 0
	}
}

// presumeVolumes claims a stray's volumes. It reports false if one of them has been given up or superseded, or has left the stray's agent.
func (c *Core) presumeVolumes(stray *mesos.Task) bool {
	agent, current := stray.GetAgentId().GetValue(), true
	for _, disk := range volumesOf(stray) {
		if c.forsakenAs(disk) != "" {
			return false
		}
		claim := c.presume(stray, disk)
		if claim.Basis != ownRecord && claim.VolumeID == disk.VolumeID() && claim.Agent != agent &&
			(c.inTouch(agent) || !c.available(claim)) {
			claim.Agent, claim.Host, claim.Provider = agent, c.hostName(agent), disk.GetProviderId().GetValue()
			c.claimChanged(claim)
		}
		current = current && claim.Agent == agent && cmp.Or(claim.VolumeID, disk.VolumeID()) == disk.VolumeID()
	}
	return current
}

func (c *Core) adoptTask(m *member, stray *mesos.Task) {
	t := &task{taskRecord: c.recordOf(stray), state: mesos.TaskState_TASK_STAGING}
	// An NFS server takes new rules only from the holder of the key that was lost.
	t.Presumed, t.Stale = true, m.service.Spec.NFS != nil
	c.attach(m, t)
	for _, disk := range volumesOf(stray) {
		c.assign(c.claims[framework.NameOf(disk)], m)
	}
	if t.Hash != m.hash {
		c.noteOutdated(m.service)
	}
	c.refile(m)
	c.tell(m, "adopted the task %s as %s", t.ID, m.name)
}

func (c *Core) recordOf(task *mesos.Task) taskRecord {
	agent := task.GetAgentId().GetValue()
	return taskRecord{
		ID: task.GetTaskId().
			GetValue(),
		Agent:   agent,
		Host:    c.hostName(agent),
		Started: spec.StartOf(task),
		Checked: task.HealthCheck != nil,
		Hash:    task.GetLabels().Get(spec.HashLabel),
		Version: task.GetDiscovery().GetVersion(),
		Ports:   spec.PortsOf(task),
	}
}

// adoptVolumes claims for a member the volumes that have its names already.
func (c *Core) adoptVolumes(m *member) {
	for _, volume := range m.volumes {
		switch claim := c.claims[volume.Name]; {
		case !m.wanted():
		case claim == nil:
			if disks := c.candidates(m, volume.Name); len(disks) == 1 {
				c.claimByName(claimRecord{Member: m.name, Kind: m.service.shape.Kind}, disks[0])
				c.noteOutdated(m.service)
				c.tellOfVolume(c.claims[volume.Name], "%s adopts the volume %s on %s", m.name, volume.Name, disks[0].Host.Name)
			}
		case claim.Member != m.name && !claim.Doomed || claim.Dormant:
			c.assign(claim, m)
		}
	}
}

func (c *Core) assign(claim *claim, m *member) {
	c.disown(claim)
	claim.Member, claim.Kind, claim.Dormant = m.name, m.service.shape.Kind, false
	c.claimsOf[m.name] = append(c.claimsOf[m.name], claim)
	c.saveClaim(claim)
}

func (c *Core) claimByName(record claimRecord, disk cluster.Disk) {
	c.forgetForsaken(disk.Resource)
	record.Basis = byName
	record.place(disk.Host.ID.GetValue(), disk.Host.Name, disk.Resource)
	c.saveClaim(c.addClaim(framework.NameOf(disk.Resource), record))
}

// noteDormantVolumes claims the volumes of members that are not wanted now, and that have no record: it was lost, or they were undeleted.
// Should such a member return while its host is away, it then waits, and gets no second volume.
func (c *Core) noteDormantVolumes() {
	for _, name := range slices.Sorted(maps.Keys(c.copies)) {
		if c.claims[name] != nil {
			continue
		}
		s := c.serviceOwning(name)
		if s == nil {
			continue
		}
		ordinal, _ := s.Spec.Owner(name)
		if disks := c.candidates(&member{}, name); ordinal >= s.shape.Replicas && len(disks) == 1 {
			c.claimByName(
				claimRecord{Member: spec.MemberName(s.shape.Name, ordinal), Kind: s.shape.Kind, Dormant: true},
				disks[0])
		}
	}
}

// candidates are the disks that could be a member's volume. Among several, none is guessed at.
func (c *Core) candidates(m *member, name string) []cluster.Disk {
	home := c.home(m)
	var disks []cluster.Disk
	for _, disk := range c.copies[name] {
		givenUp := c.forsakenAs(disk.Resource) != "" || slices.Contains(m.Shunned, disk.GetProviderId().GetValue())
		// Data that comes back before the member has another volume is better than none.
		inTime := len(m.Shunned) > 0 && disk.Host.Connected && (home == nil || home.Agent == disk.Host.ID.GetValue())
		if !givenUp || inTime {
			disks = append(disks, disk)
		}
	}
	return slices.DeleteFunc(slices.Clone(disks), func(disk cluster.Disk) bool {
		return slices.ContainsFunc(disks, func(other cluster.Disk) bool { return outranks(other, disk) })
	})
}

// outranks reports whether one of two namesakes is surely the better choice.
func outranks(a, b cluster.Disk) bool {
	stageA, stageB := framework.StageOf(a.Resource), framework.StageOf(b.Resource)
	switch {
	case stageA != stageB:
		return stageA > stageB
	case a.VolumeID() == b.VolumeID() && naming.NamedAt(a.Resource).Equal(naming.NamedAt(b.Resource)):
		return a.Host.Connected && !b.Host.Connected
	default:
		return framework.Superseded(b.Resource, []*mesos.Resource{a.Resource})
	}
}

func (c *Core) profileOf(volume spec.Volume) string {
	if volume.Profile != "" {
		return volume.Profile
	}
	profile, _ := framework.DefaultProfile(c.profiles) // without one, the member is told that no host has "default"
	return cmp.Or(profile, "default")
}
