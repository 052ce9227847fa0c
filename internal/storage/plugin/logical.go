package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/lvm"
	"golang.org/x/sys/unix"
)

// minLogicalExt4 is the smallest ext4 with blocks that a disk of any sector size can hold.
const minLogicalExt4 = 16 * blockdev.MiB

// logical is a volume in an LVM volume group. It keeps its device from its first use until it is deleted, and a
// snapshot has one only while it is copied.
type logical struct {
	p *Plugin
	v *volume
}

func (m logical) group() (*lvm.Group, error) { return m.p.volumeGroup(m.v.VolumeGroup) }

// tool answers questions about the volume's device, even if its group is out of reach.
func (m logical) tool() lvm.Tool { return lvm.Tool{Name: m.v.VolumeGroup} }

// in calls work with the volume's group.
func (m logical) in(work func(*lvm.Group) error) error {
	g, err := m.group()
	if err != nil {
		return err
	}
	err = work(g)
	switch {
	case errors.Is(err, lvm.ErrNoVolume):
		return fmt.Errorf("%w: %w", err, errLost)
	case errors.Is(err, lvm.ErrStillOpen):
		return refused("volume %s: %v", m.v.ID, err)
	}
	return err
}

func (m logical) allocate() error {
	return m.in(func(g *lvm.Group) (err error) {
		request := lvm.Request{ID: m.v.ID, Bytes: m.v.Bytes, Layout: m.v.layout}
		if source, known := m.p.lookup(m.v.Source); known && m.v.Filled {
			from, err := logical{m.p, &source}.find()
			if err != nil {
				return err
			}
			// Its filesystem fills the source's last extent too.
			if request.Bytes = max(request.Bytes, from.Bytes); canShare(source, from, *m.v) {
				request.Origin = source.ID
			}
		}
		if request.Record, err = encodeRecord(*m.v); err != nil {
			return err
		}
		if err := g.Create(context.Background(), request); err != nil {
			return err
		}
		m.v.Claim = m.p.homeOf(g, m.v.ID)
		return m.p.holdDisks(g)
	})
}

// find returns the logical volume, unless it cannot be used.
func (m logical) find() (found lvm.Volume, err error) {
	if m.v.Claim != "" {
		if _, err := m.p.claimOf(*m.v); errors.Is(err, claim.ErrGone) {
			return found, err
		}
	}
	err = m.in(func(g *lvm.Group) (err error) {
		found, err = g.Check(m.v.ID)
		return err
	})
	return found, err
}

func (m logical) check() error {
	found, err := m.find()
	if err == nil && found.Bytes < m.v.Bytes && !m.v.Growing {
		err = fmt.Errorf("%s/%s has %d bytes, and should have %d", m.v.VolumeGroup, found.Name, found.Bytes, m.v.Bytes)
	}
	return err
}

// open activates the volume if it must. Open it read-only where that will do, since udev probes a device whenever a
// writer closes it.
func (m logical) open(ctx context.Context, flags int) (device *os.File, err error) {
	err = m.in(func(g *lvm.Group) (err error) {
		device, err = g.Open(ctx, m.v.ID, flags)
		return err
	})
	return device, err
}

func (m logical) owns(device uint64) bool { return m.tool().Owns(m.v.ID, device) }

func (m logical) isAt(path string) bool { return owner(m.owns).isAt(path) && !m.tool().IsDead(m.v.ID) }

