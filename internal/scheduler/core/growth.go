package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// A volume's host grows it, while its task runs. Mesos' figure can follow only under a hold, so between two tasks.

const (
	// measureInterval is how often the hosts are asked for sizes, and how long after a failure growth is tried again.
	measureInterval = time.Minute
	// busyResizes is how often a start is put off because the master had offered the volume again.
	busyResizes = 3
)

// Growth asks a host to bring volumes up to their specs, and to tell their sizes. It is to be answered with Grown.
type Growth struct {
	Host    *cluster.Host
	Volumes []GrowingVolume
}

// GrowingVolume is one volume of a Growth.
type GrowingVolume struct {
	Name string
	Key  cluster.VolumeKey
	// Wanted is the least size that it should have. Rule is nil if it should not grow by itself.
	Wanted int64
	Rule   *spec.AutoGrow

	// The rest is the answer. Bytes is 0 if the host did not tell.
	Bytes int64
	Err   error
}

// grower knows which hosts are to be asked, by agent ID.
type grower struct {
	growthDue, growing map[string]bool
	measuredAt         time.Time
}

// growth is what a claim knows of its volume's size. None of it is stored.
type growth struct {
	// measured is the host's latest answer.
	measured GrowingVolume
	// No task starts before resizedBy, unless the volume is offered with its new size. No hold is sent before resizeAfter.
	resizedBy, resizeAfter time.Time
	busyHolds              int
}

func wantedBytes(volume spec.Volume) int64 {
	if volume.Size == 0 {
		return 0
	}
	return mesos.Scalar("disk", wholeMB(volume.Size).Float()).Bytes()
}

// trueBytes is the size of a claim's volume, as far as that is known.
func (c *Core) trueBytes(claim *claim, disk *mesos.Resource) int64 {
	if claim != nil && claim.measured.Key == cluster.KeyOf(disk) {
		return max(disk.Bytes(), claim.measured.Bytes)
	}
	return disk.Bytes()
}

// measure has the host of a member's volumes asked soon.
func (c *Core) measure(m *member) {
	if home := c.home(m); home != nil {
		c.growthDue[home.Agent] = true
	}
}

func (c *Core) askForGrowth() {
	if !c.surveyed {
		return
	}
	if c.Now().Sub(c.measuredAt) >= measureInterval {
		c.measuredAt = c.Now()
		for agent := range c.hosts {
			c.growthDue[agent] = true
		}
	}
	for _, agent := range slices.Sorted(maps.Keys(c.growthDue)) {
		if c.growing[agent] {
			continue
		}
		delete(c.growthDue, agent)
		if host := c.hosts[agent]; host != nil && host.Connected {
			c.out.Growths, c.growing[agent] = append(c.out.Growths, Growth{Host: host}), true
		}
	}
	if len(c.out.Growths) > 0 {
		c.fillGrowths()
	}
}

// fillGrowths lists each host's volumes, and drops the hosts that have none.
func (c *Core) fillGrowths() {
	byAgent := map[string][]GrowingVolume{}
	for _, s := range c.services {
		for _, m := range s.members {
			for _, volume := range m.volumes {
				if claim := c.claims[volume.Name]; claim != nil && claim.VolumeID != "" && m.needs(volume.Name) && !s.Restored {
					byAgent[claim.Agent] = append(byAgent[claim.Agent], GrowingVolume{
						Name: volume.Name, Key: cluster.VolumeKey{ProviderID: claim.Provider, VolumeID: claim.VolumeID},
						Wanted: wantedBytes(volume), Rule: volume.AutoGrow,
					})
				}
			}
		}
	}
	for i, g := range c.out.Growths {
		agent := g.Host.ID.GetValue()
		c.out.Growths[i].Volumes, c.growing[agent] = byAgent[agent], len(byAgent[agent]) > 0
		slices.SortFunc(c.out.Growths[i].Volumes, func(a, b GrowingVolume) int { return cmp.Compare(a.Name, b.Name) })
	}
	c.out.Growths = slices.DeleteFunc(c.out.Growths, func(g Growth) bool { return len(g.Volumes) == 0 })
}

// Grown takes a Growth, with the answers filled in.
func (c *Core) Grown(g Growth) {
	delete(c.growing, g.Host.ID.GetValue())
	for _, volume := range g.Volumes {
		if claim := c.claims[volume.Name]; claim != nil {
			if volume.Err != nil && claim.measured.Key == volume.Key {
				volume.Bytes = cmp.Or(volume.Bytes, claim.measured.Bytes)
			}
			claim.measured = volume
		}
	}
}

