// Package mountdir manages the directories in which one plugin's volumes are
// mounted, in the layout that the Mesos agent and its built-in provider expect.
package mountdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

const (
	stagingName = "staging"
	targetName  = "target"
	guardName   = "volume.state"
)

// Dir is the absolute path <work dir>/csi/<plugin type>/<plugin name>.
type Dir string

func (d Dir) under(kind, id string) string {
	name, err := mesos.VolumeDirName(id)
	if err != nil {
		panic(fmt.Sprintf("a volume was tracked although %v", err))
	}
	return filepath.Join(string(d), kind, name)
}

func (d Dir) Paths(id string) (staging, target string) {
	dir := d.under("mounts", id)
	return filepath.Join(dir, stagingName), filepath.Join(dir, targetName)
}

func (d Dir) Prepare(v *record.Volume, can csiclient.Capabilities) error {
	if err := d.guard(v); err != nil {
		return err
	}
	staging, target := d.Paths(v.GetId())
	gate := filepath.Dir(target)
	err := errors.Join(os.MkdirAll(filepath.Dir(gate), openMode), mkdir(gate, closedMode))
	if can.Stage {
		err = errors.Join(err, mkdir(staging, openMode))
	}
	if can.TargetMustExist {
		err = errors.Join(err, mkdir(target, openMode))
	}
	return err
}

func mkdir(path string, mode fs.FileMode) error {
	if err := os.Mkdir(path, mode); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// guard writes the file without which Mesos' built-in provider, if someone
// started it, would delete everything under the volume's mount directory.
func (d Dir) guard(v *record.Volume) error {
	path := filepath.Join(d.under("volumes", v.GetId()), guardName)
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		return nil
	}
	// Write NODE_READY, from which Mesos' built-in provider makes only calls that are safe to repeat.
	state := v.Builtin()
	state.State, state.BootId, state.NodePublishRequired = record.State_NODE_READY, "", true
	content, err := record.BuiltinFile(state)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return durable.WriteFile(path, content, 0o600)
}

// Inspect counts as mounted a mount point, a device, and the link that a plugin without root makes.
func (d Dir) Inspect(id string) (device, inode uint64, err error) {
	staging, target := d.Paths(id)
	var itself, behind unix.Stat_t
	if err := cmp.Or(unix.Lstat(target, &itself), unix.Stat(target, &behind)); err != nil {
		return 0, 0, unlessBroken(target, err)
	}
	if kind := itself.Mode & unix.S_IFMT; kind != unix.S_IFLNK && kind != unix.S_IFBLK {
		if mounted, err := mountinfo.Mounted(target); err != nil || !mounted {
			return 0, 0, unlessBroken(target, err)
		}
		// If the target is a bind of the staging directory, that must be mounted too. A plugin also binds one that has
		// lost its mount.
		var staged unix.Stat_t
		if unix.Lstat(staging, &staged) == nil && staged.Dev == behind.Dev && staged.Ino == behind.Ino {
			if mounted, err := mountinfo.Mounted(staging); err != nil || !mounted {
				return 0, 0, unlessBroken(staging, err)
			}
		}
	}
	return behind.Dev, max(behind.Ino, 1), nil
}

// unlessBroken drops the errors that only say that no working mount is there.
func unlessBroken(path string, err error) error {
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ESTALE) {
		return nil
	}
	if errors.Is(err, unix.EIO) || errors.Is(err, unix.EUCLEAN) {
		return fmt.Errorf("%w: %s gives %w", ErrFailed, path, err)
	}
	return fmt.Errorf("inspecting %s: %w", path, err)
}

func (d Dir) Release(id string) error {
	_, target := d.Paths(id)
	dir := filepath.Dir(target)
	// After a reboot, a link or the empty file on which a device was bound may be left.
	if info, err := os.Lstat(target); err == nil &&
		(info.Mode().Type() == fs.ModeSymlink || info.Mode().IsRegular() && info.Size() == 0) {
		if err := os.Remove(target); err != nil {
			return err
		}
	}
	switch err := removeEmpty(dir); {
	case errors.Is(err, unix.ENOTEMPTY):
		// Someone wrote to the bare mount point. Keep that data, and the file that guards it.
		return nil
	case err != nil:
		return fmt.Errorf("%s is still in use: %w", dir, err)
	}
	guardDir := d.under("volumes", id)
	if _, err := os.Stat(guardDir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := durable.SyncDir(filepath.Dir(dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Remove(filepath.Join(guardDir, guardName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := rmdir(guardDir); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return nil
}

func (d Dir) Sweep(tracked []string) error {
	mounts := filepath.Join(string(d), "mounts")
	entries, err := os.ReadDir(mounts)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	keep := make(map[string]bool, len(tracked))
	for _, id := range tracked {
		keep[filepath.Base(d.under("mounts", id))] = true
	}
	for _, entry := range entries {
		if entry.IsDir() && !keep[entry.Name()] {
			// Remove only empty directories, since anything else may be someone's data.
			_ = removeEmpty(filepath.Join(mounts, entry.Name()))
		}
	}
	return nil
}

func removeEmpty(mountDir string) error {
	for _, name := range []string{targetName, stagingName} {
		if err := rmdir(filepath.Join(mountDir, name)); errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	return rmdir(mountDir)
}

func rmdir(path string) error {
	if err := unix.Rmdir(path); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}