func (m logical) publish(ctx context.Context, at publication) error {
	if done, err := owner(m.owns).published(at); err != nil || done && !m.tool().IsDead(m.v.ID) {
		return err
	}
	if err := m.check(); err != nil {
		return err
	}
	device, err := m.open(ctx, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer device.Close()
	if m.isAt(at.target) {
		// It is a block volume, which has its disk back.
		return nil
	}
	fresh := m.v.State != ready
	if err := m.p.format(ctx, m.v, device); err != nil {
		return err
	}
	access, err := m.v.accessFor(ctx, at, device)
	if err != nil {
		return err
	}
	if err := m.p.catchUp(ctx, m.v, device, access, func() error { return m.fitOn(ctx, device, access) }); err != nil {
		return err
	}
	if access == blockAccess {
		if err := m.in(func(g *lvm.Group) error { return g.CheckUnscanned(ctx) }); err != nil {
			return refused("volume %s is not published: %v", m.v.ID, err)
		}
	}
	if err := mount(ctx, device, access, at); err != nil {
		return err
	}
	if fresh {
		hideLostAndFound(at.target)
	}
	return m.p.learnAccess(m.v, access)
}

func (m logical) unpublish(ctx context.Context, target string) error {
	// A block volume's node is left dangling if someone deactivates it.
	ownsOrDangles := func(device uint64) bool {
		return m.owns(device) || m.v.Access == blockAccess && unix.Major(device) != 0 &&
			blockdev.Attribute(blockdev.SysDir(device), "size") == ""
	}
	return owner(ownsOrDangles).unmount(ctx, target)
}

// isBound reports whether the node of the volume's device is mounted anywhere.
func (m logical) isBound() (bool, error) {
	device, err := m.tool().OpenIfActive(m.v.ID)
	if device == nil {
		return false, err
	}
	defer device.Close()
	return nodeIsBound(device)
}

// checkIdle waits a moment, since udev opens a device briefly after each change.
func (m logical) checkIdle(ctx context.Context) error {
	if bound, err := m.isBound(); err != nil {
		return err
	} else if bound {
		return inUse(m.v)
	}
	err := claim.WhileBusy(ctx, func() error {
		open, err := m.tool().IsOpen(m.v.ID)
		if open {
			return unix.EBUSY
		}
		return err
	})
	if errors.Is(err, unix.EBUSY) {
		return inUse(m.v)
	}
	return err
}

func (m logical) attachIdle(ctx context.Context) (*os.File, error) {
	if err := m.checkIdle(ctx); err != nil {
		return nil, err
	}
	return m.open(ctx, os.O_RDONLY)
}

func (m logical) empty(ctx context.Context) error {
	if err := errors.Join(m.check(), m.checkIdle(ctx)); err != nil {
		return err
	}
	if err := m.grow(); err != nil {
		return err
	}
	if err := m.in(func(g *lvm.Group) error { return g.Empty(ctx, m.v.ID) }); err != nil {
		return err
	}
	return m.p.markEmptied(m.v)
}

func (m logical) erase(ctx context.Context) error {
	return m.in(func(g *lvm.Group) error {
		report, err := g.Current(ctx)
		if err != nil {
			return err
		}
		if _, exists := g.Needs()[m.v.ID]; !exists {
			return nil
		}
		if err := cmp.Or(g.CheckWhole(report), m.checkIdle(ctx)); err != nil {
			return err
		}
		if err := m.p.beginErase(m.v); err != nil {
			return err
		}
		return g.Remove(ctx, m.v.ID)
	})
}

func (m logical) writeRecord(record []byte) error {
	return m.in(func(g *lvm.Group) error { return g.WriteRecord(context.Background(), m.v.ID, record) })
}

func (m logical) removeRecord() error {
	return m.in(func(g *lvm.Group) error {
		if err := g.RemoveRecord(context.Background(), m.v.ID); err != nil {
			return err
		}
		return m.p.holdDisks(g)
	})
}

func (m logical) prepareGrowth() error {
	m.v.Growing = true
	found, err := m.find()
	m.v.layout = found.Layout()
	return err
}

func (m logical) grow() error {
	return m.in(func(g *lvm.Group) error {
		if err := g.Grow(context.Background(), m.v.ID, m.v.Bytes); err != nil {
			return err
		}
		return m.p.holdDisks(g)
	})
}

func (m logical) fit(ctx context.Context) error {
	if err := m.grow(); err != nil {
		return err
	}
	device, err := m.open(ctx, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer device.Close()
	return m.fitOn(ctx, device, m.v.Access)
}

func (m logical) fitOn(ctx context.Context, device *os.File, access string) error {
	if access == blockAccess {
		return nil
	}
	return m.v.growFilesystem(ctx, device)
}

// examine returns the volume as its group has it now.
func (m logical) examine(ctx context.Context) (v volume, found bool, err error) {
	place := *m.v
	if place.Claim != "" {
		if _, err := m.p.claimOf(place); errors.Is(err, claim.ErrGone) {
			return v, false, err
		}
	}
	g, err := m.group()
	if err != nil {
		return v, false, err
	}
	report, err := g.Current(ctx)
	if err != nil {
		return v, false, err
	}
	place.Claim = m.p.homeOf(g, place.ID)
	record, err := g.ReadRecord(report, place.ID)
	if record != nil {
		if v, err = decodeRecord(place, record); err == nil {
			return v, true, nil
		}
	}
	damaged := errors.Is(err, errDamaged) || errors.Is(err, lvm.ErrDamaged)
	if err != nil && !damaged {
		return v, false, err
	}
	switch v, found = salvageLogical(report, place); {
	case damaged && !found:
		return v, false, m.removeRecord()
	case damaged:
		v.IdentityLost = true
	case found:
		m.p.config.Log.WithField("volume", v.ID).Warn("it had no record, and is taken in as it is")
		return v, true, m.p.save(v)
	}
	return v, found, nil
}

// salvageLogical describes a volume by its data alone. It may hold anything, so it is never formatted.
func salvageLogical(report *lvm.Report, place volume) (volume, bool) {
	data, found := report.Volume(place.ID)
	v := volume{
		ID: place.ID, Kind: logicalKind, State: ready, Bytes: data.Bytes, Access: place.Access,
		Claim: place.Claim, Group: place.Group, VolumeGroup: place.VolumeGroup, Source: place.Source, Taken: place.Taken,
	}
	// The size that was last known is exact, and that of the data is rounded up to extents.
	if place.Bytes > 0 && place.Bytes < data.Bytes && data.Bytes-place.Bytes < report.Extent*int64(data.Stripes) {
		v.Bytes = place.Bytes
	}
	return v, found
}
