package standalone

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
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/launcher"
	"github.com/stowage/stowage/internal/storage/device"
)

// Release unmounts a work directory's volumes, detaches their loop devices, unmounts the devices that hold pools,
// and removes the mount points and the plugins' sockets. It deletes no data. Tasks and the provider must have stopped.
func Release(workDir string) error {
	dir, err := workdir.New(workDir, "")
	if err != nil {
		return err
	}
	dir = dir.Standalone()
	err = launcher.RemoveAll(context.Background(), dir)
	if os.Geteuid() == 0 {
		for _, mounts := range dir.MountDirs() {
			err = errors.Join(err, unmountBelow(mounts))
		}
		devices := filepath.Join(dir.State(), "devices")
		err = errors.Join(err, DetachLoopsBelow(poolDir(workDir)), device.DetachFences(devices))
		// The first release mounted pools beside their claims.
		for _, pools := range []string{dir.Pools(), devices} {
			err = errors.Join(err, DetachLoopsBelow(pools), unmountBelow(pools))
		}
	}
	return errors.Join(err, dir.Vacate())
}

// releaseIfDeleted clears up after a run that was killed, and whose work directory was then deleted.
func (h *host) releaseIfDeleted() error {
	dir, err := workdir.New(h.WorkDir, "")
	if err != nil {
		return err
	}
	if _, err := os.Stat(dir.State()); errors.Is(err, fs.ErrNotExist) {
		if err := Release(h.WorkDir); err != nil {
			h.Log.WithError(err).Warn("a process of an earlier run still uses a volume")
		}
	}
	return nil
}

func unmountBelow(dir string) (failures error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return err
	}
	for _, mount := range slices.Backward(mounts) {
		if mount.Mountpoint == dir {
			continue
		}
		// A loop device lets go of its file a moment after it is detached.
		_, err := patiently(context.Background(), unix.EBUSY, func() (struct{}, error) {
			return struct{}{}, unix.Unmount(mount.Mountpoint, unix.UMOUNT_NOFOLLOW)
		})
		// EINVAL and ENOENT mean that it went with a mount from which it had propagated.
		if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			failures = errors.Join(failures, fmt.Errorf("cannot unmount %s: %w", mount.Mountpoint, err))
		}
	}
	return failures
}

// LoopsBelow lists the loop devices whose files are in a directory.
func LoopsBelow(dir string) (devices []string) {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	attached, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, attribute := range attached {
		if file, err := os.ReadFile(attribute); err == nil && strings.HasPrefix(string(file), dir+"/") {
			devices = append(devices, "/dev/"+filepath.Base(filepath.Dir(filepath.Dir(attribute))))
		}
	}
	return devices
}

// DetachLoopsBelow detaches each of LoopsBelow, once nothing uses it.
func DetachLoopsBelow(dir string) (failures error) {
	var opened []*os.File
	for _, path := range LoopsBelow(dir) {
		if loop, err := os.Open(path); err == nil {
			defer loop.Close()
			opened = append(opened, loop)
		}
	}
	// An open device keeps its file, so this second look cannot be overtaken by someone who reuses the number.
	ours := LoopsBelow(dir)
	for _, loop := range opened {
		if !slices.Contains(ours, loop.Name()) {
			continue
		}
		if err := unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_CLR_FD, 0); err != nil && !errors.Is(err, unix.ENXIO) {
			failures = errors.Join(failures, fmt.Errorf("cannot detach %s: %w", loop.Name(), err))
		}
	}
	return failures
}
