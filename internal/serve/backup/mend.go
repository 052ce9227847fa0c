package backup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const holeBytes = 4096

// mender finishes what restic has restored. It goes through an os.Root, so no link leads it out of the volume.
type mender struct {
	root   *os.Root
	buffer []byte
}

// mendExtras applies what listExtras wrote.
func mendExtras(ctx context.Context, dir string, list io.Reader) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	m := mender{root: root, buffer: make([]byte, 256*holeBytes)}
	for lines := json.NewDecoder(list); ctx.Err() == nil; {
		var e extra
		if err := lines.Decode(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the backup's list of special files is damaged: %w", err)
		}
		if err := m.mend(ctx, e); err != nil {
			return fmt.Errorf("cannot restore %.300q: %w", e.Path, err)
		}
	}
	return context.Cause(ctx)
}

func (m mender) mend(ctx context.Context, e extra) error {
	name := filepath.Clean(string(e.Path))
	if !filepath.IsLocal(name) {
		return errors.New("it is outside the volume")
	}
	parent, err := m.root.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer parent.Close()
	// Only the last part of this path is looked up, and no call below follows a link there.
	path := fmt.Sprintf("/proc/self/fd/%d/%s", parent.Fd(), filepath.Base(name))
	switch {
	case e.SameAs != nil:
		err = replaceIn(parent, path, func() error { return m.root.Link(string(e.SameAs), name) })
	case e.is(unix.S_IFSOCK):
		err = replaceIn(parent, path, func() error { return unix.Mknod(path, e.Mode, 0) })
	}
	var stat unix.Stat_t
	if err := cmp.Or(err, unix.Lstat(path, &stat)); err != nil {
		return err
	}
	if !e.is(stat.Mode & unix.S_IFMT) {
		return errors.New("it is another kind of file than the backup says")
	}
	// A user other than root needs this to write.
	if err := setMode(path, e, 0o700); err != nil {
		return err
	}
	if e.Holes && e.is(unix.S_IFREG) {
		if err := m.punchHoles(ctx, path); err != nil {
			return err
		}
	}
	if stat.Uid != e.UID || stat.Gid != e.GID {
		if err := unix.Lchown(path, int(e.UID), int(e.GID)); err != nil {
			return err
		}
	}
	return cmp.Or(m.setAttributes(path, e.Attributes), setMode(path, e, e.Mode), setTime(path, e.Seconds, e.Nanos))
}

// replaceIn makes a file anew, and leaves its directory's mode and time as they were.
func replaceIn(parent *os.File, path string, create func() error) error {
	info, err := parent.Stat()
	if err != nil {
		return err
	}
	if err := parent.Chmod(info.Mode() | 0o700); err != nil {
		return err
	}
	if err := unix.Unlink(path); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return cmp.Or(create(), parent.Chmod(info.Mode()),
		setTime(filepath.Dir(path)+"/.", info.ModTime().Unix(), int64(info.ModTime().Nanosecond())))
}

func setMode(path string, e extra, mode uint32) error {
	if e.is(unix.S_IFLNK) {
		return nil
	}
	return unix.Chmod(path, mode&^unix.S_IFMT)
}

func setTime(path string, seconds, nanos int64) error {
	at := unix.Timespec{Sec: seconds, Nsec: nanos}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}

func (m mender) setAttributes(path string, wanted []attribute) error {
	present, err := attributeNames(path, m.buffer[:maxAttributeBytes])
	if err != nil {
		return err
	}
	for _, name := range present {
		// The label is the host's to give, and cannot be removed.
		if name != "security.selinux" && !slices.ContainsFunc(wanted, func(a attribute) bool { return string(a.Name) == name }) {
			err = errors.Join(err, unix.Lremovexattr(path, name))
		}
	}
	for _, a := range wanted {
		n, absent := unix.Lgetxattr(path, string(a.Name), m.buffer[:maxAttributeBytes])
		if absent != nil || !bytes.Equal(m.buffer[:n], a.Value) {
			err = errors.Join(err, unix.Lsetxattr(path, string(a.Name), a.Value, 0))
		}
	}
	return err
}

// punchHoles frees each block of zeros. restic has left only the large holes, which are skipped here.
func (m mender) punchHoles(ctx context.Context, path string) error {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	for offset := int64(0); ctx.Err() == nil; offset += int64(len(m.buffer)) {
		if offset, err = file.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		n, err := file.ReadAt(m.buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := punchZeros(file, offset, m.buffer[:n]); errors.Is(err, unix.ENOTSUP) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func punchZeros(file *os.File, offset int64, data []byte) error {
	var zeros [holeBytes]byte
	var run int64
	punch := func() error {
		if run == 0 {
			return nil
		}
		return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset-run, run)
	}
	for block := range slices.Chunk(data, holeBytes) {
		if bytes.Equal(block, zeros[:len(block)]) {
			run += holeBytes
		} else if err := punch(); err != nil {
			return err
		} else {
			run = 0
		}
		offset += holeBytes
	}
	return punch()
}
