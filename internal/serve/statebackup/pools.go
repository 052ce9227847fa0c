package statebackup

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/storage/pooldir"
)

const (
	// workPoolName is the pool in the work directory, which moves with it.
	workPoolName = "pool"
	otherPools   = "pools/*"
	noteFileName = "known.json"
)

func (h Host) registry() pooldir.Registry { return pooldir.RegistryIn(h.Dir.State()) }

// workPool is empty without a work directory.
func (h Host) workPool() pooldir.Dir {
	work, err := filepath.EvalSymlinks(h.Dir.Work())
	if h.Dir.Work() == "" {
		return ""
	} else if err != nil {
		work = h.Dir.Work()
	}
	return pooldir.Dir(filepath.Join(work, workPoolName))
}

func (h Host) isWorkPool(dir pooldir.Dir) bool {
	return h.Dir.Work() != "" && (dir == h.workPool() || string(dir) == filepath.Join(h.Dir.Work(), workPoolName))
}

func (h Host) poolStores() (stores []Store) {
	pools, err := h.registry().List()
	if err != nil {
		stores = append(stores, Store{Name: "known-pools", Path: string(h.registry()), unreachable: err})
	}
	hasWorkPool := false
	for _, known := range pools {
		name := fmt.Sprintf("pools/%s-%.4x", filepath.Base(string(known.Dir)), sha256.Sum256([]byte(known.Dir)))
		if h.isWorkPool(known.Dir) && !hasWorkPool {
			name, hasWorkPool = workPoolName, true
		}
		store := poolStore(name, known)
		if err := known.Check(); errors.Is(err, pooldir.ErrMissing) && !known.Used {
			continue
		} else if err != nil {
			store.unreachable = fmt.Errorf("%w If it is gone for good, delete %s", err, h.registry().File(known.Dir))
		}
		stores = append(stores, store)
	}
	// The host may have lost its notes, and the plugin of the first release made none.
	if dir := h.workPool(); dir != "" && !hasWorkPool && exists(dir.Volumes()) {
		mark, _ := dir.ReadMark() // Without a mark, the pool's ID is unknown.
		stores = append(stores, poolStore(workPoolName, pooldir.Known{Dir: dir, ID: mark.ID, Used: true}))
	}
	return stores
}

// poolStore needs no keeper: a running plugin notices that its store was replaced, and believes the volumes over it.
func poolStore(name string, known pooldir.Known) Store {
	return Store{Name: path.Join(name, storeFileName), Path: known.Dir.Store(), pool: &known}
}

// isOfPool reports whether an archive's entry is the given file of a pool.
func isOfPool(name, file string) bool {
	other, _ := path.Match(path.Join(otherPools, file), name) // The pattern is sound.
	return other && fs.ValidPath(name) || name == path.Join(workPoolName, file)
}

// archivedPool finds the place of a pool's store. The archive is not believed: a directory that it
// names is written to only if it says of itself that it is this pool.
func (h Host) archivedPool(name string, known pooldir.Known) (Store, error) {
	inWork := name == workPoolName && h.workPool() != ""
	if inWork && !h.isWorkPool(known.Dir) {
		known.Dir = h.workPool()
	}
	if dir := string(known.Dir); !filepath.IsAbs(dir) || dir != filepath.Clean(dir) {
		return Store{}, fmt.Errorf("%q is not the path of a pool", dir)
	}
	store := poolStore(name, known)
	store.Fits = func(*checkpoint.Store) error {
		if err := known.Check(); err != nil {
			return err
		}
		switch mark, err := known.Dir.ReadMark(); {
		case inWork && (errors.Is(err, pooldir.ErrNoMark) || known.ID == ""):
			return nil
		case err != nil:
			return fmt.Errorf("cannot tell whether %s is the pool of the backup: %w", known.Dir, err)
		case mark.ID != known.ID:
			return fmt.Errorf("%s is another pool than that of the backup", known.Dir)
		}
		return nil
	}
	return store, nil
}

// rememberPool makes a host that has lost its notes know again that a pool exists, so that none is made in its place.
func (h Host) rememberPool(known pooldir.Known) error {
	noted, err := h.registry().Get(known.Dir)
	if err != nil || noted != nil || known.ID == "" {
		return err
	}
	return h.registry().Put(known)
}
