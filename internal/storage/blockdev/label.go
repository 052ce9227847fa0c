package blockdev

import (
	"os"
	"slices"

	"github.com/google/uuid"
	"github.com/stowage/stowage/internal/storage/twin"
	"golang.org/x/sys/unix"
)

// The label is the last whole 4 KiB of a claimed device. It shows other hosts and daemons that the device is taken,
// and this one that it is still the same device.
//
// Its head is labelPrefix, the claim's token, a newline, then zeros, and never changes. The rest is zeros or a note,
// in the format of package twin.
const (
	labelBytes  = 4096
	headBytes   = 64
	labelPrefix = "stowage-claim 1 "
	tokenBytes  = 36
)

// LabelOffset returns where the label starts on a device of this size. A filesystem must end there.
func LabelOffset(size int64) int64 { return (size/labelBytes - 1) * labelBytes }

func labelHead(token string) []byte {
	head := make([]byte, headBytes)
	copy(head, labelPrefix+token+"\n")
	return head
}

// parseLabel returns the token of a block that starts with a label's head.
func parseLabel(block []byte) string {
	token := string(block[len(labelPrefix):][:tokenBytes])
	if uuid.Validate(token) != nil || !slices.Equal(block[:headBytes], labelHead(token)) {
		return ""
	}
	return token
}

// isOnlyALabel reports whether a block holds a label and nothing else.
func isOnlyALabel(block []byte) bool {
	note, _ := twin.Decode(block[headBytes:])
	return parseLabel(block) != "" && (note != nil || slices.Max(block[headBytes:]) == 0)
}

// WriteLabel durably marks a device as claimed, with no note.
func WriteLabel(f *os.File, token string) error {
	size, err := Size(f)
	if err != nil {
		return err
	}
	tail := make([]byte, size-LabelOffset(size))
	copy(tail, labelHead(token))
	if _, err := f.WriteAt(tail, LabelOffset(size)); err != nil {
		return err
	}
	return f.Sync()
}

// ReadLabel returns the token and the note in a device's label, each empty if there is none.
// For a damaged note it returns the token and twin.ErrDamaged.
func ReadLabel(f *os.File) (token string, note []byte, err error) {
	size, err := Size(f)
	if err != nil {
		return "", nil, err
	}
	// Another host may have written the label since it was cached.
	_ = unix.Fadvise(int(f.Fd()), LabelOffset(size), 0, unix.FADV_DONTNEED)
	block := make([]byte, labelBytes)
	if _, err := f.ReadAt(block, LabelOffset(size)); err != nil {
		return "", nil, err
	}
	if token = parseLabel(block); token == "" {
		return "", nil, nil
	}
	note, err = twin.Decode(block[headBytes:])
	return token, note, err
}

// WriteNote durably replaces the note in a device's label.
func WriteNote(f *os.File, note []byte) error {
	size, err := Size(f)
	if err != nil {
		return err
	}
	return twin.Range{Offset: LabelOffset(size) + headBytes, Bytes: labelBytes - headBytes}.Write(f, note)
}
