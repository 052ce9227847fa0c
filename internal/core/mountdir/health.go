package mountdir

import (
	"errors"
	"fmt"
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
	default:
		return nil
	}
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
