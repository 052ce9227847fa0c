package core

import (
	"cmp"
	"slices"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// strays are the surveyed tasks of which there is no record, because the state was lost. The newest come first.
func (c *Core) strays() []*mesos.Task {
	var strays []*mesos.Task
	for _, task := range c.Tasks {
		id := task.GetTaskId().GetValue()
		if _, ended := c.ended[id]; !ended && c.byTask[id] == nil && c.abandoned[id] == nil {
			strays = append(strays, task)
		}
	}
	slices.SortStableFunc(strays, func(a, b *mesos.Task) int { return spec.StartOf(b).Compare(spec.StartOf(a)) })
	return strays
}

// adoptTasks gives strays back to their members. Those of a service whose spec has not been applied again are left running.
func (c *Core) adoptTasks() {
	for _, stray := range c.strays() {
		switch m := c.summon(stray.GetName()); {
		case m == nil:
		case m.Task != nil:
			c.report("killing the task %s, a second one of %s", stray.GetTaskId().GetValue(), m.name)
			c.abandon(stray.GetTaskId().GetValue(), stray.GetAgentId().GetValue())
		default:
			c.adoptTask(m, stray)
		}
	}
}

func (c *Core) adoptTask(m *member, stray *mesos.Task) {
	t := &task{taskRecord: c.recordOf(stray), state: mesos.TaskState_TASK_STAGING}
	// An NFS server takes new rules only from the holder of the key that was lost.
	t.Stale = m.service.Spec.NFS != nil
	c.attach(m, t)
	for _, r := range stray.GetResources() {
		if name := framework.NameOf(r.Upgraded()); name != "" && c.claims[name] == nil {
			c.newClaim(m, name, t.Agent, t.Host, r)
		}
	}
	c.refile(m)
	c.report("adopted the task %s as %s", t.ID, m.name)
}

func (c *Core) recordOf(task *mesos.Task) taskRecord {
	record := taskRecord{
		ID: task.GetTaskId().GetValue(), Agent: task.GetAgentId().GetValue(), Started: spec.StartOf(task), Checked: task.HealthCheck != nil,
		Hash: task.GetLabels().Get(spec.HashLabel), Version: task.GetDiscovery().GetVersion(), Ports: spec.PortsOf(task),
	}
	if record.Host = record.Agent; c.hosts[record.Agent] != nil {
		record.Host = c.hosts[record.Agent].Name
	}
	return record
}

// adoptVolumes claims for a member the volumes that have its names already.
func (c *Core) adoptVolumes(m *member) {
	for _, volume := range m.volumes {
		switch claim := c.claims[volume.Name]; {
		case !m.wanted():
		case claim == nil:
			if disks := c.candidates(m, volume.Name); len(disks) == 1 {
				c.newClaim(m, volume.Name, disks[0].Host.ID.GetValue(), disks[0].Host.Name, disks[0].Resource)
				c.report("%s adopts the volume %s on %s", m.name, volume.Name, disks[0].Host.Name)
			}
		case claim.Member != m.name && !claim.Doomed || claim.Dormant:
			c.disown(claim)
			claim.Member, claim.Kind, claim.Dormant = m.name, m.service.shape.Kind, false
			c.claimsOf[m.name] = append(c.claimsOf[m.name], claim)
			c.saveClaim(claim)
		}
	}
}

// noteDormantVolumes claims the volumes of members that are not wanted now, of which a lost state took the record.
// Should one of them return while its host is away, it then waits, and gets no second volume.
func (c *Core) noteDormantVolumes() {
	for name, disks := range c.copies {
		if c.claims[name] != nil || len(disks) != 1 || !disks[0].Host.Connected {
			continue
		}
		for _, s := range c.services {
			if ordinal, owned := s.Spec.Owner(name); owned && ordinal >= s.shape.Replicas {
				c.saveClaim(c.addClaim(name, claimRecord{
					Member: spec.MemberName(s.shape.Name, ordinal), Kind: s.shape.Kind, Made: disks[0].IsPersistent(), Dormant: true,
					Agent: disks[0].Host.ID.GetValue(), Host: disks[0].Host.Name, Provider: disks[0].GetProviderId().GetValue(),
				}))
			}
		}
	}
}

// candidates are the disks that could be a member's volume, one for each provider. Among several, none is guessed at.
func (c *Core) candidates(m *member, name string) []cluster.Disk {
	home := c.home(m)
	var disks []cluster.Disk
	for _, disk := range c.copies[name] {
		provider := disk.GetProviderId().GetValue()
		elsewhere := home != nil && home.Agent != disk.Host.ID.GetValue()
		seen := slices.ContainsFunc(disks, func(d cluster.Disk) bool { return d.GetProviderId().GetValue() == provider })
		if givenUp := slices.Contains(m.Shunned, provider) && (elsewhere || !disk.Host.Connected); !seen && !givenUp {
			disks = append(disks, disk)
		}
	}
	return disks
}

func (c *Core) profileOf(volume spec.Volume) string {
	if volume.Profile != "" {
		return volume.Profile
	}
	profile, _ := framework.DefaultProfile(c.profiles) // without one, the member is told that no host has "default"
	return cmp.Or(profile, "default")
}
