// Package erase deletes a tree that a tenant has filled. No depth, mode or flag stops it, and it
// follows no link and enters no mount, even one that appears meanwhile.
package erase

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxDepth bounds open files. Deeper directories are moved to the top, and erased from there.
	maxDepth     = 64
	namesPerRead = 1024
	// maxPasses ends the contest with a process that still writes.
	maxPasses = 8
)

// ErrOtherMount means that the tree has a mount in it.
var ErrOtherMount = errors.New("another filesystem is mounted there")

// Contents empties the directory at handle, which may have been opened with O_PATH. It does not sync.
func Contents(ctx context.Context, handle *os.File) error {
	root, err := reopen(descriptor(handle), handle.Name())
	if err != nil {
		return err
	}
	defer root.Close()
	w := &wiper{ctx: ctx, root: root}
	return errors.Join(w.empty(root, 0), removeUserAttributes(root))
}

// Tree durably deletes a file, or a directory with all that is in it. One that is absent is no error.
func Tree(ctx context.Context, path string) error {
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	name := filepath.Base(path)
	if root, err := openChild(descriptor(parent), name); err == nil {
		err = (&wiper{ctx: ctx, root: root}).empty(root, 0)
		if root.Close(); err != nil {
			return fmt.Errorf("erasing %s: %w", path, err)
		}
	}
	if err := (&wiper{ctx: ctx, root: parent}).remove(parent, name, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("erasing %s: %w", path, err)
	}
	return parent.Sync()
}

type wiper struct {
	ctx  context.Context
	root *os.File
	// lifted counts the directories moved to the top.
	lifted int
}

func (w *wiper) empty(dir *os.File, depth int) error {
	for passes := 0; passes < maxPasses; {
		lifted := w.lifted
		removed, err := w.pass(dir, depth)
		if err != nil || removed == 0 {
			return err
		}
		if w.lifted == lifted {
			passes++
		}
	}
	return errors.New("files keep appearing: something still writes to the volume")
}

func (w *wiper) pass(dir *os.File, depth int) (removed int, err error) {
	if _, err := dir.Seek(0, io.SeekStart); err != nil {
		return 0, err
	}
	for w.ctx.Err() == nil {
		names, err := dir.Readdirnames(namesPerRead)
		if errors.Is(err, io.EOF) {
			return removed, nil
		} else if err != nil {
			return 0, err
		}
		for _, name := range names {
			if err := w.remove(dir, name, depth); err != nil && !errors.Is(err, unix.ENOENT) {
				return 0, fmt.Errorf("%q: %w", name, err)
			}
		}
		removed += len(names)
	}
	return 0, w.ctx.Err()
}

func (w *wiper) remove(dir *os.File, name string, depth int) error {
	parent := descriptor(dir)
	err := unix.Unlinkat(parent, name, 0)
	if errors.Is(err, unix.EPERM) {
		unprotectEntry(parent, name)
		err = unix.Unlinkat(parent, name, 0)
	}
	if errors.Is(err, unix.EBUSY) {
		return ErrOtherMount
	} else if !errors.Is(err, unix.EISDIR) {
		return err
	}
	// The kernel answers EBUSY for a mount point of any kind, a bind mount of the same filesystem included.
	switch err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); {
	case errors.Is(err, unix.EBUSY):
		return ErrOtherMount
	case !errors.Is(err, unix.ENOTEMPTY) && !errors.Is(err, unix.EEXIST):
		return err
	}
	child, err := openChild(parent, name)
	if err != nil {
		return err
	}
	defer child.Close()
	if depth == maxDepth {
		w.lifted++
		return unix.Renameat(parent, name, descriptor(w.root), rand.Text())
	}
	if err := w.empty(child, depth+1); err != nil {
		return err
	}
	return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}

// openChild opens a directory for emptying, without following a link or entering a mount.
func openChild(parent int, name string) (*os.File, error) {
	handle, err := openEntry(parent, name, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(handle)
	return reopen(handle, name)
}

// openEntry returns a handle that allows no I/O, so that opening a device or a pipe has no effect.
func openEntry(parent int, name string, flags int) (int, error) {
	flags |= unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	handle, err := unix.Openat2(parent, name,
		&unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ENOSYS) {
		// Before Linux 5.6 the caller's check for a mount point has to do.
		handle, err = unix.Openat(parent, name, flags, 0)
	}
	if errors.Is(err, unix.EXDEV) {
		err = ErrOtherMount
	}
	return handle, err
}

// reopen opens the directory at handle for reading, and lifts what would keep its entries from being removed.
func reopen(handle int, name string) (*os.File, error) {
	// Without root, a directory's own mode could bar the way. If this fails, what follows says why.
	var found unix.Stat_t
	if os.Geteuid() != 0 && unix.Fstat(handle, &found) == nil && found.Mode&unix.S_IRWXU != unix.S_IRWXU {
		_ = unix.Chmod(procPath(handle), found.Mode|unix.S_IRWXU)
	}
	opened, err := unix.Openat(handle, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	unprotect(opened)
	return os.NewFile(uintptr(opened), name), nil
}

func unprotectEntry(parent int, name string) {
	handle, err := openEntry(parent, name, 0)
	if err != nil {
		return
	}
	defer unix.Close(handle)
	var found unix.Stat_t
	if unix.Fstat(handle, &found) != nil ||
		found.Mode&unix.S_IFMT != unix.S_IFREG && found.Mode&unix.S_IFMT != unix.S_IFDIR {
		return
	}
	if opened, err := unix.Open(procPath(handle), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		unprotect(opened)
		unix.Close(opened)
	}
}

// unprotect undoes chattr +i and +a. If it cannot, the removal that follows fails and says so.
func unprotect(file int) {
	const immutable, appendOnly = 0x10, 0x20
	if flags, err := unix.IoctlGetUint32(file, unix.FS_IOC_GETFLAGS); err == nil && flags&(immutable|appendOnly) != 0 {
		_ = unix.IoctlSetPointerInt(file, unix.FS_IOC_SETFLAGS, int(flags&^(immutable|appendOnly)))
	}
}

func procPath(handle int) string { return fmt.Sprintf("/proc/self/fd/%d", handle) }

// removeUserAttributes clears the one place for data that is not a file.
func removeUserAttributes(dir *os.File) error {
	names := make([]byte, 64<<10)
	n, err := unix.Flistxattr(descriptor(dir), names)
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	} else if err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(names[:n]), "\x00") {
		if strings.HasPrefix(name, "user.") {
			if err := unix.Fremovexattr(descriptor(dir), name); err != nil {
				return fmt.Errorf("attribute %q: %w", name, err)
			}
		}
	}
	return nil
}

func descriptor(f *os.File) int { return int(f.Fd()) }