// resizing reports whether a start must wait for Mesos to learn an offered volume's size. It sends the hold for that.
func (c *Core) resizing(volume spec.Volume, d *deal) bool {
	claim, disk, now := c.claims[volume.Name], d.disks[volume.Name], c.Now()
	key, bytes := cluster.KeyOf(disk), max(wantedBytes(volume), c.trueBytes(claim, disk))
	_, sent := c.sent[key]
	switch {
	case disk.Bytes() >= bytes:
		claim.resizedBy, claim.resizeAfter, claim.busyHolds = time.Time{}, time.Time{}, 0
		return false
	case now.Before(claim.resizedBy) || sent && c.sent[key].IsZero():
		return true
	case claim.measured.Key != key || claim.measured.Bytes == 0:
		// A provider that has not told a size may be of a release that would ignore the hold.
		return false
	case now.Before(claim.resizeAfter) || now.Before(c.holdsFrom) || now.Before(c.sent[key]) || disk.GetShared() != nil:
		return false
	}
	c.sent[key] = time.Time{}
	c.out.Holds = append(c.out.Holds, Hold{Disk: cluster.Disk{Resource: disk, Host: d.host}, Reason: naming.Resize, Bytes: bytes})
	return true
}

func (c *Core) resizeHeld(claim *claim, busy bool) {
	now := c.Now()
	if claim.busyHolds++; busy && claim.busyHolds < busyResizes {
		c.revive = true
		return
	}
	claim.resizeAfter, claim.busyHolds = now.Add(measureInterval), 0
	if c.revive = c.revive || busy; !busy {
		claim.resizedBy = now.Add(framework.HoldRetry)
	}
}

// growthOwed says which of a member's volumes is not as its spec asks, and whether that has failed.
func (c *Core) growthOwed(m *member) (reason string, failed bool) {
	for _, volume := range m.volumes {
		claim := c.claims[volume.Name]
		if claim == nil || m.service.Restored {
			continue
		}
		measured, wanted := claim.measured, wantedBytes(volume)
		if c.copyOf(claim) == nil {
			if measured.Key.VolumeID == claim.VolumeID && measured.Bytes > 0 && measured.Bytes < wanted {
				return fmt.Sprintf("its volume %s grows to %s once its provider shows it again", volume.Name, volume.Size), false
			}
			continue
		}
		switch small := c.trueBytes(claim, c.copyOf(claim)) < wanted; {
		case small && measured.Err != nil && measured.Wanted == wanted:
			return fmt.Sprintf("its volume %s cannot grow to %s: %v", volume.Name, volume.Size, measured.Err), true
		case small:
			return fmt.Sprintf("its volume %s is growing to %s", volume.Name, volume.Size), false
		case volume.AutoGrow != nil && measured.Err != nil:
			return fmt.Sprintf("its volume %s may not grow by itself: %v", volume.Name, measured.Err), true
		}
	}
	return "", false
}

// admitSizes refuses a spec that would shrink a volume, or grow its volumes by more than a pool has free.
func (c *Core) admitSizes(next spec.Service) error {
	type pool struct{ provider, profile string }
	needed := map[pool]int64{}
	for ordinal := range next.Shape().Replicas {
		for _, volume := range next.Volumes(ordinal) {
			copies := c.copies[volume.Name]
			if len(copies) != 1 || volume.Size == 0 || !copies[0].IsPersistent() {
				continue
			}
			disk, wanted := copies[0], wantedBytes(volume)
			has := c.trueBytes(c.claims[volume.Name], disk.Resource)
			before := c.sizeInSpec(next.Name(), ordinal, volume.Name)
			if volume.Size < before && wanted < has {
				return spec.Faultf(volume.Field+".size", "cannot go from %s down to %s: the volume %s has %s, and a volume cannot shrink",
					before, volume.Size, volume.Name, spaced(has))
			}
			if wanted <= has || volume.Size == before {
				continue
			}
			from := pool{disk.GetProviderId().GetValue(), disk.Source().GetProfile()}
			needed[from] += wanted - has
			if free := freeIn(disk.Provider, from.profile); needed[from] > free {
				return spec.Faultf(volume.Field+".size", "is %s, but the pool on %s has %s free, so %s is missing to grow %s",
					volume.Size, disk.Host.Name, spaced(free), spaced(needed[from]-free), volume.Name)
			}
		}
	}
	return nil
}

// sizeInSpec is the size that the stored spec gives a volume, or 0.
func (c *Core) sizeInSpec(service string, ordinal int, name string) size.Bytes {
	if s := c.services[service]; s != nil && !s.Restored {
		for _, volume := range s.Spec.Volumes(ordinal) {
			if volume.Name == name {
				return volume.Size
			}
		}
	}
	return 0
}

func freeIn(provider *cluster.Provider, profile string) (bytes int64) {
	for _, r := range provider.Resources {
		if r.IsPool() && r.Source().GetProfile() == profile && !framework.Labelled(r) {
			bytes += r.Bytes()
		}
	}
	return bytes
}
