package plugin

import (
	"context"
	"os"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

// openImage is an image that is being copied.
type openImage struct {
	image
	tenancy
	// file is locked unless there is a loop device, which then has the lock.
	file *os.File
}

func (m image) openOriginal(ctx context.Context) (original, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	file, loop, err := m.seize(ctx)
	if err != nil {
		return nil, err
	}
	o := &openImage{image: m, file: file}
	if loop == nil {
		return o, nil
	}
	if err = o.flush(m.v, loop.File); err == nil {
		o.file, err = m.open()
	}
	if err != nil {
		o.close()
		return nil, err
	}
	return o, nil
}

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

func (o *openImage) close() {
	o.file.Close()
	o.tenancy.close()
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
	return m.p.tryToRenewUUID(ctx, m.v, loop.File)
}

func (m image) thaw() {
	if loop, _ := m.findLoop(); loop != nil {
		defer loop.Close()
		if m.v.Access != blockAccess {
			blockdev.ThawDevice(loop.File)
		}
	}
}
