package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

const (
	namesAtOnce = 1024
	// maxDepth is past what rsync can copy, since a path has at most 4096 bytes.
	maxDepth = 2048
)

// folder is a directory that a walk has open.
type folder struct {
	*os.File
	fd     int
	parent *folder
	// names leads to it from the volume's top.
	names []string
	stat  unix.Stat_t
	// moved is the walker's own note.
	moved bool
}

// walker visits a tree that may be changing. It follows no link, and its memory grows only with the depth.
type walker struct {
	enter func(*folder)
	// visit gets all but directories, some of one folder at a time.
	visit func(*folder, []file) error
}

type file struct {
	name string
	stat unix.Stat_t
}

func (f *file) regular() bool { return f.stat.Mode&unix.S_IFMT == unix.S_IFREG }

func openBelow(dir int, name string) (int, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(dir, name, flags|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		return unix.Openat(dir, name, flags, 0)
	}
	return fd, err
}

// gone reports whether an error means that a name leads nowhere, or to no directory.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func (w walker) walk(ctx context.Context, top *os.File) error {
	return w.descend(ctx, int(top.Fd()), ".", &folder{})
}

func (w walker) descend(ctx context.Context, above int, name string, dir *folder) (err error) {
	if len(dir.names) > maxDepth {
		return fmt.Errorf("directories are nested more than %d deep below %q", maxDepth, dir.names[0])
	}
	if dir.fd, err = openBelow(above, name); err != nil {
		return dir.trouble(err)
	}
	dir.File = os.NewFile(uintptr(dir.fd), name)
	defer dir.Close()
	if err := unix.Fstat(dir.fd, &dir.stat); err != nil {
		return dir.trouble(err)
	}
	for w.enter(dir); ctx.Err() == nil; {
		names, err := dir.Readdirnames(namesAtOnce)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return dir.trouble(err)
		}
		if err := w.visitAll(ctx, dir, names); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (w walker) visitAll(ctx context.Context, dir *folder, names []string) error {
	files := make([]file, 0, len(names))
	for _, name := range names {
		f := file{name: name}
		var err error
		switch err = unix.Fstatat(dir.fd, name, &f.stat, unix.AT_SYMLINK_NOFOLLOW); {
		case err != nil:
			err = dir.trouble(err)
		case f.stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			err = w.descend(ctx, dir.fd, name, &folder{parent: dir, names: append(dir.names, name)})
		default:
			files = append(files, f)
		}
		if err != nil {
			return err
		}
	}
	return w.visit(dir, files)
}

// trouble is nil for what has only gone meanwhile.
func (f *folder) trouble(err error) error {
	if gone(err) {
		return nil
	}
	return fmt.Errorf("cannot read the directory %q: %w", "/"+path.Join(f.names...), err)
}
