package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

// zeroStep is how much of a disk is zeroed between two records of the progress.
const zeroStep = 256 * blockdev.MiB

// disk is a volume that is a whole claimed device. Its ID is the one that the device had when it was claimed.
//
// A filesystem ends before the label, and a block volume's tenant gets a fence that does.
type disk struct {
	p *Plugin
	v *volume
}

func (disk) allocate() error { return errors.New("a disk is claimed, not created") }

func (m disk) prepareGrowth() error {
	return refused("volume %s is a whole disk, which cannot grow: move its data to a larger volume", m.v.ID)
}

func (disk) grow() error { return nil }

func (disk) fit(context.Context) error { return nil }

func (m disk) openOriginal(context.Context) (original, error) {
	return nil, refused("volume %s is a whole disk, which has no room for a snapshot and cannot be cloned", m.v.ID)
}

func (m disk) seal(context.Context) error { return m.allocate() }

func (disk) thaw() {}

func (m disk) check() error {
	c, err := m.p.claimOf(*m.v)
	if err == nil && (c.Name == "" || blockdev.Identity("/sys/class/block/"+c.Name) != c.DeviceID) {
		err = fmt.Errorf("%s: %w", c.DeviceID, blockdev.ErrMissing)
	}
	return err
}

func (m disk) owns(device uint64) bool {
	sysDir := blockdev.SysDir(device)
	if name, err := os.Readlink(sysDir); err == nil && blockdev.IsFence(filepath.Base(name), m.v.Claim) {
		return true
	}
	id := m.v.ID
	if c, err := m.p.config.Claims.Get(m.v.Claim); err == nil {
		id = c.DeviceID
	}
	return blockdev.Identity(sysDir) == id
}

func (m disk) isAt(path string) bool { return owner(m.owns).isAt(path) }

// open opens the very device that was claimed.
func (m disk) open(ctx context.Context, access blockdev.Access) (*os.File, error) {
	c, err := m.p.claimOf(*m.v)
	if err != nil {
		return nil, err
	}
	device, err := c.Open(ctx, access)
	if errors.Is(err, unix.EBUSY) {
		return nil, inUse(m.v)
	} else if err != nil {
		return nil, err
	}
	if m.v.Exposed {
		return device, nil
	}
	if err := c.CheckLabel(device); err != nil {
		device.Close()
		return nil, err
	}
	return device, nil
}

func (m disk) publish(ctx context.Context, at publication) error {
	if done, err := owner(m.owns).published(at); done || err != nil {
		return err
	}
	if err := m.p.handOut(m.v); err != nil {
		return err
	}
	fresh := m.v.State != ready
	if fresh {
		if err := m.prepare(ctx, settle(at.access)); err != nil {
			return err
		}
	}
	device, err := m.open(ctx, blockdev.Shared)
	if err != nil {
		return err
	}
	defer device.Close()
	access, err := m.v.accessFor(ctx, at, device)
	if err != nil {
		return err
	}
	if access == blockAccess && !m.v.Exposed {
		return m.publishFenced(ctx, device, at)
	}
	if err := m.allowAmendments(); err != nil {
		return err
	}
	if err := mount(ctx, device, access, at); err != nil {
		return err
	}
	if fresh {
		hideLostAndFound(at.target)
		m.reserveAmendment(device)
	}
	return m.p.learnAccess(m.v, access)
}

func (m disk) publishFenced(ctx context.Context, device *os.File, at publication) error {
	fence, err := m.fence(ctx, device)
	if err != nil {
		return err
	}
	defer fence.Close()
	if err := fence.Persist(); err != nil {
		return err
	}
	if err := mount(ctx, fence.File, blockAccess, at); err != nil {
		return errors.Join(err, m.detachIfUnbound())
	}
	return nil
}

// fence returns the device's one fence, which it attaches if there is none.
func (m disk) fence(ctx context.Context, device *os.File) (*blockdev.Loop, error) {
	fence, err := blockdev.FindFence(m.v.Claim)
	if err != nil {
		return nil, err
	}
	if fence != nil {
		if live, err := fence.IsOn(device); err != nil {
			return nil, errors.Join(err, fence.Close())
		} else if live {
			return fence, nil
		}
		// The fence is left from before the disk was unplugged. Replace it, unless it is still published.
		if bound, err := nodeIsBound(fence.File); bound || err != nil {
			return nil, errors.Join(cmp.Or(err, inUse(m.v)), fence.Close())
		}
		if err := fence.Detach(); err != nil {
			return nil, err
		}
	}
	held, err := m.open(ctx, blockdev.Exclusive)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	return blockdev.Fence(held, m.v.Claim)
}

