package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrGrowsUnmounted means that a filesystem cannot grow while it is mounted as it is.
var ErrGrowsUnmounted = errors.New("the filesystem grows when it is next mounted")

const (
	ext4ResizeFS  = 0x40086610
	xfsGeometryV1 = 0x80705864
	xfsGrowData   = 0x4010586e
)

func ioctl(f *os.File, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}

// GrowMounted makes the filesystem of a device fill it, by a journalled change. If nothing has mounted the filesystem,
// it is mounted meanwhile.
func GrowMounted(device *os.File, fsType string) error {
	size, err := Size(device)
	if err != nil {
		return err
	}
	root, err := openRoot(device, fsType, false)
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("it is mounted read-only, so %w", ErrGrowsUnmounted)
	} else if err != nil {
		return err
	}
	defer root.Close()
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(root.Fd()), &stat); err != nil {
		return fmt.Errorf("inspect %s: %w", device.Name(), err)
	}
	blocks := uint64(size / stat.Bsize)
	if fsType == XFS {
		err = growXFS(root, blocks)
	} else if err = ioctl(root, ext4ResizeFS, unsafe.Pointer(&blocks)); errors.Is(err, unix.EPERM) {
		return fmt.Errorf("a mounted ext4 grows only with CAP_SYS_RESOURCE and no errors, so %w", ErrGrowsUnmounted)
	}
	if err != nil {
		return fmt.Errorf("grow the %s on %s: %w (see dmesg)", fsType, device.Name(), err)
	}
	return SyncFilesystem(root)
}

func growXFS(root *os.File, blocks uint64) error {
	var geometry struct {
		_               [7]uint32
		maxInodePercent uint32
		blocks          uint64
		_               [72]byte
	}
	if err := ioctl(root, xfsGeometryV1, unsafe.Pointer(&geometry)); err != nil || geometry.blocks >= blocks {
		return err
	}
	request := struct {
		blocks          uint64
		maxInodePercent uint32
	}{blocks, geometry.maxInodePercent}
	return ioctl(root, xfsGrowData, unsafe.Pointer(&request))
}

// GrowIdle makes a filesystem that nothing has mounted fill its device.
func GrowIdle(ctx context.Context, device *os.File, fsType string) error {
	err := GrowMounted(device, fsType)
	if err := awaitUnmount(ctx, device); err != nil {
		return err
	}
	if !errors.Is(err, ErrGrowsUnmounted) || fsType != Ext4 {
		return err
	}
	c := &checker{ctx: ctx, device: device, name: "e2fsck"}
	if status, err := c.preenExt4(); err != nil {
		return err
	} else if status > 1 {
		return fmt.Errorf("the filesystem needs stowage volume repair before it can grow: %s", &c.output)
	}
	// Stopped half-way, resize2fs leaves damage. So it outlives this process, and has no pipe to it.
	cmd, err := toolCommand(context.WithoutCancel(ctx), device, "resize2fs")
	if err != nil {
		return err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("resize2fs %s: %w", device.Name(), err)
	}
	return device.Sync()
}

// awaitUnmount waits for the end of a mount by openRoot, which a child between fork and exec can put off.
func awaitUnmount(ctx context.Context, device *os.File) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		held, err := os.OpenFile(device.Name(), os.O_RDONLY|unix.O_EXCL, 0)
		if err == nil {
			return held.Close()
		} else if !errors.Is(err, unix.EBUSY) || ctx.Err() != nil {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}
