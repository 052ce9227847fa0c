package state

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/stowage/stowage/checkpoint"
)

// format is the version of every record in the scheduler's store, those of package core included.
const format = 1

const identityBucket checkpoint.Bucket = "scheduler"

const identityKey = "identity"

// Identity is the first record of a store.
type Identity struct {
	Format      int    `json:"format"`
	Role        string `json:"role"`
	FrameworkID string `json:"frameworkId,omitempty"`
	// Seed is that of the key which signs the rules sent to NFS servers.
	Seed []byte `json:"seed"`
	// Term grows with each start of a scheduler in the role, on any store. The framework and its tasks carry it as a label.
	Term int64 `json:"term,omitempty"`
	// Successor names the scheduler that is known to have run since this store was last used.
	Successor string `json:"successor,omitempty"`
	// Restored is true from a restore until the scheduler has marked its records as possibly out of date.
	Restored bool `json:"restored,omitempty"`
}

// LoadIdentity reads a store's identity, and gives one to a store that is new.
func LoadIdentity(store *checkpoint.Store, role string) (Identity, error) {
	self, found, err := readIdentity(store)
	switch {
	case err != nil:
		return self, err
	case !found:
		self = Identity{Format: format, Role: role, Seed: make([]byte, ed25519.SeedSize)}
		rand.Read(self.Seed)
		return self, store.Commit(self.Write())
	case self.Role != role:
		return self, fmt.Errorf(
			"it belongs to the role %s, not to %s: each role needs a scheduler with a --work-dir of its own",
			self.Role, role)
	}
	return self, nil
}

func readIdentity(store *checkpoint.Store) (self Identity, found bool, err error) {
	err = store.Scan(identityBucket, func(_ string, value []byte) error {
		found = true
		return json.Unmarshal(value, &self)
	})
	switch {
	case self.Format > format:
		err = fmt.Errorf("it has format %d, from a newer Stowage; this one reads format %d", self.Format, format)
	case err != nil:
		err = fmt.Errorf("the scheduler's record is damaged: %w", err)
	case found && len(self.Seed) != ed25519.SeedSize:
		err = errors.New("the scheduler's record is damaged: it has no key")
	}
	return self, found, err
}

// Write is what stores the identity.
func (i Identity) Write() checkpoint.Write {
	value, _ := json.Marshal(i) // an identity always has a JSON form
	return checkpoint.Write{Bucket: identityBucket, Key: identityKey, Value: value}
}

// CheckFormat refuses a store that a newer version wrote, or whose identity is damaged.
func CheckFormat(store *checkpoint.Store) error {
	_, _, err := readIdentity(store)
	return err
}

// MarkRestored notes in a store that it comes from a backup. The scheduler that opens it takes its
// role over, and stops, changes and deletes nothing of a service until its spec is applied again.
func MarkRestored(store *checkpoint.Store) error {
	self, found, err := readIdentity(store)
	if err != nil || !found {
		return err
	}
	self.Restored = true
	return store.Commit(self.Write())
}
