package backup

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/storage/blockdev"
)

const (
	namesPerRead = 1024
	// maxAttributeBytes is Linux's limit on one value, and on the list of a file's names.
	maxAttributeBytes = 64 << 10
)

// extra is a file that restic alone would not bring back exactly: the top directory, a file with holes, a socket, a
// second name of anything but a regular file, or one with an attribute whose name is not UTF-8. A backup lists them.
type extra struct {
	Path []byte `json:"path"`
	// Mode is st_mode, with the file's type.
	Mode       uint32      `json:"mode"`
	UID        uint32      `json:"uid"`
	GID        uint32      `json:"gid"`
	Seconds    int64       `json:"seconds"`
	Nanos      int64       `json:"nanos"`
	Attributes []attribute `json:"attributes,omitempty"`
	Holes      bool        `json:"holes,omitempty"`
	// SameAs is an earlier name of the same file.
	SameAs []byte `json:"sameAs,omitempty"`
}

type attribute struct {
	Name  []byte `json:"name"`
	Value []byte `json:"value"`
}

func (e extra) is(kind uint32) bool { return e.Mode&unix.S_IFMT == kind }

// extraFinder walks a volume that nothing is changing.
type extraFinder struct {
	root       string
	out        *json.Encoder
	firstNames map[uint64]string
	buffer     []byte
}

// listExtras writes a line of JSON for each.
func listExtras(ctx context.Context, root string, to io.Writer) error {
	buffered := bufio.NewWriter(to)
	f := extraFinder{
		root: root, out: json.NewEncoder(buffered), firstNames: map[uint64]string{}, buffer: make([]byte, maxAttributeBytes),
	}
	if err := f.visit(ctx, "."); err != nil {
		return err
	}
	return buffered.Flush()
}

// visit lists a directory after what is in it, which is the order in which they can be mended.
func (f *extraFinder) visit(ctx context.Context, name string) error {
	path := filepath.Join(f.root, name)
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return fmt.Errorf("cannot read %.300q: %w", name, err)
	}
	e := extra{
		Path: []byte(name), Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid, Seconds: stat.Mtim.Sec, Nanos: stat.Mtim.Nsec,
	}
	switch first, seen := f.firstNames[stat.Ino]; {
	case e.is(unix.S_IFDIR):
		if err := f.descend(ctx, name); err != nil {
			return err
		}
	case e.is(unix.S_IFREG):
		e.Holes = stat.Blocks*512 < stat.Size
	case seen:
		e.SameAs = []byte(first)
	case stat.Nlink > 1:
		f.firstNames[stat.Ino] = name
	}
	names, err := attributeNames(path, f.buffer)
	odd := slices.ContainsFunc(names, func(name string) bool { return !utf8.ValidString(name) })
	if err == nil && name != "." && !e.Holes && e.SameAs == nil && !e.is(unix.S_IFSOCK) && !odd {
		return nil
	}
	for _, key := range names {
		n, failure := unix.Lgetxattr(path, key, f.buffer)
		if err = errors.Join(err, failure); failure == nil {
			e.Attributes = append(e.Attributes, attribute{Name: []byte(key), Value: bytes.Clone(f.buffer[:n])})
		}
	}
	if err != nil {
		return fmt.Errorf("cannot read the attributes of %.300q: %w", name, err)
	}
	return f.out.Encode(e)
}

func (f *extraFinder) descend(ctx context.Context, name string) error {
	dir, err := os.OpenFile(filepath.Join(f.root, name), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	for ctx.Err() == nil {
		children, err := dir.Readdirnames(namesPerRead)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, child := range children {
			if err := f.visit(ctx, filepath.Join(name, child)); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

// attributeNames leaves out the marks with which Stowage knows a disk.
func attributeNames(path string, buffer []byte) ([]string, error) {
	// Most files have none, and asking for the size spares the kernel a buffer.
	n, err := unix.Llistxattr(path, nil)
	if err == nil && n > 0 {
		n, err = unix.Llistxattr(path, buffer)
	}
	switch {
	case errors.Is(err, unix.ENOTSUP):
		return nil, nil
	case err != nil || n == 0:
		return nil, err
	}
	return slices.DeleteFunc(strings.Split(string(buffer[:n-1]), "\x00"), func(name string) bool {
		return strings.HasPrefix(name, blockdev.AttributePrefix)
	}), nil
}
