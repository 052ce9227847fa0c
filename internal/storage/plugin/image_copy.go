package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

// openImage is an image that is being copied.
type openImage struct {
	image
	// file is locked unless there is a loop device, which then has the lock.
	file *os.File
	loop *blockdev.Loop
	root *os.File
	// writes is the count of a loop device with no filesystem, unless uncounted says why there is none.
	writes    blockdev.WriteCount
	uncounted error
}

func (m image) openOriginal(ctx context.Context) (_ original, err error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	o := &openImage{image: m}
	if o.file, o.loop, err = m.seize(ctx); err != nil {
		return nil, err
	}
	if o.loop != nil {
		if err := o.flush(); err != nil {
			o.close()
			return nil, refused("cannot flush volume %s: %v", m.v.ID, err)
		}
	}
	return o, nil
}

// flush writes out what the tenant has left in the cache, so that the copy has it and the pause is short.
func (o *openImage) flush() (err error) {
	if o.file, err = o.open(); err != nil {
		return err
	}
	// A filesystem that the tenant of a block volume has mounted is not Stowage's to freeze.
	if o.v.Access != blockAccess {
		if o.root, err = blockdev.OpenMounted(o.loop.File); err != nil {
			return err
		} else if o.root != nil {
			return blockdev.SyncFilesystem(o.root)
		}
	}
	err = o.loop.Sync()
	o.writes, o.uncounted = blockdev.CountWrites(o.loop.File)
	return err
}

func (o *openImage) filesystem() *os.File { return o.root }

// isAtomic holds for a reflink. Blocks are shared only on a claimed disk: anywhere else, another program could take
// the room that a write to a shared block needs.
func (o *openImage) isAtomic(to *volume) bool {
	var stat unix.Statfs_t
	return to.Claim != "" && to.Claim == o.v.Claim &&
		unix.Fstatfs(int(o.file.Fd()), &stat) == nil && stat.Type == unix.XFS_SUPER_MAGIC
}

func (o *openImage) headStart(ctx context.Context, to *volume) error {
	if !o.isAtomic(to) {
		return nil
	}
	file, err := image{shelved{o.p, to}}.open()
	if err != nil {
		return err
	}
	defer file.Close()
	return blockdev.ReflinkInSteps(ctx, file, o.file)
}

func (o *openImage) copyTo(ctx context.Context, to *volume) error {
	file, err := image{shelved{o.p, to}}.open()
	if err != nil {
		return err
	}
	defer file.Close()
	switch {
	case !o.isAtomic(to):
		return blockdev.CopyUsed(ctx, file, o.file)
	case o.isLive():
		return o.p.reflink(ctx, file, o.file)
	}
	return blockdev.ReflinkInSteps(ctx, file, o.file)
}

func (o *openImage) isLive() bool { return o.loop != nil }

func (o *openImage) checkUnchanged(context.Context) error {
	if o.loop == nil || o.root != nil {
		return nil
	}
	now, err := blockdev.CountWrites(o.loop.File)
	if err := errors.Join(o.uncounted, err); err != nil {
		return refused("cannot tell whether block volume %s is being written: %v", o.v.ID, err)
	}
	if !now.NoneSince(o.writes) {
		return refused("block volume %s was written during the copy, and cannot be frozen: stop its task first", o.v.ID)
	}
	return nil
}

func (o *openImage) close() {
	// Closing a nil file does nothing.
	o.root.Close()
	o.file.Close()
	if o.loop != nil {
		o.loop.Close()
	}
}

func (m image) seal(ctx context.Context) error {
	file, err := m.open()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Truncate(m.v.Bytes); err != nil {
		return err
	}
	if !m.v.isSnapshot() {
		if err := blockdev.FillHoles(file, m.v.Bytes); err != nil {
			return err
		}
	}
	if err := file.Sync(); err != nil || !m.v.SharesUUID || m.v.isSnapshot() {
		return err
	}
	loop, err := m.attach(ctx, file)
	if err != nil {
		return err
	}
	defer loop.Close()
	if err := m.renewUUID(ctx, loop); err != nil {
		// The clone of a damaged filesystem is still of use, to try a repair on.
		m.p.config.Log.WithField("volume", m.v.ID).WithError(err).Warn("its first publish will try again")
	}
	return ctx.Err()
}

func (m image) renewUUID(ctx context.Context, loop *blockdev.Loop) error {
	fsType, err := m.v.filesystemOn(ctx, loop)
	if err != nil {
		return err
	}
	if err := blockdev.RenewUUID(ctx, loop.File, fsType); err != nil {
		return fmt.Errorf("give the clone a UUID of its own (damage needs stowage volume repair): %w", err)
	}
	m.v.SharesUUID = false
	return nil
}

func (m image) thaw() {
	if loop, _ := m.findLoop(); loop != nil {
		defer loop.Close()
		if m.v.Access != blockAccess {
			blockdev.ThawDevice(loop.File)
		}
	}
}
