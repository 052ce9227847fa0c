package mountdir

import (
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/erase"
)

const zeroChunk = 4 << 20

func (d Dir) Wipe(ctx context.Context, id string, device, inode uint64) error {
	_, target := d.Paths(id)
	// From here on all paths are relative to this handle, whatever happens to the target.
	handle, err := os.OpenFile(target, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer handle.Close()
	if err := checkUnchanged(handle, device, inode); err != nil {
		return err
	}
	// Shut out the last user first, so that it cannot leave new files for the next one.
	if err := d.Admit(id, nil); err != nil {
		return err
	}
	if err := erase.Contents(ctx, handle); err != nil {
		return err
	}
	// Sync the filesystem, or a power cut could bring the files back for the next user.
	root, err := unix.Openat(int(handle.Fd()), ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	return unix.Syncfs(root)
}

// Zero writes real zeros. A discard would be faster, but a device need not forget what it discards.
func (d Dir) Zero(ctx context.Context, id string, device, inode uint64) error {
	_, target := d.Paths(id)
	// O_EXCL refuses a device on which a filesystem is mounted.
	disk, err := os.OpenFile(target, os.O_WRONLY|unix.O_EXCL, 0)
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := checkUnchanged(disk, device, inode); err != nil {
		return err
	}
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	zeros := make([]byte, zeroChunk)
	for offset := int64(0); offset < size; offset += zeroChunk {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := disk.WriteAt(zeros[:min(zeroChunk, size-offset)], offset); err != nil {
			return err
		}
	}
	return disk.Sync()
}

// checkUnchanged makes sure that an opened target is the one that Inspect identified.
func checkUnchanged(target *os.File, device, inode uint64) error {
	var found unix.Stat_t
	if err := unix.Fstat(int(target.Fd()), &found); err != nil {
		return err
	}
	if found.Dev != device || max(found.Ino, 1) != inode {
		return fmt.Errorf("%s is no longer the volume", target.Name())
	}
	return nil
}
