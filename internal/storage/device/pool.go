package device

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/moby/sys/mountinfo"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"golang.org/x/sys/unix"
)

// mountPool mounts a pool's filesystem unless it is mounted. One that does not mount is left as it is.
func (w *worker) mountPool() error {
	at := w.claim.MountPoint()
	device, err := w.claim.Open(w.ctx, blockdev.Shared)
	if err != nil {
		return err
	}
	defer device.Close()
	number, err := blockdev.Number(device)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if unix.Stat(at, &stat) != nil || stat.Dev != number {
		// What is there now is the dead mount of a device that was unplugged.
		if err := errors.Join(w.unmountPool(true), w.claim.CheckLabel(device), os.MkdirAll(at, 0o700)); err != nil {
			return err
		}
		err := claim.WhileBusy(w.ctx, func() error {
			return unix.Mount(device.Name(), at, blockdev.Ext4, unix.MS_NOATIME|unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOEXEC, "errors=remount-ro")
		})
		if err != nil {
			return fmt.Errorf("mount %s: %w (see dmesg; the device is left as it is)", device.Name(), err)
		}
		w.changed = true
	}
	if w.claim.State == claim.Ready {
		_, err := os.Stat(w.claim.ImageDir())
		return err
	}
	if err := durable.MkdirAll(w.claim.ImageDir(), 0o700); err != nil {
		return err
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(at, &fs); err != nil {
		return fmt.Errorf("measure %s: %w", at, err)
	}
	// The margin is for the images' extent trees and their directory.
	free := int64(fs.Bavail) * fs.Frsize
	w.claim.Capacity = max(free-free/256-3*blockdev.MiB, 0) / blockdev.MiB * blockdev.MiB
	return w.save(claim.Ready)
}

// unmountPool unmounts whatever is on the mount point. With lazily, it does so even if that is busy.
func (w *worker) unmountPool(lazily bool) error {
	flags := unix.UMOUNT_NOFOLLOW
	if lazily {
		flags |= unix.MNT_DETACH
	}
	at := w.claim.MountPoint()
	if mounted, err := mountinfo.Mounted(at); !mounted && (err == nil || errors.Is(err, os.ErrNotExist)) {
		return nil
	}
	return os.NewSyscallError("unmount "+at, claim.WhileBusy(w.ctx, func() error { return unix.Unmount(at, flags) }))
}

// poolIsBare reports whether a pool is known to hold no file at all, whatever the records say.
func poolIsBare(c claim.Claim) bool {
	if c.State != claim.Ready {
		return true
	}
	images, err := os.ReadDir(c.ImageDir())
	salvaged, _ := os.ReadDir(c.MountPoint() + "/lost+found")
	foreign := slices.ContainsFunc(names(c.MountPoint()), func(name string) bool { return name != c.Token && name != "lost+found" })
	return err == nil && len(images)+len(salvaged) == 0 && !foreign
}
