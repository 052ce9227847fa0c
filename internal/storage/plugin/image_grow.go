package plugin

import (
	"context"
	"errors"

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
	if err := m.v.growFilesystem(ctx, loop.File); err != nil {
		return err
	}
	// Growth zeroes some of the new blocks, which a loop device does by punching holes.
	file, err := m.open()
	if err != nil {
		return err
	}
	m.refill(file)
	return file.Close()
}
