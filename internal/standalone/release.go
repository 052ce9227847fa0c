package standalone

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/core/workdir"
)

// Release unmounts the volumes in a work directory, detaches their loop devices, and unmounts the
// devices that hold pools. It deletes nothing. Tasks, the provider and its plugins must have stopped.
func Release(workDir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	devices := filepath.Join(workdir.At(workDir).State(), "devices")
	return errors.Join(unmountBelow(filepath.Join(workDir, "csi")), detachLoopsBelow(poolDir(workDir)), detachLoopsBelow(devices), unmountBelow(devices))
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

func detachLoopsBelow(dir string) (failures error) {
	var opened []*os.File
	for _, path := range LoopsBelow(dir) {
		if device, err := os.Open(path); err == nil {
			defer device.Close()
			opened = append(opened, device)
		}
	}
	// An open device keeps its file, so this second look cannot be overtaken by someone who reuses the number.
	ours := LoopsBelow(dir)
	for _, device := range opened {
		if !slices.Contains(ours, device.Name()) {
			continue
		}
		if err := unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0); err != nil && !errors.Is(err, unix.ENXIO) {
			failures = errors.Join(failures, fmt.Errorf("cannot detach %s: %w", device.Name(), err))
		}
	}
	return failures
}
