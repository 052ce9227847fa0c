package checkpoint

import (
	"bytes"
	"fmt"
	"runtime/debug"
	"strconv"

	bolt "go.etcd.io/bbolt"
)

// Walk visits every record. It checks the store's format, each record, and that none is missing.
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
				// A scan skips the order of keys, which a later write depends on.
				if found.add(sealed); found.records > want.records || records.Get(key) == nil {
					return fmt.Errorf("%w: the index of %q is wrong", ErrDamaged, name)
				}
				return unguarded(func() error { return visit(Bucket(name), string(key), value) })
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
		return digest{}, fmt.Errorf(
			"it has format %d, and this version of Stowage reads up to format %d: run the newer version that wrote it",
			format, formatVersion)
	}
	if err != nil || format < 1 || len(meta.Get(digestKey)) != digestBytes {
		return digest{}, fmt.Errorf("%w: its format version or its digest cannot be read", ErrDamaged)
	}
	return decodeDigest(meta.Get(digestKey)), nil
}

// guarded turns the panics and memory faults with which bbolt meets a bad page into an error.
func guarded(run func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case callerPanic:
			panic(cause.original)
		default:
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return run()
}

// callerPanic marks a panic as a bug in the caller, which says nothing about the store.
type callerPanic struct{ original string }

func unguarded(run func() error) error {
	defer func() {
		if cause := recover(); cause != nil {
			panic(callerPanic{fmt.Sprintf("%v\n%s", cause, debug.Stack())})
		}
	}()
	return run()
}
