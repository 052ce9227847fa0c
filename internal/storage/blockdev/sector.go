package blockdev

import (
	"cmp"
	"encoding/binary"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// SmallSector is the sector size that every filesystem can use.
const SmallSector = 512

// DirectSector returns the smallest sector size with which a loop device has direct I/O to an image.
func DirectSector(image *os.File) uint32 {
	const largest = 4096
	var stat unix.Stat_t
	if unix.Fstat(int(image.Fd()), &stat) != nil {
		return SmallSector
	}
	// A partition has no queue of its own, and a filesystem with no device has none at all.
	dir := SysDir(stat.Dev)
	text := cmp.Or(Attribute(dir, "queue/logical_block_size"), Attribute(dir, "../queue/logical_block_size"))
	size, _ := strconv.ParseUint(text, 10, 32)
	return uint32(min(max(size, SmallSector), largest))
}

// FilesystemSector is DirectSector, unless the image holds an ext4 whose blocks are too small for that.
func FilesystemSector(image *os.File) (uint32, error) {
	const superblock, logBlockSize, magic, ext4Magic, log4096 = 1024, 24, 56, 0xef53, 2
	var fields [magic + 2]byte
	if _, err := image.ReadAt(fields[:], superblock); err != nil {
		return 0, err
	}
	if binary.LittleEndian.Uint16(fields[magic:]) == ext4Magic &&
		binary.LittleEndian.Uint32(fields[logBlockSize:]) < log4096 {
		return SmallSector, nil
	}
	return DirectSector(image), nil
}

// SectorSize returns a device's sector size.
func SectorSize(device *os.File) (uint32, error) {
	size, err := unix.IoctlGetUint32(int(device.Fd()), unix.BLKSSZGET)
	return size, os.NewSyscallError("read the sector size of "+device.Name(), err)
}
