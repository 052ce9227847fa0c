package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
)

// image is a volume in a preallocated file.
//
// Whatever writes to the file holds a lock on it: mkfs inherits the lock, and a loop device keeps it for as long as
// it is attached. So no kill can lead to two loop devices on one image, or to a mount under a stray mkfs.
type image struct{ shelved }

func (m image) fileName() string { return m.v.ID + claim.ImageSuffix }

func (m image) path() (string, error) {
	s, err := m.p.shelfOf(*m.v)
	return filepath.Join(s.data, m.fileName()), err
}

func (m image) allocate() error {
	path, err := m.path()
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if m.v.Access == blockAccess && m.v.Source == "" {
		m.v.Sector = blockdev.DirectSector(f)
	}
	if m.v.Source == "" {
		// Blocks that are allocated but unwritten read as zeros, whatever an earlier volume left in them.
		if err := errors.Join(blockdev.Preallocate(f, 0, m.v.Bytes), f.Truncate(m.v.Bytes)); err != nil {
			return err
		}
	}
	return errors.Join(f.Sync(), durable.SyncDir(filepath.Dir(path)))
}

func (m image) open() (*os.File, error) {
	path, err := m.path()
	if err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
}

// findLoop returns nil if the image has no loop device.
func (m image) findLoop() (*blockdev.Loop, error) {
	path, err := m.path()
	if err != nil {
		return nil, err
	}
	return blockdev.FindLoop(path)
}

// refill allocates any holes, as a copy of the pool may have.
func (m image) refill(f *os.File) {
	var stat unix.Stat_t
	if unix.Fstat(int(f.Fd()), &stat) == nil && stat.Blocks*512 >= m.v.Bytes {
		return
	}
	if err := blockdev.FillHoles(f, m.v.Bytes); err != nil {
		m.p.config.Log.WithError(err).Warn("the image has holes, so writes to it may fail when its pool is full")
	}
}

func (m image) check() error {
	path, err := m.path()
	if err != nil {
		return err
	}
	info, err := lstatStorage(path)
	if err == nil && info.Size() != m.v.Bytes && (!m.v.Growing || info.Size() > m.v.Bytes) {
		err = fmt.Errorf("%s has %d bytes, and should have %d", path, info.Size(), m.v.Bytes)
	}
	return err
}

// seize returns the image's loop device if it has one, and otherwise the image, open and locked.
func (m image) seize(ctx context.Context) (file *os.File, loop *blockdev.Loop, err error) {
	if file, err = m.open(); err != nil {
		return nil, nil, err
	}
	path := file.Name()
	err = claim.WhileBusy(ctx, func() (err error) {
		// A loop device that someone attached by hand holds no lock.
		if loop, err = blockdev.FindLoop(path); loop != nil || err != nil {
			return err
		}
		if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
			return unix.EBUSY
		}
		return err
	})
	if loop == nil && err == nil {
		return file, nil, nil
	}
	file.Close()
	if errors.Is(err, unix.EBUSY) {
		err = refused("another process has locked %s", path)
	}
	return nil, loop, err
}

func (m image) owns(device uint64) bool {
	return filepath.Base(blockdev.BackingFile(blockdev.SysDir(device))) == m.fileName()
}

func (m image) isAt(path string) bool { return owner(m.owns).isAt(path) }

func (m image) publish(ctx context.Context, at publication) error {
	if done, err := owner(m.owns).published(at); done || err != nil {
		return err
	}
	if err := m.check(); err != nil {
		return err
	}
	file, loop, err := m.seize(ctx)
	if err != nil {
		return err
	}
	fresh := m.v.State != ready
	if loop == nil {
		defer file.Close()
		if loop, err = m.attach(ctx, file); err != nil {
			return err
		}
	}
	defer loop.Close()
	if m.v.State != ready {
		return refused("volume %s is not yet formatted, but someone has attached it to %s", m.v.ID, loop.Name())
	}
	// Someone else may have attached the device.
	if err := loop.RefuseDiscards(); err != nil {
		return err
	}
	access, err := m.v.accessFor(ctx, at, loop.File)
	if err != nil {
		return err
	}
	if err := m.p.catchUp(ctx, m.v, loop.File, access, func() error { return m.fitOn(ctx, loop, access) }); err != nil {
		return err
	}
	switch access {
	case blockAccess:
		if err := errors.Join(m.keepSector(loop), loop.Persist()); err != nil {
			return errors.Join(err, m.detachIfUnbound())
		}
	case blockdev.Ext4:
		// The inode tables that a growth adds are zeros already. Zeroing them again would punch holes in the image.
		at.options.data = strings.TrimSuffix("noinit_itable,"+at.options.data, ",")
	}
	if err := mount(ctx, loop.File, access, at); err != nil {
		return errors.Join(err, m.detachIfUnbound())
	}
	if access == blockdev.Ext4 {
		// ext4 may zero short gaps in preallocated files, which a loop device does by punching holes.
		_ = os.WriteFile("/sys/fs/ext4/"+filepath.Base(loop.Name())+"/extent_max_zeroout_kb", []byte("0"), 0)
	}
	if fresh {
		hideLostAndFound(at.target)
	}
	return m.p.learnAccess(m.v, access)
}

