package plugin

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/stowage/stowage/internal/storage/blockdev"
)

func (m image) prepareGrowth() error {
	m.v.Growing, m.v.Sector = true, m.v.knownSector()
	return m.check()
}

func (m image) grow() error {
	file, err := m.open()
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := blockdev.Size(file)
	if err != nil {
		return err
	}
	// The blocks come first and the size in one step, so that the image never has a size in between.
	if err := blockdev.Preallocate(file, size, m.v.Bytes-size); err != nil {
		return errors.Join(err, file.Truncate(size))
	}
	if err := file.Truncate(max(size, m.v.Bytes)); err != nil {
		return err
	}
	return file.Sync()
}

func (m image) fit(ctx context.Context) error {
	if err := m.grow(); err != nil {
		return err
	}
	loop, err := m.findLoop()
	if err != nil {
		return err
	} else if loop == nil {
		return refused("volume %s is not attached", m.v.ID)
	}
	defer loop.Close()
	return m.fitOn(ctx, loop, m.v.Access)
}

// fitOn makes a loop device, and any filesystem on it, as large as the image.
func (m image) fitOn(ctx context.Context, loop *blockdev.Loop, access string) error {
	if err := loop.Refit(); err != nil || access == blockAccess {
		return err
	}
	fsType, err := m.v.filesystemOn(ctx, loop)
	if err != nil {
		return err
	}
	if isMounted(loop) {
		err = blockdev.GrowMounted(loop.File, fsType)
	} else {
		// A check of a large filesystem can take longer than the caller waits.
		err = blockdev.GrowIdle(context.WithoutCancel(ctx), loop.File, fsType)
	}
	if err != nil {
		return refused("volume %s is larger, but its filesystem is not yet: %v", m.v.ID, err)
	}
	// Growth zeroes some of the new blocks, which a loop device does by punching holes.
	file, err := m.open()
	if err != nil {
		return err
	}
	m.refill(file)
	return file.Close()
}

func isMounted(loop *blockdev.Loop) bool {
	return blockdev.MountedType(filepath.Base(loop.Name())) != ""
}

// catchUp does what a clone or a growth has left for the next mount.
func (m image) catchUp(ctx context.Context, loop *blockdev.Loop, access string) error {
	if !m.v.SharesUUID && !m.v.Growing || m.v.unread != nil {
		return nil //nolint:nilerr // A record that cannot be read does not stop a mount.
	}
	if m.v.SharesUUID && access != blockAccess && !isMounted(loop) {
		if err := m.renewUUID(context.WithoutCancel(ctx), loop); err != nil {
			return err
		}
	}
	if m.v.Growing {
		err := m.grow()
		if err == nil {
			err = m.fitOn(ctx, loop, access)
		}
		// A volume that cannot grow must still give its data. NodeExpandVolume reports the failure.
		if m.v.Growing = err != nil; err != nil {
			m.p.config.Log.WithField("volume", m.v.ID).WithError(err).Warn("it keeps its old size for now")
		}
	}
	return m.p.save(*m.v)
}
