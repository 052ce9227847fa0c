package workdir

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/stowage/stowage/internal/base/mounttable"
	"golang.org/x/sys/unix"
)

// mountTable has the mounts on each mount point, the topmost last.
type mountTable map[string][]*mountinfo.Info

// mountsBelow includes a mount on dir itself.
func mountsBelow(dir string) (mountTable, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	table := mountTable{}
	for _, m := range mounts {
		table[m.Mountpoint] = append(table[m.Mountpoint], m)
	}
	return table, err
}

func (t mountTable) has(path string) bool { return len(t[path]) > 0 }

// points puts each mount point before those below it.
func (t mountTable) points() []string { return slices.Sorted(maps.Keys(t)) }

func (t mountTable) hasFUSEBelow(dir string) bool {
	for point, mounts := range t {
		if hasPrefix(point, dir) &&
			slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return strings.HasPrefix(m.FSType, "fuse") }) {
			return true
		}
	}
	return false
}

// detach takes away all that is mounted on a path. Processes keep the files that they have open there.
func detach(point string) error {
	for {
		// Make the mount private first. If it is shared with a bind of itself, the mounts inside that bind would go
		// too.
		err := unix.Mount("", point, "", unix.MS_REC|unix.MS_PRIVATE, "")
		if err == nil {
			err = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
			return nil
		} else if err != nil {
			return fmt.Errorf("unmount %s: %w", point, err)
		}
	}
}

func isShared(m *mountinfo.Info) bool { return strings.Contains(m.Optional, "shared:") }

// ShareMounts makes the state directory a shared mount if the work directory is on one. An agent with the isolator
// filesystem/linux shares its work directory, and launches no plugin whose mounts could not reach the host.
func (d Dir) ShareMounts() error {
	if !d.isMovedOut() || os.Geteuid() != 0 {
		return nil
	}
	table, err := mountinfo.GetMounts(nil)
	if err != nil || !isShared(mounttable.Holder(table, resolve(d.work))) || isShared(mounttable.Holder(table, d.root)) {
		return err
	}
	moving.Lock()
	defer moving.Unlock()
	err = bindOnItself(d.root)
	if err == nil {
		err = unix.Mount("", d.root, "", unix.MS_REC|unix.MS_SHARED, "")
	}
	if err != nil {
		return fmt.Errorf("cannot make %s a shared mount, as the work directory is: %w", d.root, err)
	}
	return nil
}

func bindOnItself(dir string) error {
	mounted, err := mountsBelow(dir)
	if err != nil || mounted.has(dir) {
		return err
	}
	underneath, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer underneath.Close()
	if err := unix.Mount(dir, dir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	// The bind has a twin of each mount. The originals, now hidden, would keep their devices busy for ever.
	for _, point := range mounted.points() {
		err = errors.Join(err, detach(fmt.Sprintf("/proc/self/fd/%d%s", underneath.Fd(), strings.TrimPrefix(point, dir))))
	}
	return err
}
