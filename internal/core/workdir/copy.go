package workdir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/base/unixsock"
)

// containerRecord is the file, below the csi directory, without which a plugin's container is replaced.
const containerRecord = "*/*/containers/*/container.info"

// copier is one pass that makes a directory's files and mounts appear in another.
type copier struct {
	part
	source           string
	sources, targets mountTable
	bound            []string
}

// copyFrom returns the mounts that it made, also with an error.
func (p part) copyFrom(source string) (bound []string, err error) {
	c := &copier{part: p, source: source}
	if c.sources, err = mountsBelow(source); err != nil {
		return nil, err
	}
	if c.targets, err = mountsBelow(p.to); err != nil {
		return nil, err
	}
	err = c.copy(".", fs.ModeDir)
	return c.bound, err
}

// copy takes the kind from the directory's listing, because a mount that has failed answers no stat.
func (c *copier) copy(name string, kind fs.FileMode) error {
	defer reached()
	from, to := filepath.Join(c.source, name), filepath.Join(c.to, name)
	switch {
	case c.targets.has(to) && (name != "." || sameFile(from, to)):
		return nil
	case c.sources.has(from):
		return c.bind(from, to, kind)
	case c.needsNewContainer(name):
		return nil
	}
	info, err := os.Lstat(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	present, absent := os.Lstat(to)
	switch {
	case info.IsDir():
		return c.copyDir(name, info, absent != nil)
	case absent == nil && (!info.Mode().IsRegular() || !info.ModTime().After(present.ModTime())):
		return nil
	case info.Mode().IsRegular():
		return c.copyFile(from, to, info)
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case info.Mode().Type() == fs.ModeSocket:
		return c.pinIfListening(from, to)
	}
	stat := info.Sys().(*syscall.Stat_t)
	return errors.Join(os.NewSyscallError("mknod "+to, unix.Mknod(to, stat.Mode, int(stat.Rdev))), copyAttributes(to, info))
}

// needsNewContainer picks the records of plugins that must be launched again: one with a mount namespace of its
// own shares only the old directory with the host. A plugin that serves FUSE mounts is spared, as they would end with
// it.
func (c *copier) needsNewContainer(name string) bool {
	if isRecord, _ := filepath.Match(containerRecord, name); !isRecord {
		return false
	}
	plugin := filepath.Dir(filepath.Dir(filepath.Dir(name)))
	return !c.sources.hasFUSEBelow(filepath.Join(c.source, plugin))
}

func (c *copier) copyDir(name string, info fs.FileInfo, isNew bool) error {
	to := filepath.Join(c.to, name)
	if isNew {
		if err := errors.Join(os.Mkdir(to, 0o700), copyAttributes(to, info)); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(filepath.Join(c.source, name))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := c.copy(filepath.Join(name, entry.Name()), entry.Type()); err != nil {
			return err
		}
	}
	return durable.SyncDir(to)
}

func (c *copier) copyFile(from, to string, info fs.FileInfo) error {
	if to == filepath.Join(c.to, lockName) {
		if c.keeperHasLock {
			return c.pin(from, to, 0)
		}
		return nil
	}
	original, err := os.Open(from)
	if err != nil {
		return err
	}
	defer original.Close()
	// Refuse a locked file. It is an open store or an attached image, and the original would go on changing after the
	// copy.
	if err := unix.Flock(int(original.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf(
			"another process is using %s, so it cannot be copied: stop that process, or give a --state-dir on the same mount",
			from)
	}
	draft, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = draft.Cleanup() }()
	if _, err := io.Copy(draft, original); err != nil {
		return err
	}
	if err := copyAttributes(draft.Name(), info); err != nil {
		return err
	}
	return draft.CloseAtomicallyReplace()
}

func copyAttributes(path string, info fs.FileInfo) error {
	if stat := info.Sys().(*syscall.Stat_t); os.Geteuid() == 0 {
		if err := os.Lchown(path, int(stat.Uid), int(stat.Gid)); err != nil {
			return err
		}
	}
	return errors.Join(os.Chmod(path, info.Mode()), os.Chtimes(path, time.Time{}, info.ModTime()))
}

func (c *copier) pinIfListening(from, to string) error {
	conn, err := unixsock.Dial(context.Background(), from)
	if errors.Is(err, unix.ECONNREFUSED) {
		return nil
	} else if err == nil {
		_ = conn.Close()
	}
	return c.pin(from, to, fs.ModeSocket)
}

// pin binds a lock or a socket, which a copy could not stand in for. It then outlasts the work directory.
func (c *copier) pin(from, to string, kind fs.FileMode) error {
	err := c.bind(from, to, kind)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf(
			"%w; without root, the state moves to another filesystem only when stowage serve is restarted", err)
	}
	return err
}

func (c *copier) bind(from, to string, kind fs.FileMode) (err error) {
	switch kind {
	case fs.ModeDir:
		err = unix.Mkdir(to, 0o750)
	case fs.ModeSocket:
		// After a reboot this is a dead socket, which the next listener replaces.
		err = unix.Mknod(to, unix.S_IFSOCK|0o600, 0)
	default:
		err = unix.Mknod(to, unix.S_IFREG|0o600, 0)
	}
	if err == nil || errors.Is(err, unix.EEXIST) {
		err = unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, "")
	}
	if err != nil {
		return fmt.Errorf("bind %s: %w", from, err)
	}
	c.bound = append(c.bound, to)
	return nil
}

// dropPins unbinds the lock and the sockets of a keeper that has ended.
func dropPins(state string) error {
	state = resolve(state)
	mounted, err := mountsBelow(state)
	for _, point := range mounted.points() {
		info, statErr := os.Lstat(point)
		if point == filepath.Join(state, lockName) || statErr == nil && info.Mode().Type() == fs.ModeSocket {
			err = errors.Join(err, detach(point))
		}
	}
	return err
}
