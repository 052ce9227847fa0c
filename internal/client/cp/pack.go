package cp

import (
	"archive/tar"
	"bufio"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// These names in an archive are those of volume.sh.
const (
	itemName     = "item"
	completeName = "complete"
)

// keptMode drops setuid and setgid, since a copy has another owner. A directory stays open to its owner, to be filled and moved.
func keptMode(mode fs.FileMode) fs.FileMode {
	if mode.IsDir() {
		return mode.Perm() | 0o700
	}
	return mode.Perm()
}

// pack writes source as itemName, and then completeName. It follows source itself if that is a link, and no link below it.
func pack(to io.Writer, source string, summary *Summary) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(to, 64<<10)
	archive := tar.NewWriter(buffer)
	err = filepath.WalkDir(source, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		relative, err := filepath.Rel(source, name)
		if err != nil {
			return err
		}
		return packEntry(archive, name, filepath.Join(itemName, relative), entry, summary)
	})
	if err != nil {
		return err
	}
	return cmp.Or(archive.WriteHeader(&tar.Header{Name: completeName, Mode: 0o600}), archive.Close(), buffer.Flush())
}

func packEntry(archive *tar.Writer, local, name string, entry fs.DirEntry, summary *Summary) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	// Every tar reads GNU's long names, and takes them as bytes.
	header := &tar.Header{
		Format: tar.FormatGNU, Name: name, Mode: int64(keptMode(info.Mode())), ModTime: info.ModTime().Truncate(time.Second),
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(local); err != nil {
			return err
		}
		summary.Files++
		return archive.WriteHeader(header)
	case 0:
		header.Size = info.Size()
		summary.Files, summary.Bytes = summary.Files+1, summary.Bytes+header.Size
		return packFile(archive, local, header)
	default:
		summary.Skipped = append(summary.Skipped, local)
		return nil
	}
}

func packFile(archive *tar.Writer, local string, header *tar.Header) error {
	file, err := os.OpenFile(local, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	copied, err := io.Copy(archive, io.LimitReader(file, header.Size))
	if err != nil {
		return err
	}
	if more, _ := file.Read(make([]byte, 1)); copied < header.Size || more > 0 {
		return fmt.Errorf("%s changed its size while it was read", local)
	}
	return nil
}
