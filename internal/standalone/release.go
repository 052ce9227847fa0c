package standalone

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/base/mounttable"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/launcher"
	"github.com/stowage/stowage/internal/storage/blockdev"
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
	failures := []error{launcher.RemoveAll(context.Background(), dir)}
	if os.Geteuid() == 0 {
		for _, mounts := range dir.MountDirs() {
			failures = append(failures, unmountBelow(mounts))
		}
		devices := filepath.Join(dir.State(), "devices")
		failures = append(failures, blockdev.DetachLoopsBelow(poolDir(workDir)), device.DetachFences(devices))
		// The first release mounted pools beside their claims.
		for _, pools := range []string{dir.Pools(), devices} {
			failures = append(failures, blockdev.DetachLoopsBelow(pools), unmountBelow(pools))
		}
	}
	return errlist.Of(append(failures, dir.Vacate())...)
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

// unmountBelow leaves a mount on dir itself.
func unmountBelow(dir string) error {
	points, err := mounttable.Below(dir)
	failures := []error{err}
	for _, point := range slices.Backward(points) {
		if point == dir {
			continue
		}
		// EINVAL and ENOENT mean that it went with a mount from which it had propagated.
		if err := mounttable.Unmount(context.Background(), point, 0); !errors.Is(err, unix.EINVAL) &&
			!errors.Is(err, unix.ENOENT) {
			failures = append(failures, err)
		}
	}
	return errlist.Of(failures...)
}
