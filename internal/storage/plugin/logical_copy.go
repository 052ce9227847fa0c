package plugin

import (
	"context"
	"errors"
	"os"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/lvm"
	"golang.org/x/sys/unix"
)

// openLogical is a logical volume that is being copied.
//
// A copy in the same thin pool is LVM's snapshot, for which LVM freezes the filesystem itself. It cannot do that to one
// that is frozen already, as those of a group are. So there the snapshot is taken just before the freeze, and only
// what was written in between is copied during it.
type openLogical struct {
	logical
	tenancy
	found lvm.Volume
	// taken means that LVM's snapshot exists.
	taken bool
}

func canShare(source volume, from lvm.Volume, to volume) bool {
	return from.Pool != "" && source.VolumeGroup == to.VolumeGroup && !to.layout.Thick && from.Stripes == max(to.layout.Stripes, 1)
}

func (m logical) openOriginal(ctx context.Context) (_ original, err error) {
	o := &openLogical{logical: m}
	if err := m.check(); err != nil {
		return nil, err
	}
	if o.found, err = m.find(); err != nil {
		return nil, err
	}
	m.v.layout = o.found.Layout()
	open, openErr := m.tool().IsOpen(m.v.ID)
	bound, boundErr := m.isBound()
	if err := errors.Join(openErr, boundErr); err != nil || !open && !bound {
		return o, err
	}
	device, err := m.open(ctx, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	// Some kernels count a mapped device's writes, yet say that they do not.
	blockdev.KeepCounts(device)
	if err := o.flush(m.v, device); err != nil {
		o.close()
		return nil, err
	}
	return o, nil
}

func (o *openLogical) shares(to *volume) bool { return canShare(*o.v, o.found, *to) }

func (o *openLogical) isAtomic(to *volume) bool {
	return o.shares(to) && (to.SnapshotGroup == "" || o.root == nil)
}

func (o *openLogical) snapshot(ctx context.Context, to *volume) error {
	o.taken = true
	return o.in(func(g *lvm.Group) error { return g.Snapshot(ctx, to.ID, o.v.ID) })
}

func (o *openLogical) headStart(ctx context.Context, to *volume) error {
	switch {
	case !o.shares(to):
		return nil
	case to.SnapshotGroup == "":
		// The wait for LVM's turn holds no write back, so it must not count against the limit.
		return o.snapshot(ctx, to)
	case o.root == nil:
		return nil
	}
	if err := o.snapshot(ctx, to); err != nil {
		return err
	}
	device, err := logical{o.p, to}.open(ctx, os.O_RDONLY)
	if err != nil {
		return err
	}
	return device.Close()
}

func (o *openLogical) copyTo(ctx context.Context, to *volume) error {
	switch {
	case o.shares(to) && !o.taken:
		return o.snapshot(ctx, to)
	case o.isAtomic(to):
		return nil
	}
	// The device's cache may be older than what its filesystem has written.
	from, err := o.open(ctx, os.O_RDONLY|unix.O_DIRECT)
	if err != nil {
		return err
	}
	defer from.Close()
	into, err := logical{o.p, to}.open(ctx, os.O_RDWR)
	if err != nil {
		return err
	}
	defer into.Close()
	if err := o.fill(ctx, into, from, to); err != nil {
		return err
	}
	// The last close would write the cache out too, but report no error.
	return into.Sync()
}

func (o *openLogical) fill(ctx context.Context, into, from *os.File, to *volume) error {
	if !o.shares(to) {
		has, hasErr := blockdev.SectorSize(from)
		gets, getsErr := blockdev.SectorSize(into)
		if err := errors.Join(hasErr, getsErr); err != nil {
			return err
		} else if has != gets && o.v.Access != blockdev.Ext4 && o.v.Access != blockdev.XFS {
			return refused("volume %s has sectors of %d bytes, and its copy would have %d", o.v.ID, has, gets)
		}
		return blockdev.CopyDevice(ctx, into, from)
	}
	return o.in(func(g *lvm.Group) error {
		changed, err := g.Changes(ctx, o.v.ID, to.ID)
		for _, r := range changed {
			if err == nil {
				err = blockdev.CopyRange(ctx, into, from, r.Offset, r.Length)
			}
		}
		return err
	})
}

func (o *openLogical) close() {
	o.tenancy.close()
	if o.v.isSnapshot() {
		if err := o.deactivate(context.Background()); err != nil {
			o.p.config.Log.WithField("volume", o.v.ID).WithError(err).Warn("the snapshot keeps its device")
		}
	}
}

func (m logical) deactivate(ctx context.Context) error {
	return m.in(func(g *lvm.Group) error { return g.Deactivate(ctx, m.v.ID) })
}

func (m logical) seal(ctx context.Context) error {
	if err := m.grow(); err != nil {
		return err
	}
	if m.v.isSnapshot() {
		return m.deactivate(ctx)
	} else if !m.v.SharesUUID {
		return nil
	}
	device, err := m.open(ctx, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer device.Close()
	return m.p.tryToRenewUUID(ctx, m.v, device)
}

func (m logical) thaw() {
	if device, _ := m.tool().OpenIfActive(m.v.ID); device != nil {
		defer device.Close()
		if m.v.Access != blockAccess {
			blockdev.ThawDevice(device)
		}
	}
}
