package device

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

// clearLeftovers fails if a device is in use, other than by what a dead daemon left. It unmounts such a pool.
func (w *worker) clearLeftovers(d *found) error {
	if w.claim.Use == drivegroup.LVM && d.isHeldByOurVolumes() {
		return nil
	}
	mounts, err := mountsOf(d)
	if err != nil {
		return err
	}
	ourName := w.claim.Token
	if w.claim.Use == drivegroup.Raw {
		ourName = w.claim.RawVolumeID()
	}
	leftovers := slices.DeleteFunc(mounts, func(at string) bool {
		return !slices.Contains(strings.Split(at, "/"), ourName)
	})
	fenced := slices.ContainsFunc(d.holders, func(name string) bool { return blockdev.IsFence(name, w.claim.Token) })
	switch {
	case len(leftovers) == 0 && !fenced && len(d.uses) > 0:
		return fmt.Errorf("it is in use: %s", strings.Join(d.uses, ", "))
	case len(leftovers) == 0 && !fenced:
		return w.checkUnlocked(d)
	case w.claim.Use == drivegroup.Raw:
		return nil
	}
	for _, at := range slices.Backward(leftovers) {
		if err := w.unmount(at, true); err != nil {
			return err
		}
	}
	return nil
}

// checkUnlocked fails if a program holds the device exclusively. A filesystem that is still mounted after a lazy
// unmount is allowed, since the kernel shares it with a new mount.
func (w *worker) checkUnlocked(d *found) error {
	if blockdev.MountedType(d.Name) != "" {
		return nil
	}
	device, err := w.claim.Open(w.ctx, blockdev.Exclusive)
	if errors.Is(err, unix.EBUSY) {
		return errors.New("it is in use: a program has locked it")
	} else if err != nil {
		return err
	}
	return device.Close()
}

// mountsOf returns where a device's filesystem, or its node, is mounted.
func mountsOf(d *found) (paths []string, err error) {
	mounts, err := mountinfo.GetMounts(nil)
	for _, m := range mounts {
		if fmt.Sprintf("%d:%d", m.Major, m.Minor) == d.number || m.FSType == "devtmpfs" && "/dev"+m.Root == d.Path {
			paths = append(paths, m.Mountpoint)
		}
	}
	return paths, err
}

// DetachFences frees the raw devices that are claimed in a Config.Dir from the loop devices of their block volumes.
// The volumes must have been unmounted.
func DetachFences(dir string) (failures error) {
	claims, _ := readClaims(dir) // A claim that cannot be read names no fence.
	for _, c := range claims {
		fence, err := blockdev.FindFence(c.Token)
		if fence != nil {
			err = fence.Detach()
		}
		failures = errlist.Of(failures, err)
	}
	return failures
}
