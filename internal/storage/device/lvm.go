package device

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/base/mounttable"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/lvm"
	"golang.org/x/sys/unix"
)

func sectorOf(name string) string {
	return blockdev.Attribute("/sys/class/block/"+name, "queue/logical_block_size")
}

// chooseVolumeGroup gives a new claim the volume group of its drive group's other disks. Disks of another sector size
// get one of their own, since a volume cannot span both.
func chooseVolumeGroup(fresh *claim.Claim, held []claim.Claim) {
	fresh.Sector = sectorOf(fresh.Name)
	fresh.VolumeGroup = lvm.GroupName(fresh.Group, fresh.Token)
	for _, c := range held {
		if c.Use == drivegroup.LVM && c.Group == fresh.Group && c.Provider() == fresh.Provider() && c.Sector == fresh.Sector &&
			c.State != deviceapi.Releasing {
			fresh.VolumeGroup = c.VolumeGroup
			return
		}
	}
}

// joinVolumeGroup takes a labelled disk to the state Formatted. Until then no volume is put on it, and LVM is shown it
// only here.
func (w *worker) joinVolumeGroup() error {
	wipe := func() error {
		device, err := w.claim.Open(w.ctx, blockdev.Exclusive)
		if err != nil {
			return err
		}
		defer device.Close()
		if err := w.claim.CheckLabel(device); err != nil {
			return err
		}
		return blockdev.Zero(device, 0, blockdev.MiB)
	}
	return w.claim.Tool().Join(w.ctx, w.claim.Member(), w.claim.Bytes, wipe, func() error { return w.save(deviceapi.Formatted) })
}

// serveVolumeGroup makes the claim on a disk of a volume group ready. The plugin activates what it needs.
func (w *worker) serveVolumeGroup() error {
	if w.claim.State == deviceapi.Ready {
		w.undescribed = w.describePool()
		return nil
	}
	// Only the label names the volume group for another host, so the disk takes no volume until it does.
	if err := w.describePool(); err != nil {
		return err
	}
	if w.claim.State == deviceapi.Adopting {
		if err := w.claim.Tool().Inspect(w.ctx, w.holdLogicalVolumes); err != nil {
			return err
		}
	}
	return w.save(deviceapi.Ready)
}

func (w *worker) holdLogicalVolumes(report *lvm.Report, err error) error {
	if err != nil {
		return err
	}
	disk := w.claim.Member().UUID
	if _, isIn := report.Disk(disk); !isIn {
		return fmt.Errorf("it was dropped from the volume group %s while it was away", report.Name)
	}
	ids, _ := report.On(disk)
	for _, id := range ids {
		err = errors.Join(err, w.claim.AddVolume(id))
	}
	return err
}

// beginLeaving is Claim.BeginRelease for a disk of a volume group, where LVM has the last word on what it holds.
func (m *Manager) beginLeaving(c *claim.Claim, force bool) error {
	return c.Tool().Inspect(m.lifetime, func(report *lvm.Report, err error) error {
		if err != nil && !c.Abandoned {
			return conflict("%s is not released: %v", c.DeviceID, err)
		} else if err != nil {
			return c.BeginRelease(force)
		}
		switch ids, foreign := report.On(c.Member().UUID); {
		case len(ids) > 0 && !force:
			return &claim.InUseError{Volumes: ids}
		case len(foreign) > 0:
			return conflict("%s is not released: it holds %s, which Stowage did not make", c.DeviceID, strings.Join(foreign, ", "))
		case len(report.Missing()) > 0 && !c.Abandoned:
			return conflict("%s is not released: its volume group lacks a disk, which must come back or be released first", c.DeviceID)
		}
		return c.BeginRelease(force)
	})
}

// leaveVolumeGroup takes a disk that is being released out of its group.
func (w *worker) leaveVolumeGroup(absence error) error {
	tool, disk := w.claim.Tool(), w.claim.Member().UUID
	switch {
	case errors.Is(absence, blockdev.ErrMissing), errors.Is(absence, claim.ErrNotLabelled):
		return tool.Forget(w.ctx, disk, w.evict)
	case w.claim.Abandoned || absence != nil:
		// Its volumes are whole, and another host may have them. So the group stays as it is, and lacks the disk.
		return nil //nolint:nilerr // The absence is a finding, not a failure.
	}
	return tool.Leave(w.ctx, disk)
}

// evict unmounts a logical volume that has lost its disk for good.
func (w *worker) evict(device uint64) error {
	d := &found{number: fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device))}
	d.Path = fmt.Sprint("/dev/dm-", unix.Minor(device))
	mounts, err := mountsOf(d)
	for _, at := range slices.Backward(mounts) {
		err = errors.Join(err, mounttable.Unmount(w.ctx, at, unix.MNT_DETACH))
	}
	return err
}

// isHeldByOurVolumes reports whether a disk is in use, and only by logical volumes that Stowage made.
func (d *found) isHeldByOurVolumes() bool {
	return len(d.uses) == 1 && len(d.holders) > 0 && !slices.ContainsFunc(d.holders, func(name string) bool {
		return !lvm.IsOurDevice(blockdev.Attribute(d.sysDir+"/holders/"+name, "dm/name"))
	})
}
