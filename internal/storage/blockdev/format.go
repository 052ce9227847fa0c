package blockdev

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The filesystems that Stowage makes.
const (
	Ext4 = "ext4"
	XFS  = "xfs"
)

// Below this size, ext4 has room for a journal only with 1 KiB blocks.
const smallExt4 = 16 * MiB

// XFSPoolLabel is the label of an xfs that was made for a pool.
const XFSPoolLabel = "stowage-pool"

const fewFilesBytesPerInode = 512 << 10

// MinBytes returns the size of the smallest journalled filesystem of a type.
func MinBytes(fsType string) int64 {
	if fsType == XFS {
		return 300 * MiB
	}
	return 2 * MiB
}

// Filesystem describes a filesystem to make.
type Filesystem struct {
	Type string
	UUID string
	// Zeroed promises that the whole image reads as zeros, which spares writing them.
	Zeroed bool
	// Pool suits the filesystem to a few large images.
	Pool bool
}

// FormatImage makes a filesystem in an open image, durably, and discards nothing.
func FormatImage(ctx context.Context, image *os.File, fs Filesystem) error {
	size, err := Size(image)
	if err != nil {
		return err
	}
	if fs.Type == XFS {
		err = makeXFS(ctx, image, fs)
	} else {
		// Zero the inode tables now. If the kernel did it later, it would punch holes in the image through the loop
		// device.
		extended := "lazy_itable_init=0"
		if fs.Zeroed {
			extended = "assume_storage_prezeroed=1"
		}
		err = makeExt4(ctx, image, size, fs, extended)
		if fs.Zeroed && err != nil && strings.Contains(err.Error(), "Bad option") { // e2fsprogs before 1.47
			err = makeExt4(ctx, image, size, fs, "lazy_itable_init=0")
		}
	}
	if err != nil {
		return err
	}
	return image.Sync()
}

// FormatDevice makes a filesystem on a device that the caller holds exclusively, durably, and keeps the label.
func FormatDevice(ctx context.Context, device *os.File, fs Filesystem) error {
	size, err := Size(device)
	if err != nil {
		return err
	}
	// mkfs wants an exclusive hold of its own. It gets one on a loop device, so that the caller's never lapses.
	loop, err := AttachBeforeLabel(device)
	if err != nil {
		return err
	}
	if fs.Type == XFS {
		err = makeXFS(ctx, loop.File, fs)
	} else {
		err = makeExt4(ctx, loop.File, size, fs, "lazy_itable_init=1")
	}
	return errors.Join(err, loop.Sync(), loop.Close(), device.Sync())
}

func makeExt4(ctx context.Context, f *os.File, size int64, fs Filesystem, extended string) error {
	block := "4096"
	if size < smallExt4 {
		block = "1024"
	}
	args := []string{"-q", "-F", "-m", "0", "-b", block, "-U", fs.UUID, "-E", "nodiscard," + extended}
	if fs.Pool {
		args = append(args, "-i", strconv.Itoa(fewFilesBytesPerInode))
	}
	_, err := runTool(ctx, f, "mkfs.ext4", args...)
	return err
}

func makeXFS(ctx context.Context, f *os.File, fs Filesystem) error {
	// With the largest sector size, an image mounts whatever disk lies under it.
	args := []string{"-q", "-f", "-K", "-s", "size=4096", "-m", "uuid=" + fs.UUID}
	if fs.Pool {
		// By default a write to a shared block reserves its neighbours too, so an image could take more than its size.
		args = append(args, "-m", "reflink=1", "-d", "cowextsize=1", "-L", XFSPoolLabel)
	}
	_, err := runTool(ctx, f, "mkfs.xfs", args...)
	return err
}

// IsXFS reports whether a device starts like an xfs.
func IsXFS(device *os.File) (bool, error) {
	var magic [4]byte
	_ = unix.Fadvise(int(device.Fd()), 0, 0, unix.FADV_DONTNEED) // The cache may be older than the format.
	_, err := device.ReadAt(magic[:], 0)
	return string(magic[:]) == "XFSB", err
}

// HasFewFiles reports whether the ext4 on a device was made for a pool. Any other has at least four times the
// inodes.
func HasFewFiles(device *os.File) (bool, error) {
	const inodeCountOffset = 1024
	size, err := Size(device)
	if err != nil {
		return false, err
	}
	var count [4]byte
	if _, err := device.ReadAt(count[:], inodeCountOffset); err != nil {
		return false, err
	}
	return int64(binary.LittleEndian.Uint32(count[:])) <= 2*size/fewFilesBytesPerInode, nil
}
