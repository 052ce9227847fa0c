package device

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/base/mounttable"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"golang.org/x/sys/unix"
)

// mountPath is where a pool is really mounted. It lies outside any work directory, which an rm -rf would empty.
func (w *worker) mountPath() string { return filepath.Join(w.mountDir, w.claim.Token) }

// servePool mounts a pool, and makes its claim ready.
func (w *worker) servePool() error {
	device, err := w.claim.Open(w.ctx, blockdev.Shared)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := w.mountPool(device); err != nil {
		return err
	}
	if err := w.linkPool(); err != nil {
		return err
	}
	if w.claim.State != deviceapi.Ready {
		return w.measurePool(device)
	}
	_, err = os.Stat(w.claim.ImageDir())
	return err
}

// describePool gives the label its note, if it has none that can be read.
func (w *worker) describePool() error {
	if label, err := w.readLabel(); err != nil || label.Described() {
		return err
	}
	if err := w.claim.Describe(w.ctx, nil); !errors.Is(err, claim.ErrMounted) {
		return err
	}
	return w.claim.DescribeInFilesystem(w.ctx)
}

// mountPool mounts a pool's filesystem unless it is mounted. One that does not mount is left as it is.
func (w *worker) mountPool(device *os.File) error {
	at := w.mountPath()
	number, err := blockdev.Number(device)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if unix.Stat(at, &stat) == nil && stat.Dev == number {
		return nil
	}
	// Unmount whatever is there first: it can only be the dead mount of a device that was unplugged.
	if err := errors.Join(w.unmount(at, true), w.claim.CheckLabel(device), os.MkdirAll(at, 0o700)); err != nil {
		return err
	}
	if err := w.claim.Arrive(); err != nil {
		return err
	}
	isXFS, err := blockdev.IsXFS(device)
	if err != nil {
		return err
	}
	fsType, options := blockdev.Ext4, "errors=remount-ro"
	if isXFS {
		// The dead mount of a disk that was unplugged keeps its UUID for as long as a volume holds it.
		fsType, options = blockdev.XFS, "nouuid"
	}
	err = claim.WhileBusy(w.ctx, func() error {
		return unix.Mount(device.Name(), at, fsType, unix.MS_NOATIME|unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOEXEC, options)
	})
	if err != nil {
		return fmt.Errorf("mount %s: %w (see dmesg; the device is left as it is)", device.Name(), err)
	}
	w.changed = true
	return nil
}

// linkPool leads the plugin from the claim to the mount.
func (w *worker) linkPool() error {
	link := w.claim.MountPoint()
	if to, _ := os.Readlink(link); to == w.mountPath() {
		return nil
	}
	if err := w.unmountInClaim(true); err != nil {
		return err
	}
	if err := durable.Remove(link); err != nil {
		return err
	}
	w.changed = true
	return os.Symlink(w.mountPath(), link)
}

// measurePool sets the capacity of a new or adopted pool, and holds the claim for each image that is there.
func (w *worker) measurePool(device *os.File) error {
	if err := durable.MkdirAll(w.claim.ImageDir(), 0o700); err != nil {
		return err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(w.mountPath(), &stat); err != nil {
		return fmt.Errorf("measure %s: %w", w.mountPath(), err)
	}
	room := int64(stat.Bavail) * stat.Frsize
	entries, err := os.ReadDir(w.claim.ImageDir())
	if err != nil {
		return err
	}
	for _, entry := range entries {
		id, isImage := strings.CutSuffix(entry.Name(), claim.ImageSuffix)
		if !isImage {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if err := w.claim.AddVolume(id); err != nil {
			return err
		}
		// A snapshot has blocks only where it has data.
		room += min(info.Size(), info.Sys().(*syscall.Stat_t).Blocks*512)
	}
	// The margin is for the images' extent trees, records and directories.
	capacity := room - room/256 - 3*blockdev.MiB
	if stat.Type == unix.XFS_SUPER_MAGIC {
		// Writes to shared blocks can leave an image with an extent for each block.
		if capacity, err = firstCapacity(device, room-room/100-8*blockdev.MiB); err != nil {
			return err
		}
	}
	w.claim.Capacity = max(capacity, 0) / blockdev.MiB * blockdev.MiB
	return w.save(deviceapi.Ready)
}

// capacityAttribute keeps what an xfs pool could hold when it was empty. Once its images share blocks, their sizes and
// the free space no longer add up to that.
const capacityAttribute blockdev.RootAttribute = "capacity"

// firstCapacity returns the capacity that the pool has kept, and keeps the measured one if there is none.
func firstCapacity(device *os.File, measured int64) (int64, error) {
	kept, err := capacityAttribute.Read(device, blockdev.XFS)
	if err != nil {
		return 0, err
	} else if kept != nil {
		return strconv.ParseInt(string(kept), 10, 64)
	}
	return measured, capacityAttribute.Write(device, blockdev.XFS, strconv.AppendInt(nil, measured, 10))
}

// newPoolType chooses xfs wherever it can be made, since its images can share blocks.
func (w *worker) newPoolType() string {
	if blockdev.LabelOffset(w.claim.Bytes) < blockdev.MinBytes(blockdev.XFS) {
		return blockdev.Ext4
	}
	if _, err := blockdev.FindTool("mkfs.xfs"); err != nil {
		return blockdev.Ext4
	}
	return blockdev.XFS
}

// unmountPool takes a pool's mount away. With lazily, it does so even if that is busy.
func (w *worker) unmountPool(lazily bool) error {
	if err := errors.Join(w.unmount(w.mountPath(), lazily), w.unmountInClaim(lazily)); err != nil {
		return err
	}
	return durable.Remove(w.mountPath())
}

// unmountInClaim unmounts a pool from its claim's own directory, where earlier versions mounted it.
func (w *worker) unmountInClaim(lazily bool) error {
	if _, err := os.Readlink(w.claim.MountPoint()); err == nil {
		return nil
	}
	return w.unmount(w.claim.MountPoint(), lazily)
}

func (w *worker) unmount(at string, lazily bool) error {
	flags := 0
	if lazily {
		flags = unix.MNT_DETACH
	}
	if mounted, err := mountinfo.Mounted(at); !mounted && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		return nil
	}
	return mounttable.Unmount(w.ctx, at, flags)
}

// poolIsBare reports whether a pool is known to hold no data at all, whatever the records say.
func poolIsBare(c claim.Claim) bool {
	if c.State != deviceapi.Ready {
		return c.State != deviceapi.Adopting
	}
	entries, err := os.ReadDir(c.ImageDir())
	hasData := slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return entry.Name() != filepath.Base(c.RecordDir())
	})
	salvaged, _ := os.ReadDir(c.MountPoint() + "/lost+found")
	foreign := slices.ContainsFunc(names(c.MountPoint()), func(name string) bool {
		return name != c.Token && name != "lost+found"
	})
	return err == nil && !hasData && len(salvaged) == 0 && !foreign
}
