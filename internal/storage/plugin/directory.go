package plugin

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/base/erase"
	"golang.org/x/sys/unix"
)

// directory is a volume whose size nothing enforces. It is published as a symbolic link.
type directory struct{ shelved }

func (m directory) path() string { return filepath.Join(m.p.dir.Volumes(), m.v.ID) }

func (m directory) allocate() error {
	if err := os.Mkdir(m.path(), 0o700); err != nil {
		return err
	}
	return durable.SyncDir(m.p.dir.Volumes())
}

// closeDirectories keeps other users from the pool's plain directories, which they could reach without passing a
// target.
func (p *Plugin) closeDirectories() error {
	if os.Geteuid() != 0 {
		// Tasks run as the plugin's user, so nobody else needs a way in.
		return os.Chmod(p.dir.Volumes(), 0o700)
	}
	// As root, close each directory by itself: Mesos makes the task's user its owner, who must still get in.
	entries, err := os.ReadDir(p.dir.Volumes())
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Mode().Perm()&0o077 != 0 {
			// A directory that its tenant made immutable must not keep the pool from opening.
			_ = os.Chmod(filepath.Join(p.dir.Volumes(), entry.Name()), info.Mode()&^0o077)
		}
	}
	return err
}

func (m directory) check() error {
	info, err := lstatStorage(m.path())
	if err == nil && !info.IsDir() {
		err = &fs.PathError{Op: "stat", Path: m.path(), Err: unix.ENOTDIR}
	}
	return err
}

func (m directory) isAt(path string) bool {
	to, err := os.Readlink(path)
	return err == nil && to == m.path()
}

// leadsHere is isAt that also knows a link from before the pool was moved.
func (m directory) leadsHere(path string) bool {
	to, err := os.Readlink(path)
	return err == nil && filepath.Base(to) == m.v.ID
}

func (m directory) publish(_ context.Context, at publication) error {
	if at.readOnly {
		return refused("volume %s is a plain directory, which cannot be made read-only", m.v.ID)
	}
	if err := m.check(); err != nil || m.isAt(at.target) {
		return err
	}
	if !slices.Contains(m.v.Links, at.target) {
		m.v.Links = append(
			slices.DeleteFunc(slices.Clone(m.v.Links), func(link string) bool { return !m.leadsHere(link) }), at.target)
		if err := m.p.save(*m.v); err != nil {
			return err
		}
	}
	if err := m.clear(at.target); err != nil {
		return err
	}
	err := os.Symlink(m.path(), at.target)
	if errors.Is(err, fs.ErrExist) {
		return refused("something else is at %s", at.target)
	}
	return err
}

func (m directory) clear(target string) error {
	if m.leadsHere(target) {
		return durable.Remove(target)
	}
	return removeIfEmpty(target)
}

func (m directory) unpublish(_ context.Context, target string) error { return m.clear(target) }

func (directory) attachIdle(context.Context) (*os.File, error) { return nil, nil }

func (m directory) prepareGrowth() error { return m.check() }

func (directory) grow() error { return nil }

func (directory) fit(context.Context) error { return nil }

func (m directory) refuseInUse() error {
	if slices.ContainsFunc(m.v.Links, m.leadsHere) {
		return inUse(m.v)
	}
	return refuseMountsIn(m.path())
}

func (m directory) empty(ctx context.Context) error {
	if err := m.refuseInUse(); err != nil {
		return err
	}
	if err := erase.Tree(ctx, m.path()); err != nil {
		return err
	}
	return m.allocate()
}

func (m directory) erase(ctx context.Context) error {
	if err := m.refuseInUse(); err != nil {
		return err
	}
	if err := m.p.beginErase(m.v); err != nil {
		return err
	}
	return erase.Tree(ctx, m.path())
}

// refuseMountsIn fails if anything is mounted on or under a path.
func refuseMountsIn(path string) error {
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(parent, filepath.Base(path))))
	if len(mounts) > 0 {
		return refused("something is mounted on %s: unmount it first", mounts[0].Mountpoint)
	}
	return err
}
