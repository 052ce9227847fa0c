// Package twin keeps a small value twice in a fixed range of a file or a device. A write needs no free space, a torn
// write leaves the old value or the new one, and damage to one copy never brings back an older value.
//
// Each half of the range holds a CRC-32C of the rest of the copy (4 bytes), the value's length (2 bytes), the value,
// then zeros. Numbers are big-endian.
package twin

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const headerBytes = 6

// ErrDamaged means that neither copy passes its check.
var ErrDamaged = errors.New("both copies are damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Range is where a value is kept.
type Range struct {
	Offset int64
	Bytes  int
}

func seal(value []byte, size int) ([]byte, error) {
	if len(value) == 0 || len(value) > size-headerBytes {
		return nil, fmt.Errorf("a value of %d bytes cannot be kept: there is room for 1 to %d",
			len(value), size-headerBytes)
	}
	half := make([]byte, size)
	binary.BigEndian.PutUint16(half[4:], uint16(len(value)))
	copy(half[headerBytes:], value)
	binary.BigEndian.PutUint32(half, crc32.Checksum(half[4:], castagnoli))
	return half, nil
}

// unseal returns nil for a copy that fails its check.
func unseal(half []byte) []byte {
	length := int(binary.BigEndian.Uint16(half[4:]))
	if length == 0 || length > len(half)-headerBytes ||
		binary.BigEndian.Uint32(half) != crc32.Checksum(half[4:], castagnoli) {
		return nil
	}
	return half[headerBytes:][:length]
}

// Decode returns the value in a range's bytes, or nil if no write to it has ever been completed.
func Decode(both []byte) ([]byte, error) {
	first, second := both[:len(both)/2], both[len(both)/2:]
	for _, half := range [][]byte{first, second} {
		if value := unseal(half); value != nil {
			return value, nil
		}
	}
	// A blank second copy means that the very first write was cut short, since it writes the first copy first.
	if slices.Max(second) == 0 {
		return nil, nil
	}
	return nil, ErrDamaged
}

// load takes what lies beyond the end of a file for zeros.
func (r Range) load(f *os.File) ([]byte, error) {
	both := make([]byte, r.Bytes)
	if _, err := f.ReadAt(both, r.Offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return both, nil
}

// Read is Decode on an open file.
func (r Range) Read(f *os.File) ([]byte, error) {
	both, err := r.load(f)
	if err != nil {
		return nil, err
	}
	return Decode(both)
}

// Write replaces the value durably.
func (r Range) Write(f *os.File, value []byte) error {
	half, err := seal(value, r.Bytes/2)
	if err != nil {
		return err
	}
	old, err := r.load(f)
	if err != nil {
		return err
	}
	offsets := []int64{r.Offset, r.Offset + int64(len(half))}
	// Overwrite last the copy that a reader would use, so that one copy is whole at every moment.
	if unseal(old[:len(half)]) != nil {
		slices.Reverse(offsets)
	}
	for _, offset := range offsets {
		if err := writeSynced(f, half, offset); err != nil {
			return err
		}
	}
	return nil
}

// Fill is a faster Write for a range that holds no value.
func (r Range) Fill(f *os.File, value []byte) error {
	half, err := seal(value, r.Bytes/2)
	if err != nil {
		return err
	}
	return writeSynced(f, slices.Concat(half, half), r.Offset)
}

func writeSynced(f *os.File, data []byte, offset int64) error {
	if _, err := f.WriteAt(data, offset); err != nil {
		return err
	}
	return os.NewSyscallError("sync "+f.Name(), unix.Fdatasync(int(f.Fd())))
}
