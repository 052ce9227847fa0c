package core

import (
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// Hold asks the master to hold a volume, for Delete or Resize, or as Superseded. It is to be answered with Held.
type Hold struct {
	Disk   cluster.Disk
	Reason naming.Reason
	// Bytes is for Resize.
	Bytes int64
}

// holder keeps a hold from being sent twice, which could abort the agent.
type holder struct {
	// holdsFrom allows for a hold that an earlier process sent just before it ended.
	holdsFrom time.Time
	// sent has the time from which a survey tells what became of each hold. It is zero until the master has answered.
	sent map[cluster.VolumeKey]time.Time
	// holding is true while a volume that should have a hold has none.
	holding bool
}

// forsakenVolume is one that a forced replacement gave up. It is superseded when it comes back.
type forsakenVolume struct {
	Named time.Time `json:"named,omitzero"`
}

func forsakenKey(name, volumeID string) string { return name + "/" + volumeID }

func (c *Core) forsake(claim *claim) {
	key, record := forsakenKey(claim.name, claim.VolumeID), forsakenVolume{Named: claim.Named}
	c.forsaken[key] = record
	c.save(forsakenBucket, key, record)
}

// forsakenAs returns the key of the record that says that a disk was given up, or "". An undelete outdates the record.
func (c *Core) forsakenAs(disk *mesos.Resource) string {
	for _, id := range []string{disk.VolumeID(), ""} {
		key := forsakenKey(naming.Of(disk), id)
		if record, found := c.forsaken[key]; found && record.Named.Equal(naming.NamedAt(disk)) {
			return key
		}
	}
	return ""
}

func (c *Core) forgetForsaken(disk *mesos.Resource) {
	if key := c.forsakenAs(disk); key != "" {
		delete(c.forsaken, key)
		c.save(forsakenBucket, key, nil)
	}
}

// placeHolds acts on a survey that has just come.
func (c *Core) placeHolds() {
	c.holding = false
	maps.DeleteFunc(c.sent, func(_ cluster.VolumeKey, told time.Time) bool {
		return !told.IsZero() && !c.takenAt.Before(told)
	})
	for _, disks := range c.aside {
		for _, disk := range disks {
			if naming.HoldOf(disk.Resource).Reason.SetAside() {
				c.forgetForsaken(disk.Resource)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.copies)) {
		claim := c.claims[name]
		for _, disk := range c.copies[name] {
			switch own := claim != nil && claim.covers(disk.Resource); {
			case !disk.Host.Connected || !disk.IsPersistent() || !framework.Labelled(disk.Resource):
			case own && claim.Doomed && claim.Made && !claim.Unsure && claim.touched < c.begun && c.lingerer("", name) == nil:
				c.hold(disk, naming.Delete)
			case !own && c.superseded(claim, disk):
				c.hold(disk, naming.Superseded)
			}
		}
	}
}

// superseded judges a volume that no claim covers. The claim is that on its name, or nil.
func (c *Core) superseded(claim *claim, disk cluster.Disk) bool {
	switch {
	case c.forsakenAs(disk.Resource) != "":
		return true
	case claim == nil || !claim.Made || claim.VolumeID == "":
		return false
	case claim.VolumeID == disk.VolumeID():
		// It is from a copy of the pool. Only a member that runs shows which of the two is real.
		m := c.memberNamed(claim.Member)
		return m != nil && m.up() && m.Task.Agent == claim.Agent && c.available(claim) && c.copyOf(claim) != nil
	case naming.NamedAt(disk.Resource).Before(claim.Named):
		return true
	case claim.Basis != ownRecord:
		return false
	default:
		// A later volume may be meant to take the place of one that is lost, so it is left until the member's own is back.
		return !c.laterThan(claim, disk.Resource) || !claim.Doomed && c.available(claim) && c.copyOf(claim) != nil
	}
}

func (c *Core) hold(disk cluster.Disk, reason naming.Reason) {
	c.holding = true
	key := cluster.KeyOf(disk.Resource)
	// The provider lifts the holds of a volume that keeps its name, and another must not cross that.
	if _, sent := c.sent[key]; sent || naming.Held(disk.Resource) || c.quiet(disk.Resource) ||
		c.takenAt.Before(c.holdsFrom) {
		return
	}
	c.sent[key] = time.Time{}
	c.out.Holds = append(c.out.Holds, Hold{Disk: disk, Reason: reason})
}

// Held takes the master's answer to a Hold. Busy means that it changed nothing, because the volume is in use or on offer.
func (c *Core) Held(hold Hold, busy bool, err error) {
	key, name, problem := cluster.KeyOf(hold.Disk.Resource), naming.Of(hold.Disk.Resource), ""
	c.sent[key] = c.Now().Add(framework.HoldRetry)
	switch {
	case busy:
		c.sent[key], problem = c.Now(), "it is in use, or on offer to another framework"
	case err != nil:
		problem = err.Error()
		c.report("cannot hold the volume %s on %s: %v", name, hold.Disk.Host.Name, err)
	default:
		if hold.Reason == naming.Superseded {
			c.report("the volume %s on %s is superseded, and is set aside", name, hold.Disk.Host.Name)
		}
		c.hurry()
	}
	if claim := c.claims[name]; claim != nil && hold.Reason == naming.Delete {
		claim.problem = problem
	} else if claim != nil && hold.Reason == naming.Resize {
		c.resizeHeld(claim, busy)
	}
}
