package blockdev

import (
	"bytes"
	"os"

	"github.com/google/uuid"
)

// The label is the last whole 4 KiB of a claimed device: labelPrefix, the claim's token, a newline, then zeros.
// It shows other hosts and daemons that the device is taken, and this one that it is still the same device.
const (
	labelBytes  = 4096
	labelPrefix = "stowage-claim 1 "
	tokenBytes  = 36
)

// LabelOffset returns where the label starts on a device of this size. A filesystem must end there.
func LabelOffset(size int64) int64 { return (size/labelBytes - 1) * labelBytes }

func label(token string) []byte {
	block := make([]byte, labelBytes)
	copy(block, labelPrefix+token+"\n")
	return block
}

// parseLabel returns the token of a block that is a label and nothing else.
func parseLabel(block []byte) string {
	if len(block) != labelBytes {
		return ""
	}
	token := string(block[len(labelPrefix):][:tokenBytes])
	if uuid.Validate(token) != nil || !bytes.Equal(block, label(token)) {
		return ""
	}
	return token
}

// WriteLabel durably marks a device as claimed.
func WriteLabel(f *os.File, token string) error {
	size, err := Size(f)
	if err != nil {
		return err
	}
	tail := make([]byte, size-LabelOffset(size))
	copy(tail, label(token))
	if _, err := f.WriteAt(tail, LabelOffset(size)); err != nil {
		return err
	}
	return f.Sync()
}

// ReadLabel returns the token in a device's label, or nothing if it has none.
func ReadLabel(f *os.File) (string, error) {
	size, err := Size(f)
	if err != nil {
		return "", err
	}
	block := make([]byte, labelBytes)
	if _, err := f.ReadAt(block, LabelOffset(size)); err != nil {
		return "", err
	}
	return parseLabel(block), nil
}
