package statebackup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/stowage/stowage/internal/core/workdir"
)

// Host is where the stores are.
type Host struct {
	Dir workdir.Dir
	// Standalone is where stowage standalone would have its own store. Its Path is empty without a work directory.
	Standalone Store
}

// Stores lists the stores that exist, and those that are known to be missing.
func (h Host) Stores() ([]Store, error) {
	if _, err := os.ReadDir(h.Dir.State()); errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	stores := slices.DeleteFunc(slices.Concat(h.fixedStores(), h.providerStores()), func(s Store) bool {
		return s.Path == "" || !s.wanted()
	})
	if stores = append(stores, h.poolStores()...); len(stores) == 0 {
		return nil, fmt.Errorf(
			"%s holds no state of Stowage: --work-dir must be that of an agent, a scheduler or stowage standalone",
			h.Dir)
	}
	return stores, nil
}

// fixedStores are those whose names never vary, whether this host has them or not.
func (h Host) fixedStores() []Store {
	return []Store{
		h.serveStore(profileStore),
		h.deviceStore(),
		h.schedulerStore(),
		h.standaloneSchedulerStore(),
		h.Standalone,
	}
}

// storeNamed finds the place of an archive's store, other than a pool's. No name leads anywhere else.
func (h Host) storeNamed(name string) (store Store, found bool) {
	if isOfProvider(name) {
		return h.providerStore(name), true
	}
	for _, store := range h.fixedStores() {
		if store.Name == name {
			return store, true
		}
	}
	return Store{}, false
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