func (m image) attach(ctx context.Context, file *os.File) (*blockdev.Loop, error) {
	if err := m.p.format(ctx, m.v, file); err != nil {
		return nil, err
	}
	m.refill(file)
	sector, err := m.sector(file)
	if err != nil {
		return nil, err
	}
	loop, err := blockdev.Attach(file, blockdev.LoopOptions{SectorSize: sector, KeepBlocks: true})
	if err != nil {
		return nil, err
	}
	if err := loop.RefuseDiscards(); err != nil {
		return nil, errors.Join(err, loop.Close())
	}
	return loop, nil
}

// sector returns the sector size for the image's loop device.
func (m image) sector(file *os.File) (uint32, error) {
	if m.v.Access != blockAccess && m.v.Access != "" {
		return blockdev.FilesystemSector(file)
	}
	sector := m.v.knownSector()
	if sector == 0 {
		// With no record of its access, the image may hold an ext4 that needs small sectors.
		if needed, err := blockdev.FilesystemSector(file); err != nil || needed < blockdev.DirectSector(file) {
			return needed, err
		}
	}
	return sector, nil
}

// knownSector is the sector size of a block volume, or 0 if it has so far been the kernel's choice. Records of format
// 1 have none, and their volumes had small sectors if they were small.
func (v volume) knownSector() uint32 {
	if v.Sector == 0 && v.Bytes < 16*blockdev.MiB {
		return blockdev.SmallSector
	}
	return v.Sector
}

// keepSector records the sector size of a block volume that has none, so that another kernel or disk gives it the same.
func (m image) keepSector(loop *blockdev.Loop) (err error) {
	if m.v.Sector != 0 || m.v.unread != nil {
		return nil //nolint:nilerr // The next mount records it.
	}
	if m.v.Sector, err = blockdev.SectorSize(loop.File); err != nil {
		return err
	}
	return m.p.save(*m.v)
}

func (m image) unpublish(ctx context.Context, target string) error {
	// A block volume's node is left dangling if someone detaches its device.
	ownsOrDangles := func(device uint64) bool {
		return m.owns(device) || m.v.Access == blockAccess && blockdev.Attribute(blockdev.SysDir(device), "size") == "0"
	}
	if err := owner(ownsOrDangles).unmount(ctx, target); err != nil {
		return err
	}
	return m.detachIfUnbound()
}

// detachIfUnbound frees a block volume's loop device after its last publication. A filesystem's frees itself.
func (m image) detachIfUnbound() error {
	if m.v.Access != blockAccess && m.v.Access != "" {
		return nil
	}
	loop, err := m.findLoop()
	if errors.Is(err, claim.ErrGone) || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if loop == nil {
		return err
	}
	return detachUnlessBound(loop)
}

// seizeIdle returns the image, open and locked, unless the volume is in use.
func (m image) seizeIdle(ctx context.Context) (file *os.File, err error) {
	if err := m.detachIfUnbound(); err != nil {
		return nil, err
	}
	err = claim.WhileBusy(ctx, func() (err error) {
		var loop *blockdev.Loop
		if file, loop, err = m.seize(ctx); loop != nil {
			return errors.Join(unix.EBUSY, loop.Close())
		}
		return err
	})
	if errors.Is(err, unix.EBUSY) {
		return nil, inUse(m.v)
	}
	return file, err
}

func (m image) attachIdle(ctx context.Context) (*os.File, error) {
	file, err := m.seizeIdle(ctx)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return fileOf(m.attach(ctx, file))
}

func fileOf(loop *blockdev.Loop, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	return loop.File, nil
}

func (m image) empty(ctx context.Context) error {
	file, err := m.seizeIdle(ctx)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := errors.Join(file.Truncate(0), file.Truncate(m.v.Bytes)); err != nil {
		return err
	}
	m.refill(file)
	if err := file.Sync(); err != nil {
		return err
	}
	return m.p.markEmptied(m.v)
}

// freeBlocks empties an image that is about to be removed, unless it has another name. xfs frees a removed file's
// blocks in the background, so the pool would for a while refuse a volume that fits.
func freeBlocks(image *os.File) {
	var stat unix.Stat_t
	if unix.Fstat(int(image.Fd()), &stat) == nil && stat.Nlink == 1 {
		_ = image.Truncate(0) // The removal frees them anyway.
	}
}

func (m image) erase(ctx context.Context) error {
	path, err := m.path()
	if err != nil {
		return err
	}
	file, err := m.seizeIdle(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err = m.p.beginErase(m.v)
	if file != nil {
		if err == nil {
			freeBlocks(file)
		}
		file.Close()
	}
	if err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}
