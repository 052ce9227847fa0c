// Package checkpoint is Stowage's durable store: checksummed records in one
// bbolt file, changed by atomic, synced commits.
//
// A [Store] holds records by bucket and key, and knows nothing of what they mean. [Store.Commit] applies
// a list of writes, all or none, and returns once they would survive a power cut. A program reads its
// records once at its start, with [Store.Scan], and works from memory after that.
//
// Damage is never taken for less data. [Open] checks every page and record, and fails with [ErrDamaged]
// without changing the file. It creates a store only where there is no file at all.
//
// # Layout
//
//	bucket "_meta"
//	  "format"  the format version, in decimal
//	  "digest"  the number of records and the sum of their checksums, 8 bytes each
//	every other bucket
//	  key       a CRC-32C of bucket, key and value (4 bytes), then the value
//
// Numbers are big-endian. A checksum finds a changed record; the digest finds a missing one.
//
// Format 2 has the layout of format 1, and a store takes it at its first commit. Its records can say
// things, such as that a volume is in the trash, which a reader of format 1 must not ignore.
package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/durable"
)

const (
	formatVersion = 2
	lockPatience  = 100 * time.Millisecond
	// headroom is the least space that a store keeps allocated beyond its pages.
	headroom = 256 << 10
)

var (
	metaBucket = []byte("_meta")
	formatKey  = []byte("format")
	digestKey  = []byte("digest")
)

var (
	// ErrLocked means that another process has the store open.
	ErrLocked = errors.New("in use by another process")
	// ErrDamaged means that the store fails its checks. The file is left as it is.
	ErrDamaged = errors.New("damaged")
)

// Bucket names a set of records.
type Bucket string

// Write sets one record or, when Value is nil, deletes it.
type Write struct {
	Bucket Bucket
	Key    string
	Value  []byte
}

// Store is an open store. It is safe for concurrent use.
type Store struct {
	path string
	db   *bolt.DB
	// reserved is how much of the file is known to have its blocks. Only commits, which take turns, use it.
	reserved int64
}

// Open checks every record of the store at path and locks it. It creates a store that is absent.
func Open(path string) (*Store, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := create(path); err != nil {
			return nil, fmt.Errorf("creating the store %s: %w", path, err)
		}
	}
	// Opening for writing may touch the file, so the checks come first.
	checked, err := OpenReadOnly(path)
	if err != nil {
		return nil, err
	}
	if err := checked.Close(); err != nil {
		return nil, err
	}
	return open(path, false)
}

// OpenReadOnly is Open for a store that must exist, and that is never written.
func OpenReadOnly(path string) (*Store, error) {
	s, err := open(path, true)
	if err != nil {
		return nil, err
	}
	if err = s.failure(checkPages(path)); err == nil {
		err = s.Walk(func(Bucket, string, []byte) error { return nil })
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func open(path string, readOnly bool) (*Store, error) {
	s := &Store{path: path}
	err := guarded(func() (err error) {
		if _, err := readHeaders(path); err != nil {
			return err
		}
		s.db, err = bolt.Open(path, 0o600, options(readOnly))
		return err
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = ErrLocked
	}
	if err != nil {
		return nil, s.failure(err)
	}
	return s, nil
}

func options(readOnly bool) *bolt.Options {
	// The list of free pages is rebuilt at each start, so that no commit has to write it.
	return &bolt.Options{
		ReadOnly:       readOnly,
		Timeout:        lockPatience,
		NoFreelistSync: true,
		FreelistType:   bolt.FreelistMapType,
	}
}

// create makes the store under another name first, so that an empty or
// half-made file at path is always damage, and never a new store.
func create(path string) error {
	dir := filepath.Dir(path)
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, ".new-store-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := draft.Close(); err != nil {
		return err
	}
	db, err := bolt.Open(draft.Name(), 0o600, options(false))
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucket(metaBucket)
		if err != nil {
			return err
		}
		return putMeta(meta, digest{})
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	// A link, unlike a rename, cannot replace a store that another process just made.
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.SyncDir(dir)
}

// Close releases the store.
func (s *Store) Close() error { return s.db.Close() }

// Scan visits a bucket's records in the order of their keys. The value is valid only during the visit.
func (s *Store) Scan(bucket Bucket, visit func(key string, value []byte) error) error {
	return s.view(func(tx *bolt.Tx) error {
		records := tx.Bucket([]byte(bucket))
		if records == nil {
			return nil
		}
		return records.ForEach(func(key, sealed []byte) error {
			value, err := unseal(bucket, key, sealed)
			if err != nil {
				return err
			}
			return unguarded(func() error { return visit(string(key), value) })
		})
	})
}

// Commit applies the writes in order, all or none, and returns once they would survive a power cut.
func (s *Store) Commit(writes ...Write) error {
	return s.failure(guarded(func() error {
		return s.db.Update(func(tx *bolt.Tx) error {
			s.reserve(tx.Size())
			meta := tx.Bucket(metaBucket)
			sum := decodeDigest(meta.Get(digestKey))
			for _, w := range writes {
				if err := apply(tx, w, &sum); err != nil {
					return fmt.Errorf("record %q in %q: %w", w.Key, w.Bucket, err)
				}
			}
			return putMeta(meta, sum)
		})
	}))
}

// reserve allocates blocks ahead of need, so that volumes can still be removed after another
// writer has filled the disk. On a disk that is full already, it leaves the commit to try its luck.
func (s *Store) reserve(used int64) {
	if used+headroom <= s.reserved {
		return
	}
	file, err := os.OpenFile(s.path, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer file.Close()
	if unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, used+2*headroom) == nil {
		s.reserved = used + 2*headroom
	}
}

func putMeta(meta *bolt.Bucket, sum digest) error {
	return errors.Join(meta.Put(formatKey, []byte(strconv.Itoa(formatVersion))), meta.Put(digestKey, sum.encode()))
}

func apply(tx *bolt.Tx, w Write, sum *digest) error {
	if w.Bucket == Bucket(metaBucket) {
		return errors.New("the bucket is reserved")
	}
	records, err := tx.CreateBucketIfNotExists([]byte(w.Bucket))
	if err != nil {
		return err
	}
	key := []byte(w.Key)
	if old := records.Get(key); old != nil {
		sum.remove(old)
	}
	if w.Value == nil {
		return records.Delete(key)
	}
	sealed := seal(w.Bucket, key, w.Value)
	sum.add(sealed)
	return records.Put(key, sealed)
}

func (s *Store) view(read func(*bolt.Tx) error) error {
	return s.failure(guarded(func() error { return s.db.View(read) }))
}

func (s *Store) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("store %s: %w", s.path, err)
}
