package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/durable"
)

// part is a directory that belongs at to, with a link to it at from. The parents of both are paths without links.
//
// Tasks reach their volumes by way of from, so that path works at every moment of a move: one
// exchange of names puts the link in the directory's place. A move that is cut short is finished by the next.
type part struct {
	from, to string
	mode     fs.FileMode
	// keeperHasLock means that another process must go on holding the lock file.
	keeperHasLock bool
}

// moving keeps the providers of one worker from mending the same link at once.
var moving sync.Mutex

// reached is called between the steps of a move. Tests end the move there.
var reached = func() {}

func (p part) linked() bool {
	target, err := os.Readlink(p.from)
	return err == nil && target == p.to && exists(p.to)
}

// swapped is the name under which a copy's original is left by the exchange.
func (p part) swapped() string { return p.from + ".moving" }

func (p part) unfinished() string { return filepath.Join(p.to, unfinishedName) }

// settle brings the part to its place from any earlier state.
func (p part) settle() error {
	moving.Lock()
	defer moving.Unlock()
	if err := p.link(); err != nil {
		return fmt.Errorf("cannot move %s to %s: %w", p.from, p.to, err)
	}
	if err := p.retireOriginal(); err != nil {
		return fmt.Errorf("cannot finish moving %s to %s: %w", p.from, p.to, err)
	}
	return nil
}

func (p part) link() error {
	if p.linked() {
		return nil
	}
	// A rename that was cut short leaves the link that it had prepared.
	if target, err := os.Readlink(p.to); err == nil && target == p.to {
		if err := os.Remove(p.to); err != nil {
			return err
		}
	}
	if err := errors.Join(durable.MkdirAll(filepath.Dir(p.from), 0o755),
		durable.MkdirAll(filepath.Dir(p.to), 0o755)); err != nil {
		return err
	}
	info, err := os.Lstat(p.from)
	switch {
	case err == nil && info.IsDir():
		return p.move()
	case err == nil && info.Mode().Type() != fs.ModeSymlink:
		return errors.New("it is neither a directory nor a link")
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case exists(p.from) && !exists(p.to):
		// Someone has moved the directory by hand, and left a link. It stays where they put it.
		err = setLink(p.to, resolve(p.from))
	default:
		err = durable.MkdirAll(p.to, p.mode)
	}
	if err != nil {
		return err
	}
	return setLink(p.from, p.to)
}

func (p part) move() error {
	if exists(p.unfinished()) {
		// The original may have changed since that copy was begun.
		if err := setAside(p.to, p.to+".abandoned"); err != nil {
			return err
		}
	}
	if holdsStores(p.from) && holdsStores(p.to) && !sameFile(p.from, p.to) {
		return twoStates(p.from, p.to)
	}
	if err := unix.Rmdir(p.to); err != nil && !errors.Is(err, unix.ENOENT) {
		return p.moveByCopy()
	}
	err := p.moveByRename()
	// The two are on different mounts, the directory is a mount point, or its filesystem cannot exchange names.
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EINVAL) {
		return p.moveByCopy()
	}
	return err
}

// moveByRename takes along every mount, open file, lock and socket below the directory.
func (p part) moveByRename() error {
	if err := os.Symlink(p.to, p.to); err != nil {
		return err
	}
	reached()
	if err := exchange(p.from, p.to); err != nil {
		return errors.Join(err, os.Remove(p.to))
	}
	reached()
	return errors.Join(durable.SyncDir(filepath.Dir(p.to)), durable.SyncDir(filepath.Dir(p.from)))
}

func exchange(a, b string) error {
	return os.NewSyscallError("rename", unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE))
}

// moveByCopy copies the files and binds the mounts. What is at the destination already is kept.
func (p part) moveByCopy() error {
	if err := p.retireSwapped(); err != nil {
		return err
	}
	fresh := !exists(p.to)
	if fresh {
		if err := errors.Join(durable.MkdirAll(p.to, p.mode), durable.WriteFile(p.unfinished(), nil, 0o600)); err != nil {
			return err
		}
	}
	reached()
	if bound, err := p.copyFrom(p.from); err != nil {
		return errors.Join(err, p.undoCopy(bound, fresh))
	}
	if err := p.swap(); err != nil {
		return err
	}
	reached()
	// A plugin, or Mesos' own provider, may have written to the original meanwhile.
	_, err := p.copyFrom(p.swapped())
	return err
}

// undoCopy leaves no second mount that would keep a volume busy.
func (p part) undoCopy(bound []string, fresh bool) (err error) {
	for _, point := range bound {
		err = errors.Join(err, detach(point))
	}
	if err != nil || !fresh {
		return err
	}
	if left, err := mountsBelow(p.to); err != nil || len(left) > 0 {
		return err
	}
	return os.RemoveAll(p.to)
}

func (p part) swap() error {
	if err := os.Symlink(p.to, p.swapped()); err != nil {
		return err
	}
	reached()
	err := exchange(p.from, p.swapped())
	if errors.Is(err, unix.EBUSY) && sameFile(p.from, p.to) {
		// A mount point cannot be renamed, and its filesystem is at the new place by now.
		if err = detach(p.from); err == nil {
			err = exchange(p.from, p.swapped())
		}
	}
	if errors.Is(err, unix.EINVAL) {
		// On NFS and old ZFS the path is absent for an instant.
		if err = errors.Join(os.Remove(p.swapped()), os.Rename(p.from, p.swapped())); err == nil {
			err = os.Symlink(p.to, p.from)
		}
	}
	if err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(p.from))
}

// retireOriginal is the last step of a copy, once the link is in place.
func (p part) retireOriginal() error {
	if err := durable.Remove(p.unfinished()); err != nil {
		return err
	}
	return p.retireSwapped()
}

func (p part) retireSwapped() error {
	if isRealDir(p.swapped()) {
		return setAside(p.swapped(), p.from+".moved")
	}
	return durable.Remove(p.swapped())
}

// setAside detaches the mounts below a directory, and adds the time to its new name. It deletes no file.
func setAside(dir, name string) error {
	mounted, err := mountsBelow(dir)
	if err != nil {
		return err
	}
	for _, point := range mounted.points() {
		if err := detach(point); err != nil {
			return err
		}
		reached()
	}
	if unix.Rmdir(dir) == nil {
		return nil
	}
	return durable.Rename(dir, name+"."+time.Now().UTC().Format("20060102T150405.000000Z"))
}
