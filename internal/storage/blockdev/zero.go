package blockdev

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Zero durably makes a range of a device read as zeros, by the fastest means that guarantees it.
func Zero(device *os.File, offset, length int64) error {
	fd := int(device.Fd())
	// On a block device, a hole is a write of zeros that the hardware does by itself.
	if unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length) != nil {
		if err := unix.Fallocate(fd, unix.FALLOC_FL_ZERO_RANGE|unix.FALLOC_FL_KEEP_SIZE, offset, length); err != nil {
			return fmt.Errorf("zero %s: %w", device.Name(), err)
		}
	}
	return device.Sync()
}

// Discard tells a device that its first bytes are no longer needed.
func Discard(device *os.File, length int64) error {
	span := [2]uint64{0, uint64(length)}
	return os.NewSyscallError("discard "+device.Name(), ioctl(device, unix.BLKDISCARD, unsafe.Pointer(&span)))
}

// Zap erases every signature on a device that the caller holds exclusively, and its first and last MiB.
func Zap(ctx context.Context, device *os.File) error {
	size, err := Size(device)
	if err != nil {
		return err
	}
	// Without --force, wipefs would want an exclusive hold of its own.
	if _, err := runTool(ctx, device, "wipefs", "--all", "--force", "--quiet"); err != nil {
		return err
	}
	length := min(size, MiB)
	if err := Zero(device, 0, length); err != nil {
		return err
	}
	return Zero(device, size-length, length)
}

// DropPartitions makes the kernel forget the partitions of a device whose table is gone.
func DropPartitions(ctx context.Context, device *os.File) error {
	number, err := Number(device)
	if err != nil {
		return err
	}
	if partitions, _ := filepath.Glob(SysDir(number) + "/*/partition"); len(partitions) == 0 {
		return nil
	}
	// partx finds the partitions by the device's name. While the file is open, no other device can get that name.
	partx, err := FindTool("partx")
	if err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, partx, "--delete", device.Name()).CombinedOutput(); err != nil {
		return &toolError{"partx", strings.TrimSpace(string(out)), err}
	}
	return nil
}
