package workdir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Standalone is d as stowage standalone uses it: the stores stay in the work directory, and Root gets only mounts
// and sockets. If a stowage serve has already moved the state out, it is used where it is.
func (d Dir) Standalone() Dir {
	if isStateDir(d.root) {
		return d
	}
	d.standalone = true
	switch {
	case unix.Access(d.root, unix.W_OK) == nil, unix.Access(filepath.Dir(d.root), unix.W_OK) == nil:
	case os.Geteuid() == 0:
		digest := sha256.Sum256([]byte(resolve(d.work)))
		d.root = resolve(fmt.Sprintf("/run/stowage-%x", digest[:8]))
	default:
		// Without root, a volume is published as a link, which rm -rf does not follow.
		d.root = filepath.Join(resolve(d.work), "standalone", mountsName)
	}
	return d
}

// mountsPart is the mounts directory of the plugin TYPE/NAME.
func (d Dir) mountsPart(plugin string) part {
	return part{
		from: filepath.Join(resolve(filepath.Join(d.work, csiName)), plugin, mountsName),
		to:   filepath.Join(d.root, csiName, plugin, mountsName),
		mode: 0o755,
	}
}

func (d Dir) mountsInWork() (parts []part) {
	// Only a malformed pattern makes Glob fail.
	plugins, _ := fs.Glob(os.DirFS(filepath.Join(d.work, csiName)), "*/*")
	for _, plugin := range plugins {
		if mounts := d.mountsPart(plugin); isRealDir(filepath.Dir(mounts.from)) {
			parts = append(parts, mounts)
		}
	}
	return parts
}

func (d Dir) moveMountsOut() (err error) {
	for _, mounts := range d.mountsInWork() {
		err = errors.Join(err, mounts.settle())
	}
	return err
}

// MountDirs lists the directories below which volumes may be mounted, as the mount table spells them.
func (d Dir) MountDirs() []string {
	dirs := []string{resolve(d.csi), filepath.Join(d.root, csiName)}
	for _, mounts := range d.mountsInWork() {
		// A link leads elsewhere if the work directory was renamed.
		if path := resolve(mounts.from); !hasPrefix(path, dirs[0]) && !hasPrefix(path, dirs[1]) {
			dirs = append(dirs, path)
		}
	}
	return slices.Compact(dirs)
}

// Vacate removes what stowage standalone keeps outside its work directory. Anything that is
// still mounted there, or that someone wrote to a bare mount point, stays.
func (d Dir) Vacate() error {
	if !d.standalone {
		return nil
	}
	mounted, err := mountsBelow(d.root)
	if err != nil {
		return err
	}
	for _, dir := range []string{filepath.Join(d.root, csiName), d.Pools(), d.Endpoints()} {
		prune(dir, mounted)
	}
	_ = unix.Rmdir(d.root)
	for _, mounts := range d.mountsInWork() {
		if !exists(mounts.from) {
			_ = os.Remove(mounts.from) // A link that stays is mended at the next start.
		}
	}
	return nil
}

// prune removes the links, empty files and empty directories at and below a path. It enters no mount.
func prune(path string, mounted mountTable) {
	if mounted.has(path) {
		return
	}
	info, err := os.Lstat(path)
	if err != nil || info.Mode().IsRegular() && info.Size() > 0 {
		return
	}
	if info.IsDir() {
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			prune(filepath.Join(path, entry.Name()), mounted)
		}
	}
	_ = os.Remove(path) // A directory that still has entries stays.
}
