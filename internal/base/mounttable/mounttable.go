// Package mounttable answers questions about the kernel's mount table, and takes mounts out of it.
package mounttable

import (
	"context"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/stowage/stowage/internal/base/backoff"
	"golang.org/x/sys/unix"
)

// Holder returns the mount that a path without links is on, or an empty one if the table has none.
func Holder(table []*mountinfo.Info, path string) *mountinfo.Info {
	found := &mountinfo.Info{}
	for _, m := range table {
		// Of two mounts on one point, the later hides the earlier.
		if len(m.Mountpoint) >= len(found.Mountpoint) &&
			strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/") {
			found = m
		}
	}
	return found
}

// Below returns the mount points on and under a directory, in the order in which they were mounted.
func Below(dir string) (points []string, err error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, m := range mounts {
		points = append(points, m.Mountpoint)
	}
	return points, err
}

// Unmount follows no link. It waits a moment for a busy mount, since a loop device lets go of its file only some time
// after it is detached.
func Unmount(ctx context.Context, point string, flags int) error {
	err := backoff.While(ctx, unix.EBUSY, func() error { return unix.Unmount(point, flags|unix.UMOUNT_NOFOLLOW) })
	return os.NewSyscallError("unmount "+point, err)
}
