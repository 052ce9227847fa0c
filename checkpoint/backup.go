package checkpoint

import (
	"io"

	bolt "go.etcd.io/bbolt"
)

// Backup writes a consistent copy of the store, which is itself a store. Commits go on meanwhile.
func (s *Store) Backup(w io.Writer) error {
	return s.view(func(tx *bolt.Tx) error {
		_, err := tx.WriteTo(w)
		return err
	})
}
