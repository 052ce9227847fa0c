package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/stowage/stowage/internal/base/mounttable"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// owner tells whether a device number is a volume's.
type owner func(device uint64) bool

// deviceAt returns the device whose filesystem, or whose node, is mounted on a path.
func deviceAt(path string) (device uint64, mounted bool, err error) {
	var stat unix.Stat_t
	switch err = unix.Lstat(path, &stat); {
	case errors.Is(err, unix.ENOENT):
		return 0, false, nil
	case err != nil:
		// A filesystem that has failed answers nothing, but is still in the table.
		mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
		if len(mounts) == 0 {
			return 0, false, &fs.PathError{Op: "stat", Path: path, Err: err}
		}
		top := mounts[len(mounts)-1]
		return unix.Mkdev(uint32(top.Major), uint32(top.Minor)), true, nil
	case stat.Mode&unix.S_IFMT == unix.S_IFLNK:
		return 0, false, nil
	case stat.Mode&unix.S_IFMT == unix.S_IFBLK:
		stat.Dev = stat.Rdev
	}
	mounted, err = mountinfo.Mounted(path)
	return stat.Dev, mounted, err
}

func (owns owner) isAt(path string) bool {
	_, statErr := os.Lstat(path)
	device, mounted, err := deviceAt(path)
	return statErr == nil && err == nil && mounted && owns(device)
}

// published reports whether a publication is already in place, and fails if something else is.
func (owns owner) published(at publication) (bool, error) {
	device, mounted, err := deviceAt(at.target)
	if err != nil || !mounted {
		return false, err
	}
	if !owns(device) {
		return false, refused("something else is mounted on %s", at.target)
	}
	var stat unix.Statfs_t
	if _, err := os.Lstat(at.target); err != nil {
		return false, fmt.Errorf("the volume's filesystem has failed: %w", err)
	} else if err := unix.Statfs(at.target, &stat); err != nil {
		return false, fmt.Errorf("inspect %s: %w", at.target, err)
	}
	if readOnly := stat.Flags&unix.ST_RDONLY != 0; at.access != blockAccess && readOnly != at.options.readOnly() {
		return false, status.Errorf(codes.AlreadyExists, "the volume is already on %s, with read-only %t", at.target,
			readOnly)
	}
	return true, nil
}

// mount puts an open device's filesystem, or for blockAccess its node, on the target.
// Being open, the device cannot give its name to another meanwhile.
func mount(ctx context.Context, device *os.File, access string, at publication) error {
	flags, data := at.options.flags, at.options.data
	fsType, wantMode := access, fs.ModeDir
	var err error
	if access == blockAccess {
		flags, fsType, wantMode = unix.MS_BIND, "", 0
		err = unix.Mknod(at.target, unix.S_IFREG|0o600, 0)
	} else {
		err = unix.Mkdir(at.target, 0o750)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("make %s: %w", at.target, err)
	}
	if info, err := os.Lstat(at.target); err != nil {
		return err
	} else if info.Mode().Type() != wantMode {
		return refused("%s exists, and is not what a %s volume can be mounted on", at.target, access)
	}
	err = claim.WhileBusy(ctx, func() error { return unix.Mount(device.Name(), at.target, fsType, flags, data) })
	if err == nil {
		return nil
	}
	// Remove the target after a failed mount, so that no task finds a bare mount point to write to.
	_ = removeIfEmpty(at.target)
	if errors.Is(err, unix.EBUSY) {
		return refused("%s is in use, or is mounted elsewhere with another read-only setting", device.Name())
	}
	return fmt.Errorf("mount %s as %s: %w (see dmesg: a wrong mount flag, or damage that needs stowage volume repair)",
		device.Name(), access, err)
}

// hideLostAndFound leaves a new volume empty, as many databases demand. e2fsck makes the directory again at need.
func hideLostAndFound(target string) { _ = unix.Rmdir(filepath.Join(target, "lost+found")) }

// unmount takes a volume off a target, and removes the target if that is empty.
func (owns owner) unmount(ctx context.Context, target string) error {
	for {
		device, mounted, err := deviceAt(target)
		switch {
		case err != nil:
			return err
		case !mounted:
			return removeIfEmpty(target)
		case !owns(device):
			return refused("something else is mounted on %s", target)
		}
		blockdev.Thaw(target)
		err = mounttable.Unmount(ctx, target, 0)
		if errors.Is(err, unix.EBUSY) {
			return refused("%s is busy: a process uses it, or something is mounted inside it", target)
		} else if err != nil {
			return err
		}
	}
}

// removeIfEmpty removes an empty directory or file. Anything else is somebody's data, and stays.
func removeIfEmpty(path string) error {
	info, err := os.Lstat(path)
	if err == nil && (info.IsDir() || info.Mode().IsRegular() && info.Size() == 0) {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTEMPTY) {
		return nil
	}
	return err
}

// nodeIsBound reports whether a device's node is mounted anywhere. Such a mount does not hold the device.
func nodeIsBound(device *os.File) (bool, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("devtmpfs"))
	root := strings.TrimPrefix(device.Name(), "/dev")
	return slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Root == root }), err
}

// detachUnlessBound closes a loop device, and detaches it if it is published nowhere.
func detachUnlessBound(loop *blockdev.Loop) error {
	if bound, err := nodeIsBound(loop.File); bound || err != nil {
		return errors.Join(err, loop.Close())
	}
	return loop.Detach()
}

func inUse(v *volume) error { return refused("volume %s is still in use", v.ID) }