// detachIfUnbound frees the fence after the volume's last publication.
func (m disk) detachIfUnbound() error {
	fence, err := blockdev.FindFence(m.v.Claim)
	if fence == nil {
		return err
	}
	return detachUnlessBound(fence)
}

// prepare probes the device and readies it for its first tenant, under one exclusive hold.
func (m disk) prepare(ctx context.Context, access string) error {
	device, err := m.open(ctx, blockdev.Exclusive)
	if err != nil {
		return err
	}
	defer device.Close()
	if m.v.State == blank {
		content, err := blockdev.Probe(ctx, device)
		if err != nil {
			return fmt.Errorf("cannot tell whether %s is blank: %w", m.v.ID, err)
		} else if !content.Empty() {
			return refused("%s was blank when it was claimed, but now holds %s: it is left as it is", m.v.ID, content)
		}
		m.v.Access = access
		if err := m.p.advance(m.v, preparing); err != nil {
			return err
		}
	}
	if m.v.Access == blockAccess {
		// Zero the whole device. The probe checked only its ends, and a block volume's tenant can read all of it.
		err = m.zero(ctx, device)
	} else {
		err = blockdev.FormatDevice(context.WithoutCancel(ctx), device,
			blockdev.Filesystem{Type: m.v.Access, UUID: m.v.Claim})
	}
	if err != nil {
		return err
	}
	return m.p.advance(m.v, ready)
}

// zero clears all but the label. It can take hours, so a repeated call goes on where the last one stopped.
func (m disk) zero(ctx context.Context, device *os.File) error {
	size, err := blockdev.Size(device)
	if err != nil {
		return err
	}
	for end := blockdev.LabelOffset(size); m.v.Zeroed < end; {
		length := min(zeroStep, end-m.v.Zeroed)
		if err := blockdev.Zero(device, m.v.Zeroed, length); err != nil {
			return err
		}
		m.v.Zeroed += length
		if err := errors.Join(m.p.save(*m.v), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (m disk) unpublish(ctx context.Context, target string) error {
	ownsOrUnplugged := func(device uint64) bool {
		size := blockdev.Attribute(blockdev.SysDir(device), "size")
		// Major 0 is for filesystems that never had a device.
		return m.owns(device) || unix.Major(device) != 0 && (size == "" || size == "0")
	}
	if err := owner(ownsOrUnplugged).unmount(ctx, target); err != nil {
		return err
	}
	return m.detachIfUnbound()
}

func (m disk) attachIdle(ctx context.Context) (*os.File, error) {
	device, err := m.open(ctx, blockdev.Exclusive)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	return fileOf(blockdev.AttachBeforeLabel(device))
}

// empty makes a new filesystem, or zeroes a block volume.
func (m disk) empty(ctx context.Context) error {
	if m.v.Exposed {
		return refused("volume %s reaches its disk's label, and can be emptied only by deleting it", m.v.ID)
	}
	if err := m.detachIfUnbound(); err != nil {
		return err
	}
	// Move the identity out of the filesystem before that is erased. If that fails, mark it lost, since the label may
	// have an earlier owner's.
	if m.applyAmendment(ctx) != nil {
		m.v.identity, m.v.IdentityLost = nil, true
	}
	idle, err := m.open(ctx, blockdev.Exclusive)
	if err != nil {
		return err
	}
	idle.Close()
	if m.v.State == ready {
		m.v.Access, m.v.Amendment, m.v.Zeroed = settle(m.v.Access), "", 0
		if err := m.p.advance(m.v, preparing); err != nil {
			return err
		}
	}
	if err := m.prepare(ctx, m.v.Access); err != nil || m.v.Access == blockAccess {
		return err
	}
	// Go back to preparing, so that the next publication treats it as a new disk.
	return m.p.advance(m.v, preparing)
}

func (m disk) erase(ctx context.Context) error {
	if m.v.State == blank {
		return nil
	}
	if err := m.detachIfUnbound(); err != nil {
		return err
	}
	device, err := m.open(ctx, blockdev.Exclusive)
	if err != nil {
		return err
	}
	defer device.Close()
	if bound, err := nodeIsBound(device); err != nil {
		return err
	} else if bound {
		return inUse(m.v)
	}
	if m.v.Exposed {
		// Write the label back first, so that a wipe which is resumed can be sure of the device.
		if err := blockdev.WriteLabel(device, m.v.Claim); err != nil {
			return err
		}
		m.v.Exposed = false
	}
	if err := m.p.beginErase(m.v); err != nil {
		return err
	}
	if err := m.zero(ctx, device); err != nil {
		return err
	}
	return blockdev.DropPartitions(ctx, device)
}
