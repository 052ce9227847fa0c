package cp

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// target is where a copy lands on this machine. It trusts nothing in the archive, which a task may have forged.
type target struct {
	// dir holds both the copy, under name, and the stage. name is "." to merge a directory's contents into dir.
	dir         *os.Root
	name, stage string
}

func openTarget(destination, sourceName string) (*target, error) {
	t := &target{name: cmp.Or(sourceName, "."), stage: ".stowage-cp." + rand.Text()[:8]}
	if info, err := os.Stat(destination); (err != nil || !info.IsDir()) && !strings.HasSuffix(destination, "/") {
		if err == nil && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is neither a file nor a directory", destination)
		}
		destination, t.name = filepath.Split(destination)
	}
	var err error
	if t.dir, err = os.OpenRoot(cmp.Or(destination, ".")); err != nil {
		return nil, err
	}
	if err := t.dir.Mkdir(t.stage, 0o700); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot write in %s: %w", t.dir.Name(), err), t.dir.Close())
	}
	return t, nil
}

func (t *target) close() error { return errors.Join(t.dir.RemoveAll(t.stage), t.dir.Close()) }

// unpack takes an archive of "." with all below it, or of one entry that is no directory.
func (t *target) unpack(from io.Reader, summary *Summary) error {
	stage, err := t.dir.OpenRoot(t.stage)
	if err != nil {
		return err
	}
	defer stage.Close()
	var dirs []*tar.Header
	for archive, first := tar.NewReader(from), true; ; first = false {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) && !first {
			break
		} else if err != nil {
			return err
		}
		if !filepath.IsLocal(header.Name) || header.Typeflag == tar.TypeLink && !filepath.IsLocal(header.Linkname) {
			return fmt.Errorf("the volume's tar sent %q, which leads out of the copy", header.Name)
		}
		shown := path.Clean(header.Name)
		if header.Name = path.Join(itemName, header.Name); first {
			header.Name = itemName
		}
		switch header.Typeflag {
		case tar.TypeDir:
			dirs, err = append(dirs, header), stage.Mkdir(header.Name, 0o700)
		case tar.TypeReg, tar.TypeGNUSparse:
			summary.Files, summary.Bytes = summary.Files+1, summary.Bytes+header.Size
			err = unpackFile(stage, header, archive)
		case tar.TypeSymlink:
			summary.Files++
			err = stage.Symlink(header.Linkname, header.Name)
		case tar.TypeLink:
			summary.Files++
			err = stage.Link(path.Join(itemName, header.Linkname), header.Name)
		default:
			if summary.Skipped = append(summary.Skipped, shown); first {
				err = fmt.Errorf("%s is neither a file nor a directory", shown)
			}
		}
		if err != nil {
			return err
		}
	}
	for _, header := range slices.Backward(dirs) {
		if err := setAttributes(stage, header); err != nil {
			return err
		}
	}
	return nil
}

func unpackFile(stage *os.Root, header *tar.Header, data io.Reader) error {
	file, err := stage.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, data)
	if err := cmp.Or(err, file.Close()); err != nil {
		return err
	}
	return setAttributes(stage, header)
}

func setAttributes(stage *os.Root, header *tar.Header) error {
	return cmp.Or(stage.Chmod(header.Name, keptMode(header.FileInfo().Mode())), stage.Chtimes(header.Name, header.ModTime, header.ModTime))
}

// commit first makes sure that nothing is in the way.
func (t *target) commit() error {
	item := path.Join(t.stage, itemName)
	if err := t.merge(item, t.name, func(_, _ string) error { return nil }); err != nil {
		return err
	}
	return t.merge(item, t.name, t.dir.Rename)
}

func (t *target) merge(from, to string, move func(from, to string) error) error {
	source, err := t.dir.Lstat(from)
	if err != nil {
		return err
	}
	switch present, err := t.dir.Lstat(to); {
	case errors.Is(err, fs.ErrNotExist), err == nil && !present.IsDir() && !source.IsDir():
		return move(from, to)
	case err != nil:
		return err
	case !source.IsDir():
		return fmt.Errorf("%s is a directory, and a file cannot replace it", filepath.Join(t.dir.Name(), to))
	case !present.IsDir():
		return fmt.Errorf("%s is a file or a link, and a directory cannot replace it", filepath.Join(t.dir.Name(), to))
	}
	dir, err := t.dir.Open(from)
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(0)
	if err := cmp.Or(err, dir.Close()); err != nil {
		return err
	}
	for _, name := range names {
		if err := t.merge(path.Join(from, name), path.Join(to, name), move); err != nil {
			return err
		}
	}
	return nil
}
