package blockdev

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

type extent struct{ start, end int64 }

// written returns the parts of a file that are neither holes nor merely preallocated.
func written(f *os.File) (extents []extent, err error) {
	for at := int64(0); ; {
		start, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return extents, nil
		} else if err != nil {
			return nil, err
		}
		if at, err = f.Seek(start, unix.SEEK_HOLE); err != nil {
			return nil, err
		}
		extents = append(extents, extent{start, at})
	}
}

// CopyUsed copies the written blocks of an image into an empty file, and shares none. It does not sync.
func CopyUsed(ctx context.Context, to, from *os.File) error {
	// A preallocated block that is in the cache counts as written, and each cached page slows direct writes.
	dropCache := func() { _ = unix.Fadvise(int(from.Fd()), 0, 0, unix.FADV_DONTNEED) }
	dropCache()
	defer dropCache()
	extents, err := written(from)
	if err != nil {
		return err
	}
	return copyExtents(ctx, to, from, extents, true)
}

// CopyDevice copies all of a device into one that reads as zeros. It does not sync.
func CopyDevice(ctx context.Context, to, from *os.File) error {
	size, err := Size(from)
	if err != nil {
		return err
	}
	return copyExtents(ctx, to, from, []extent{{0, size}}, true)
}

// CopyRange copies a part of a device over the same part of another. It does not sync.
func CopyRange(ctx context.Context, to, from *os.File, offset, length int64) error {
	return copyExtents(ctx, to, from, []extent{{offset, offset + length}}, false)
}

func copyExtents(ctx context.Context, to, from *os.File, extents []extent, skipZeros bool) error {
	// Go aligns a buffer of this size to a page, as direct I/O needs.
	buffer := buffers.Get().(*[MiB]byte)
	defer buffers.Put(buffer)
	for _, e := range extents {
		for at := e.start; at < e.end; at += MiB {
			chunk := buffer[:min(MiB, e.end-at)]
			if _, err := from.ReadAt(chunk, at); err != nil || ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
			if skipZeros && bytes.Equal(chunk, zeros[:len(chunk)]) {
				continue
			}
			if _, err := to.WriteAt(chunk, at); err != nil {
				return err
			}
		}
	}
	return nil
}

// CopyTree durably copies what a directory holds into an empty one, with owners, modes, links and attributes.
func CopyTree(ctx context.Context, to string, from *os.File) error {
	cmd, err := toolCommand(ctx, from, "cp", "--archive", "--one-file-system", "--no-target-directory", "--")
	if err != nil {
		return err
	}
	cmd.Args[len(cmd.Args)-1] += "/."
	cmd.Args = append(cmd.Args, to)
	var said excerpt
	cmd.Stderr = &said
	if err := cmd.Run(); err != nil {
		firstLine, _, _ := strings.Cut(said.String(), "\n")
		return &toolError{"cp", firstLine, errors.Join(ctx.Err(), err)}
	}
	return SyncFilesystem(from)
}

// SyncFilesystem writes out all that is cached for the filesystem of an open file.
func SyncFilesystem(f *os.File) error {
	return os.NewSyscallError("sync the filesystem of "+f.Name(), unix.Syncfs(int(f.Fd())))
}

// Preallocate reserves a range of a file, and leaves the file's size as it is.
func Preallocate(f *os.File, offset, length int64) error {
	for length > 0 {
		if err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("preallocate "+f.Name(), err)
		}
	}
	return nil
}

// FillHoles preallocates what is unwritten of a file's first bytes. Given the whole range, xfs would want that much
// free space even where the file has blocks.
func FillHoles(f *os.File, size int64) error {
	extents, err := written(f)
	if err != nil {
		return err
	}
	var at int64
	for _, e := range append(extents, extent{size, size}) {
		if err := Preallocate(f, at, e.start-at); err != nil {
			return err
		}
		at = e.end
	}
	return nil
}

// WriteCount is how much a device has been given to write.
type WriteCount struct{ written, discarded, underWay string }

// KeepCounts turns a device's counters on, if it can. CountWrites fails if they are off.
func KeepCounts(device *os.File) {
	if number, err := Number(device); err == nil && Attribute(SysDir(number), "queue/iostats") == "0" {
		_ = os.WriteFile(SysDir(number)+"/queue/iostats", []byte("1"), 0)
	}
}

// CountWrites reads the kernel's counters for a device.
func CountWrites(device *os.File) (WriteCount, error) {
	const sectorsWritten, sectorsDiscarded = 6, 13
	number, err := Number(device)
	if err != nil {
		return WriteCount{}, err
	}
	dir := SysDir(number)
	// Read these first, so that a write which ends between the two readings is in one of them.
	underWay := strings.Fields(Attribute(dir, "inflight"))
	counters := strings.Fields(Attribute(dir, "stat"))
	if Attribute(dir, "queue/iostats") != "1" || len(underWay) != 2 || len(counters) <= sectorsDiscarded {
		return WriteCount{}, fmt.Errorf("the kernel does not count the writes to %s: set queue/iostats to 1", device.Name())
	}
	return WriteCount{counters[sectorsWritten], counters[sectorsDiscarded], underWay[1]}, nil
}

// NoneSince reports whether the device cannot have changed between two counts.
func (c WriteCount) NoneSince(earlier WriteCount) bool { return c == earlier && c.underWay == "0" }
