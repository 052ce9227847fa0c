package scheduler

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

// identity is the first record of a store.
type identity struct {
	Format      int    `json:"format"`
	Role        string `json:"role"`
	FrameworkID string `json:"frameworkId,omitempty"`
	// Seed is that of the key which signs the rules sent to NFS servers.
	Seed []byte `json:"seed"`
}

func loadIdentity(store *checkpoint.Store, role string) (identity, error) {
	var self identity
	found := false
	err := store.Scan(identityBucket, func(_ string, value []byte) error {
		found = true
		return json.Unmarshal(value, &self)
	})
	switch {
	case self.Format > format:
		return self, fmt.Errorf("it has format %d, from a newer Stowage; this one reads format %d", self.Format, format)
	case err != nil:
		return self, fmt.Errorf("the scheduler's record is damaged: %w", err)
	case !found:
		self = identity{Format: format, Role: role, Seed: make([]byte, ed25519.SeedSize)}
		rand.Read(self.Seed)
		return self, self.save(store)
	case len(self.Seed) != ed25519.SeedSize:
		return self, errors.New("the scheduler's record is damaged: it has no key")
	case self.Role != role:
		return self, fmt.Errorf("it belongs to the role %s, not to %s: each role needs a scheduler with a --work-dir of its own", self.Role, role)
	}
	return self, nil
}

func (i identity) save(store *checkpoint.Store) error {
	value, err := json.Marshal(i)
	if err != nil {
		return err
	}
	return store.Commit(checkpoint.Write{Bucket: identityBucket, Key: identityKey, Value: value})
}
