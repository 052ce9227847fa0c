package blockdev

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Signature is what blkid finds on a device.
type Signature struct {
	// Type is a filesystem or another format, such as swap or LVM2_member.
	Type string
	// Usage is filesystem, raid, crypto or other.
	Usage          string
	UUID           string
	Label          string
	PartitionTable string
}

// Content is the result of a probe that succeeded.
type Content struct {
	Signature
	// ZeroEnds means that the first and last MiB hold only zeros, apart from Stowage's label.
	ZeroEnds bool
	// Claim is the token in Stowage's label, if the device has one.
	Claim string
}

// Empty reports whether nothing but Stowage's label was found. Encrypted or raw data has no signature, hence the ends.
func (c Content) Empty() bool { return c.Signature == Signature{} && c.ZeroEnds }

// String names what was found.
func (c Content) String() string {
	switch {
	case c.Type != "":
		return "a signature of " + c.Type
	case c.PartitionTable != "":
		return "a " + c.PartitionTable + " partition table"
	case !c.ZeroEnds:
		return "data in its first or last MiB"
	}
	return "nothing"
}

// Probe examines an open device or image. An error means that its content is unknown.
func Probe(ctx context.Context, f *os.File) (Content, error) {
	content, err := ReadEnds(f)
	if err != nil {
		return Content{}, err
	}
	content.Signature, err = ReadSignature(ctx, f)
	return content, err
}

// blkid's exit statuses.
const (
	foundNothing = 2
	foundSeveral = 8
)

// ReadSignature runs blkid. Use Probe to learn whether a device is empty, since blkid reports one that it cannot read
// as empty too.
func ReadSignature(ctx context.Context, f *os.File) (Signature, error) {
	out, err := runTool(ctx, f, "blkid", "--probe", "--output", "udev")
	failure, _ := errors.AsType[*toolError](err)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		switch {
		case exit.ExitCode() == foundNothing && failure.said == "":
			return Signature{}, nil
		case exit.ExitCode() == foundSeveral:
			return Signature{Type: "several formats"}, nil
		}
	}
	if err != nil {
		return Signature{}, err
	}
	return parseSignature(out), nil
}

func parseSignature(out string) Signature {
	var s Signature
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		switch key {
		case "ID_FS_TYPE":
			s.Type = value
		case "ID_FS_AMBIVALENT":
			s.Type = "several formats"
		case "ID_FS_USAGE":
			s.Usage = value
		case "ID_FS_UUID":
			s.UUID = value
		case "ID_FS_LABEL_ENC":
			if s.Label = value; strings.Contains(value, `\x`) {
				s.Label, _ = strconv.Unquote(`"` + value + `"`)
			}
		case "ID_PART_TABLE_TYPE":
			s.PartitionTable = value
		}
	}
	return s
}

var (
	zeros   [MiB]byte
	buffers = sync.Pool{New: func() any { return new([MiB]byte) }}
)

// ReadEnds is the part of Probe that needs no other program: it leaves out the signature.
func ReadEnds(f *os.File) (Content, error) {
	size, err := Size(f)
	if err != nil {
		return Content{}, err
	}
	if size < MiB {
		return Content{}, fmt.Errorf("%s is smaller than 1 MiB", f.Name())
	}
	// What is cached may be older than what another host, or a loop device's file, wrote since.
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM)
	buffer := buffers.Get().(*[MiB]byte)
	defer buffers.Put(buffer)
	content := Content{ZeroEnds: true}
	for _, offset := range []int64{0, size - MiB} {
		if _, err := f.ReadAt(buffer[:], offset); err != nil {
			return Content{}, err
		}
		if at := LabelOffset(size) - offset; at+labelBytes <= MiB {
			label := buffer[at : at+labelBytes]
			if content.Claim = parseLabel(label); isOnlyALabel(label) {
				clear(label)
			}
		}
		content.ZeroEnds = content.ZeroEnds && bytes.Equal(buffer[:], zeros[:])
	}
	return content, nil
}
