package plugin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/storage/blockdev"
)

// clockTick is the longest step of the clock that stamps files.
const clockTick = 10 * time.Millisecond

// openDirectory is a plain directory that is being copied. Nothing can hold its writers back, so a copy counts only
// if none wrote.
type openDirectory struct {
	directory
	root  *os.File
	stamp string
}

func (m directory) openOriginal(ctx context.Context) (_ original, err error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	o := &openDirectory{directory: m}
	if o.stamp, err = m.stampOfIdle(ctx); err != nil {
		return nil, err
	}
	// A change within the same tick as the last one would leave the stamp as it is.
	time.Sleep(clockTick)
	if o.root, err = os.Open(m.path()); err != nil {
		return nil, err
	}
	return o, nil
}

// stampOfIdle returns a digest that any change in the directory alters. It fails if a file is open for writing.
func (m directory) stampOfIdle(ctx context.Context) (string, error) {
	root, err := filepath.EvalSymlinks(m.path())
	if err != nil {
		return "", err
	}
	if file, pid := writerBelow(root); file != "" {
		return "", refused("volume %s is a plain directory, which cannot be frozen, and process %s has %q open for "+
			"writing: stop its task first", m.v.ID, pid, file)
	}
	digest := sha256.New()
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			return refused("cannot copy volume %s: %v", m.v.ID, err)
		}
		stat := info.Sys().(*syscall.Stat_t)
		fmt.Fprintf(digest, "%q %d %d %d\n", path, stat.Ino, stat.Size, stat.Ctim.Nano())
		return ctx.Err()
	})
	return string(digest.Sum(nil)), err
}

// writerBelow finds a file in a directory that a process has open for writing, among the processes that it can see.
func writerBelow(root string) (file, pid string) {
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, descriptor := range descriptors {
		path, _ := os.Readlink(descriptor)
		if file, below := strings.CutPrefix(path, root+"/"); below {
			// The link's own mode says how the file was opened.
			if info, err := os.Lstat(descriptor); err == nil && info.Mode()&0o200 != 0 {
				return file, strings.Split(descriptor, "/")[2]
			}
		}
	}
	return "", ""
}

func (*openDirectory) filesystem() *os.File { return nil }

func (*openDirectory) isAtomic(*volume) bool { return false }

func (*openDirectory) isLive() bool { return false }

func (*openDirectory) headStart(context.Context, *volume) error { return nil }

func (o *openDirectory) copyTo(ctx context.Context, to *volume) error {
	err := blockdev.CopyTree(ctx, directory{shelved{o.p, to}}.path(), o.root)
	if err != nil && ctx.Err() == nil {
		return refused("cannot copy volume %s: %v", o.v.ID, err)
	}
	return err
}

func (o *openDirectory) checkUnchanged(ctx context.Context) error {
	stamp, err := o.stampOfIdle(ctx)
	if err == nil && stamp != o.stamp {
		err = refused("volume %s is a plain directory, which cannot be frozen, and it changed during the copy: "+
			"stop its task first", o.v.ID)
	}
	return err
}

func (o *openDirectory) close() { o.root.Close() }

// seal closes the copy to other users, whatever mode the original's tenant chose.
func (m directory) seal(context.Context) error {
	info, err := os.Lstat(m.path())
	if err != nil {
		return err
	}
	return os.Chmod(m.path(), info.Mode()&^0o077)
}

func (directory) thaw() {}
