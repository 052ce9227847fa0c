package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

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

// removeTree durably deletes a tree. It follows no link and enters no mount, even one that appears meanwhile.
func removeTree(ctx context.Context, path string) error {
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := removeAt(ctx, parent, filepath.Base(path)); err != nil {
		return err
	}
	return parent.Sync()
}

func removeAt(ctx context.Context, parent *os.File, name string) error {
	at := int(parent.Fd())
	err := unix.Unlinkat(at, name, 0)
	if errors.Is(err, unix.EISDIR) {
		if err := emptyAt(ctx, parent, name); err != nil {
			return err
		}
		err = unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove %s/%s: %w", parent.Name(), name, err)
	}
	return ctx.Err()
}

func emptyAt(ctx context.Context, parent *os.File, name string) error {
	path := filepath.Join(parent.Name(), name)
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS}
	handle, err := unix.Openat2(int(parent.Fd()), name, &how)
	if err != nil {
		return fmt.Errorf("enter %s: %w", path, err)
	}
	// A tenant may have left the directory unreadable or read-only. If that cannot be mended, the next step says so.
	_ = unix.Chmod("/proc/self/fd/"+strconv.Itoa(handle), 0o700)
	fd, err := unix.Openat(handle, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	unix.Close(handle)
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		}
		for _, name := range names {
			if err := removeAt(ctx, dir, name); err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
		// Deleting may reorder a directory under its reader.
		if _, err := dir.Seek(0, io.SeekStart); err != nil {
			return err
		}
	}
}

// treeBytes adds up the blocks of what can be read of a tree, on its own filesystem.
func treeBytes(ctx context.Context, root string) (bytes int64, err error) {
	var device uint64
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, unreadable error) error {
		if unreadable != nil {
			return ctx.Err()
		}
		if info, err := entry.Info(); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			if path == root {
				device = stat.Dev
			} else if entry.IsDir() && stat.Dev != device {
				return fs.SkipDir
			}
			bytes += stat.Blocks * 512
		}
		return ctx.Err()
	})
	return bytes, err
}
