package mountdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/stowage/stowage/internal/base/mounttable"
	"golang.org/x/sys/unix"
)

// ErrFailed means that a filesystem is still mounted, but has shut down or turned read-only after an error.
var ErrFailed = errors.New("the volume's filesystem has failed")

// CheckHealth tests a filesystem with a write that changes nothing. A read would not do, since a failed filesystem may
// still answer from its cache.
func (d Dir) CheckHealth(id string) error {
	_, target := d.Paths(id)
	switch err := unix.Removexattr(target, "user.stowage.never-set"); {
	case errors.Is(err, unix.EIO), errors.Is(err, unix.EUCLEAN):
		return fmt.Errorf("%w: a write gives %w", ErrFailed, err)
	case errors.Is(err, unix.EROFS):
		if meant, err := isMountedReadOnly(target); meant || err != nil {
			return err
		}
		return fmt.Errorf("%w: it has turned read-only", ErrFailed)
	case hasLostItsDisk(target):
		return fmt.Errorf("%w: the disk under it was removed", ErrFailed)
	default:
		return nil
	}
}

// blockDevices is a variable for tests, which cannot remove a disk.
var blockDevices = "/sys/dev/block"

// hasLostItsDisk looks for a filesystem's disk, also behind a loop device. The filesystem itself notices the loss only
// when it next writes, and a disk that comes back is another device.
func hasLostItsDisk(path string) bool {
	const loopMajor = 7
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return false
	}
	name, gone := findDevice(stat.Dev)
	if gone || unix.Major(stat.Dev) != loopMajor {
		return gone
	}
	loop, err := os.Open("/dev/" + name)
	if err != nil {
		return false
	}
	defer loop.Close()
	info, err := unix.IoctlLoopGetStatus64(int(loop.Fd()))
	if err != nil {
		return errors.Is(err, unix.EIO) // The filesystem with the image has shut down.
	}
	_, gone = findDevice(info.Device)
	return gone
}

// findDevice returns a block device's name. It is not gone if the number is no disk's, or there is no sysfs to ask.
func findDevice(number uint64) (name string, gone bool) {
	link, err := os.Readlink(fmt.Sprintf("%s/%d:%d", blockDevices, unix.Major(number), unix.Minor(number)))
	if errors.Is(err, fs.ErrNotExist) && unix.Major(number) != 0 {
		return "", unix.Access(blockDevices, unix.F_OK) == nil
	}
	return filepath.Base(link), false
}

// isMountedReadOnly reads the mount's own flag, which the kernel leaves alone when a filesystem stops writing after an
// error.
func isMountedReadOnly(path string) (bool, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return false, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.ParentsFilter(resolved))
	return slices.Contains(strings.Split(mounttable.Holder(mounts, resolved).Options, ","), "ro"), err
}
