package mountdir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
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

var errOtherMount = errors.New("another filesystem is mounted there")

func (d Dir) Wipe(ctx context.Context, id string, device, inode uint64) error {
	_, target := d.Paths(id)
	root, err := os.OpenFile(target, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer root.Close()
	// From here on all paths are relative to this descriptor, whatever happens to the target.
	if err := checkUnchanged(root, device, inode); err != nil {
		return err
	}
	w := &wiper{ctx: ctx, root: root}
	if err := errors.Join(w.empty(root, 0), removeUserAttributes(root)); err != nil {
		return err
	}
	// Without this, a power cut would bring the files back for the next user.
	return unix.Syncfs(descriptor(root))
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
	if err := unix.Unlinkat(parent, name, 0); errors.Is(err, unix.EBUSY) {
		return errOtherMount
	} else if !errors.Is(err, unix.EISDIR) && !errors.Is(err, unix.EPERM) {
		return err
	}
	// The kernel answers EBUSY for a mount point of any kind, a bind mount of the same filesystem included.
	switch err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); {
	case errors.Is(err, unix.EBUSY):
		return errOtherMount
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
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	handle, err := unix.Openat2(parent, name, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ENOSYS) {
		// Before Linux 5.6 the caller's check for a mount point has to do.
		handle, err = unix.Openat(parent, name, flags, 0)
	}
	if errors.Is(err, unix.EXDEV) {
		return nil, errOtherMount
	} else if err != nil {
		return nil, err
	}
	defer unix.Close(handle)
	// Without root, a directory's own mode could bar the way. If this fails, what follows says why.
	if os.Geteuid() != 0 {
		_ = unix.Chmod(fmt.Sprintf("/proc/self/fd/%d", handle), 0o700)
	}
	opened, err := unix.Openat(handle, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(opened), name), nil
}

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
