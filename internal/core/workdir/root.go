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
		// Do without the link if the default path is not writable: no later run could start with blank state there
		// either.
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

// checkRootLasts refuses a default state directory that a reboot or a new container would lose, while the work
// directory would stay. That is so in a container that has only the work directory from its host.
func (d Dir) checkRootLasts() error {
	if !d.chosen && !d.standalone && !isStateDir(d.root) && isVolatile(d.root) && !isVolatile(resolve(d.work)) {
		return fmt.Errorf(
			"the default state directory %s would be in memory or in a container's own layer, and the work directory is not: "+
				"give a --state-dir on a disk, or make that path a link to an empty directory on one",
			d.root,
		)
	}
	return nil
}

func isVolatile(path string) bool {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return path != "/" && isVolatile(filepath.Dir(path))
	}
	return stat.Type == unix.TMPFS_MAGIC || stat.Type == unix.RAMFS_MAGIC || stat.Type == unix.OVERLAYFS_SUPER_MAGIC
}
