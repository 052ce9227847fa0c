package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/mesos"
)

// Occupy is how stowage serve begins: it takes the lock, and moves out whatever is still in the work directory.
func (d Dir) Occupy() (moved Dir, unlock func(), err error) {
	if err := d.checkRootLasts(); err != nil {
		return Dir{}, nil, err
	}
	if !d.standalone && !exists(d.state) {
		d.state = d.movedOut().state
	}
	unlockOld, err := d.Lock()
	if err != nil {
		return Dir{}, nil, err
	}
	held, err := os.Stat(d.lockFile())
	if err == nil {
		err = dropPins(d.state)
	}
	if err == nil {
		moved, err = d.moveOut(false)
	}
	if err != nil {
		unlockOld()
		return Dir{}, nil, err
	}
	if now, err := os.Stat(moved.lockFile()); err == nil && os.SameFile(held, now) {
		return moved, unlockOld, nil
	}
	defer unlockOld()
	unlock, err = moved.Lock()
	return moved, unlock, err
}

// MoveOut is Occupy for a worker, whose keeper has the lock. A keeper from before state directories
// has moved nothing, and goes on using its lock and its socket.
func (d Dir) MoveOut() (Dir, error) {
	if err := d.checkRootLasts(); err != nil {
		return Dir{}, err
	}
	return d.moveOut(true)
}

func (d Dir) moveOut(keeperHasLock bool) (Dir, error) {
	if d.standalone {
		return d, d.moveMountsOut()
	}
	d = d.movedOut()
	if err := d.makeRoot(); err != nil {
		return Dir{}, err
	}
	if err := d.ShareMounts(); err != nil {
		return Dir{}, err
	}
	// Make the directories to which stowage standalone has left links. Otherwise the move would turn each link into its
	// own target.
	for _, mounts := range d.mountsInWork() {
		if target, err := os.Readlink(mounts.from); err == nil && target == mounts.to {
			if err := os.MkdirAll(mounts.to, mounts.mode); err != nil {
				return Dir{}, err
			}
		}
	}
	state := d.statePart()
	state.keeperHasLock = keeperHasLock
	if err := d.csiPart().settle(); err != nil {
		return Dir{}, err
	}
	return d, state.settle()
}

func (d Dir) statePart() part {
	return part{from: filepath.Join(resolve(d.work), stateName), to: filepath.Join(d.root, stateName), mode: 0o700}
}

func (d Dir) csiPart() part {
	return part{from: filepath.Join(resolve(d.work), csiName), to: filepath.Join(d.root, csiName), mode: 0o755}
}

// LinksMissing reports whether the work directory has lost a link that RestoreLinks would make.
func (d Dir) LinksMissing() bool {
	return d.isMovedOut() && (!d.csiPart().linked() || !d.statePart().linked())
}

func (d Dir) isMovedOut() bool { return !d.standalone && d.csi == filepath.Join(d.root, csiName) }

// RestoreLinks makes the work directory and its links again if they were deleted.
func (d Dir) RestoreLinks() error {
	return errors.Join(d.restore(d.csiPart()), d.restore(d.statePart()))
}

func (d Dir) restore(p part) error {
	if !d.isMovedOut() || p.linked() {
		return nil
	}
	if _, err := os.Stat(d.state); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the state directory has gone: %w", err)
	}
	return p.settle()
}

// LinkMounts makes sure that a plugin's mounts, at the path by which the agent knows them, are outside the work
// directory.
func (d Dir) LinkMounts(plugin *mesos.CSIPluginInfo) error {
	if d.standalone {
		return d.mountsPart(filepath.Join(plugin.GetType(), plugin.GetName())).settle()
	}
	return d.restore(d.csiPart())
}
