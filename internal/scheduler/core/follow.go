package core

import (
	"slices"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// covers reports whether a disk with the claim's name is the claim's own, where the claim says that it is.
func (c *claim) covers(disk *mesos.Resource) bool {
	switch {
	case disk.GetProviderId().GetValue() != c.Provider:
		return false
	case c.VolumeID != "":
		return disk.VolumeID() == c.VolumeID
	default:
		return c.Named.IsZero() || naming.NamedAt(disk).Equal(c.Named)
	}
}

// copyOf is the disk that the last survey showed for a claim, or nil.
func (c *Core) copyOf(claim *claim) *mesos.Resource {
	for _, disk := range c.copies[claim.name] {
		if claim.covers(disk.Resource) {
			return disk.Resource
		}
	}
	return nil
}

// asideAs is the hold under which a claim's volume has given up its name, or "".
func (c *Core) asideAs(claim *claim) naming.Reason {
	for _, disk := range c.aside[claim.name] {
		if claim.VolumeID != "" && claim.covers(disk.Resource) {
			return naming.HoldOf(disk.Resource).Reason
		}
	}
	return ""
}

func (c *Core) forgetCopy(claim *claim) {
	if c.copyOf(claim) != nil {
		c.copies[claim.name] = slices.DeleteFunc(c.copies[claim.name], func(d cluster.Disk) bool {
			return claim.covers(d.Resource)
		})
	}
}

// available reports whether the last survey showed the claim's provider, on an agent that is connected.
func (c *Core) available(claim *claim) bool {
	host := c.providers[claim.Provider]
	return host != nil && host.Connected
}

func (c *Core) inTouch(agent string) bool { return c.hosts[agent] != nil && c.hosts[agent].Connected }

// hostNow is the connected agent on the host of a claim, under its old ID or a new one, or nil.
func (c *Core) hostNow(claim *claim) *cluster.Host {
	if c.inTouch(claim.Agent) {
		return c.hosts[claim.Agent]
	}
	if i := slices.IndexFunc(c.Hosts, func(host *cluster.Host) bool {
		return host.Connected && host.Is(claim.Host)
	}); i >= 0 {
		return c.Hosts[i]
	}
	return nil
}

func (c *Core) needed(claim *claim) bool {
	m := c.memberNamed(claim.Member)
	return m != nil && m.needs(claim.name)
}

// checkClaim compares a claim with a survey that began after the claim's last step ended.
func (c *Core) checkClaim(claim *claim) {
	c.followVolume(claim)
	if claim.away {
		claim.trustedAt = c.Now().Add(speculationLasts)
	}
	if claim.away = !c.available(claim); claim.away {
		return
	}
	if name := c.providers[claim.Provider].Name; name != claim.Host {
		claim.Host = name
		c.saveClaim(claim)
	}
	// The master forgets an operation while its provider is down, and then learns of it again.
	if i := slices.IndexFunc(c.Pending, func(op *mesos.Offer_Operation) bool {
		return claim.Unsure && c.Owner.Concerns(op, claim.name)
	}); i >= 0 {
		c.await(claim, c.Pending[i])
		c.claimChanged(claim)
		return
	}
	if disk := c.copyOf(claim); disk != nil {
		c.identify(claim, disk)
	} else if c.mayLetGo(claim) {
		c.letGo(claim)
	}
}

// identify keeps a claim's record of its volume up to date. An undelete shows as a later naming time.
func (c *Core) identify(claim *claim, disk *mesos.Resource) {
	named := naming.NamedAt(disk)
	if !claim.Made || claim.VolumeID == disk.VolumeID() && claim.Named.Equal(named) {
		return
	}
	if claim.Doomed && claim.VolumeID != "" && named.After(claim.Named) {
		claim.Doomed, claim.Dormant, claim.problem = false, true, ""
		c.tellOfVolume(claim, "the volume %s has been undeleted, and is kept", claim.name)
	}
	claim.VolumeID, claim.Named = disk.VolumeID(), named
	c.claimChanged(claim)
}

// mayLetGo judges a claim whose provider is up and does not show the volume under its name.
// A member that is wanted keeps its claim on data whatever became of that, and so never starts empty unasked.
func (c *Core) mayLetGo(claim *claim) bool {
	switch hold := c.asideAs(claim); {
	case claim.Step == mesos.Offer_Operation_UNRESERVE && claim.doubted(c.begunAt):
		return false
	case claim.Doomed:
		return hold != naming.Delete
	default:
		return !claim.Made || hold != naming.Unconfirmed && !c.needed(claim)
	}
}

func (c *Core) letGo(claim *claim) {
	if m := c.memberNamed(claim.Member); m != nil && claim.problem != "" && !claim.Doomed {
		m.setback = "volume " + claim.name + ": " + claim.problem
		m.restart.postpone(c.Now(), restartDelays)
	}
	if c.asideAs(claim) == naming.Trash {
		c.tellOfVolume(claim, "the volume %s is in the trash on %s", claim.name, claim.Host)
	} else if claim.Made {
		c.tellOfVolume(claim, "the volume %s has been removed from %s", claim.name, claim.Host)
	}
	c.dropClaim(claim)
}

// followVolume moves a claim to where its volume is now, or to the volume that has rightly taken its name.
func (c *Core) followVolume(claim *claim) {
	m := c.memberNamed(claim.Member)
	shown := c.available(claim) && (c.copyOf(claim) != nil || c.asideAs(claim) != "")
	// A provider goes on showing the volumes of a disk that was taken out, and then fails each launch.
	if twin, found := c.twinOf(claim); found && (!shown || m != nil && m.failedToLaunch && !naming.Held(twin.Resource)) {
		if m == nil || m.Task == nil || m.Task.Agent == twin.Host.ID.GetValue() || !c.inTouch(m.Task.Agent) {
			c.tellOfVolume(claim, "found the volume %s again on %s", claim.name, twin.Host.Name)
			c.moveClaim(claim, twin.Host.ID.GetValue(), twin.Resource)
		}
	}
	for _, disk := range c.copies[claim.name] {
		if !c.laterThan(claim, disk.Resource) || naming.HoldOf(disk.Resource).Reason.Names() {
			continue
		}
		if c.movedTo(claim, disk.Resource) {
			c.report("the volume %s has moved to %s", claim.name, disk.Host.Name)
			c.moveClaim(claim, disk.Host.ID.GetValue(), disk.Resource)
		} else if c.yields(claim) {
			c.tellOfVolume(claim, "the name %s has gone to a volume on %s", claim.name, disk.Host.Name)
			c.moveClaim(claim, disk.Host.ID.GetValue(), disk.Resource)
			claim.Basis = byName
		}
	}
}

// yields reports whether a claim gives way to a later namesake. The scheduler's own record of a service's volume does not, unless the volume is gone.
func (c *Core) yields(claim *claim) bool {
	gone := c.available(claim) && c.copyOf(claim) == nil
	return claim.Made && !claim.Doomed && (claim.Basis != ownRecord || gone || c.serviceOwning(claim.name) == nil)
}

// laterThan reports whether a disk is another volume than the claim's, and got the name after it.
func (c *Core) laterThan(claim *claim, disk *mesos.Resource) bool {
	return disk.IsPersistent() && !claim.covers(disk) && disk.VolumeID() != claim.VolumeID &&
		naming.NamedAt(disk).After(claim.Named) && naming.HoldOf(disk).Reason != naming.Filling &&
		c.forsakenAs(disk) == ""
}

// twinOf finds a claim's volume under another provider ID, on an agent that is connected.
func (c *Core) twinOf(claim *claim) (cluster.Disk, bool) {
	for _, disks := range [][]cluster.Disk{c.copies[claim.name], c.aside[claim.name]} {
		for _, disk := range disks {
			if disk.Host.Connected && disk.GetProviderId().GetValue() != claim.Provider && c.sameVolume(claim, disk) {
				return disk, true
			}
		}
	}
	return cluster.Disk{}, false
}

func (c *Core) sameVolume(claim *claim, disk cluster.Disk) bool {
	switch {
	case claim.VolumeID != "":
		return disk.VolumeID() == claim.VolumeID && c.forsakenAs(disk.Resource) == ""
	case claim.Made:
		// The first release stored no volume IDs.
		return disk.IsPersistent() && framework.NameOf(disk.Resource) != "" && disk.Host == c.hostNow(claim)
	default:
		return !claim.Named.IsZero() && naming.NamedAt(disk.Resource).Equal(claim.Named)
	}
}

// moveClaim also parts the member from a task that has the volume's old place. The master may never
// declare that task ended. What keeps two writers apart is the provider: it withholds a volume that is open.
func (c *Core) moveClaim(claim *claim, agent string, disk *mesos.Resource) {
	another := claim.VolumeID != "" && claim.VolumeID != disk.VolumeID()
	if another || claim.VolumeID == "" {
		claim.VolumeID, claim.Named = disk.VolumeID(), naming.NamedAt(disk)
	}
	claim.Agent, claim.Host, claim.Provider = agent, c.hostName(agent), disk.GetProviderId().GetValue()
	c.revive, c.pace = true, retry{}
	if m := c.memberNamed(claim.Member); m != nil {
		m.failedToLaunch = false
		if another {
			c.noteOutdated(m.service)
		}
		switch t := m.Task; {
		case t == nil, t.Agent == agent && !another:
		case c.inTouch(t.Agent):
			c.stop(m, "its volume "+claim.name+" has been superseded")
		default:
			c.tell(m, "%s gives up its task on the agent %s, which no longer has its volume", m.name, t.Agent)
			c.abandon(t.ID, t.Agent)
			c.detach(m)
		}
	}
	c.claimChanged(claim)
}

// restartHalfMade frees a volume that is not known to hold data from a provider ID that is gone, so that it can be finished or made anew.
func (c *Core) restartHalfMade(claim *claim) {
	if claim.Made || c.available(claim) {
		return
	}
	host := c.hostNow(claim)
	_, found := c.twinOf(claim)
	whole := c.asked.Absences && (len(c.Absences) == 0 || host != nil && !c.absent(host.ID.GetValue()))
	if claim.Operation != "" && (found || whole) && !c.inTouch(claim.Agent) {
		delete(c.byOperation, claim.Operation)
		claim.Operation = ""
		c.saveClaim(claim)
	}
	if claim.Operation == "" && !found && whole && claim.touched < c.begun {
		c.dropClaim(claim)
	}
}

func (c *Core) hostName(agent string) string {
	if host := c.hosts[agent]; host != nil {
		return host.Name
	}
	return "the agent " + agent
}

func (c *Core) serviceOwning(volume string) *service {
	for _, s := range c.services {
		if _, owned := s.Spec.Owner(volume); owned {
			return s
		}
	}
	return nil
}
