package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/durable"
)

// makeRoot makes the state directory, and leaves a link to it at the default path if it is elsewhere.
// That link is how it is found once the work directory is deleted.
func (d Dir) makeRoot() error {
	if !isStateDir(d.root) {
		// Tasks of any user reach their volumes through this directory.
		err := durable.MkdirAll(d.root, 0o755)
		if err == nil {
			err = durable.WriteFile(filepath.Join(d.root, layoutName), []byte(layout), 0o644)
		}
		if err != nil {
			return fmt.Errorf("cannot make the state directory: %w; --state-dir names another", err)
		}
	}
	if d.work == "" {
		return nil
	}
	for _, sibling := range d.siblings() {
		info, err := os.Lstat(sibling)
		if sameFile(sibling, d.root) || err == nil && info.Mode().Type() != fs.ModeSymlink {
			continue
		}
		err = durable.MkdirAll(filepath.Dir(sibling), 0o755)
		if err == nil {
			err = setLink(sibling, d.root+pointerSuffix)
		}
		// A default path that cannot be written to cannot get blank state either.
		if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.EROFS) {
			return err
		}
	}
	return nil
}

// setLink makes or replaces a link in one durable step.
func setLink(link, target string) error {
	if err := renameio.Symlink(target, link); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(link))
}
