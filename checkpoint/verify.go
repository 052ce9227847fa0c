package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"runtime/debug"
	"strconv"

	bolt "go.etcd.io/bbolt"
)

// Verify reads the whole store, and checks its format, each record, and that none is missing.
func (s *Store) Verify() error {
	return s.Walk(func(Bucket, string, []byte) error { return nil })
}

// Walk is Verify that also visits every record.
func (s *Store) Walk(visit func(bucket Bucket, key string, value []byte) error) error {
	return s.view(func(tx *bolt.Tx) error {
		want, err := checkMeta(tx.Bucket(metaBucket))
		if err != nil {
			return err
		}
		var found digest
		err = tx.ForEach(func(name []byte, records *bolt.Bucket) error {
			if bytes.Equal(name, metaBucket) {
				return nil
			}
			return records.ForEach(func(key, sealed []byte) error {
				value, err := unseal(Bucket(name), key, sealed)
				if err != nil {
					return err
				}
				// A scan skips the index, which a later write depends on.
				if found.add(sealed); found.records > want.records || records.Get(key) == nil {
					return fmt.Errorf("%w: the index of %q is wrong", ErrDamaged, name)
				}
				return visit(Bucket(name), string(key), value)
			})
		})
		if err == nil && found != want {
			err = fmt.Errorf("%w: its %d records are not the %d that were written", ErrDamaged, found.records, want.records)
		}
		return err
	})
}

func checkMeta(meta *bolt.Bucket) (digest, error) {
	if meta == nil {
		return digest{}, fmt.Errorf("%w: it has no format version", ErrDamaged)
	}
	format, err := strconv.Atoi(string(meta.Get(formatKey)))
	if err == nil && format > formatVersion {
		return digest{}, fmt.Errorf("it has format %d, and this version of Stowage reads up to format %d: run the newer version that wrote it", format, formatVersion)
	}
	if err != nil || format < 1 || len(meta.Get(digestKey)) != digestBytes {
		return digest{}, fmt.Errorf("%w: its format version or its digest cannot be read", ErrDamaged)
	}
	return decodeDigest(meta.Get(digestKey)), nil
}

// Offsets in each of the two header pages of a bbolt file.
const (
	headerStart    = 16
	headerPageSize = 24
	headerPages    = 56
	headerChecksum = 72
	headerEnd      = 80
)

// checkHeaders refuses what bbolt would accept in silence: it takes an empty file
// for a new store, and answers one bad header by forgetting the last commit.
func checkHeaders(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var offset int64
	for page := range 2 {
		var header [headerEnd]byte
		if _, err := file.ReadAt(header[:], offset); errors.Is(err, io.EOF) {
			return fmt.Errorf("%w: the file is cut short", ErrDamaged)
		} else if err != nil {
			return err
		}
		sum := fnv.New64a()
		_, _ = sum.Write(header[headerStart:headerChecksum])
		if sum.Sum64() != binary.NativeEndian.Uint64(header[headerChecksum:]) {
			return fmt.Errorf("%w: header %d fails its checksum", ErrDamaged, page)
		}
		offset = int64(binary.NativeEndian.Uint32(header[headerPageSize:]))
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		if want := offset * int64(binary.NativeEndian.Uint64(header[headerPages:])); size < want {
			return fmt.Errorf("%w: the file is cut short, to %d of %d bytes", ErrDamaged, size, want)
		}
	}
	return nil
}

// guarded turns the panics and memory faults with which bbolt meets a bad page into an error.
func guarded(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return run()
}
