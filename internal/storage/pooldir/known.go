package pooldir

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/stowage/stowage/internal/base/durable"
)

// ErrMissing means that a pool is not where it was.
var ErrMissing = errors.New("is missing")

// Known is what a host remembers of a pool.
type Known struct {
	Dir Dir `json:"dir"`
	// ID is empty if the note is damaged, when only the pool's existence is known.
	ID string `json:"id"`
	// Used is false only if the pool has no volumes.
	Used bool `json:"used"`
}

// Check fails with ErrMissing if the directory holds no pool, or holds another in place of one that has volumes.
func (k Known) Check() error {
	if _, err := os.Stat(k.Dir.Volumes()); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the pool %s %w: is its disk mounted?", k.Dir, ErrMissing)
	} else if err != nil {
		return err
	}
	mark, err := k.Dir.ReadMark()
	if errors.Is(err, ErrNoMark) {
		return nil
	} else if err != nil {
		return err
	}
	return k.CheckID(mark.ID)
}

// CheckID fails with ErrMissing unless the pool with this ID may serve at the known pool's path.
func (k Known) CheckID(id string) error {
	if k.Used && k.ID != "" && k.ID != id {
		return fmt.Errorf("the pool %s %w, and another pool is in its place: is the right disk mounted?", k.Dir, ErrMissing)
	}
	return nil
}

// Registry is a directory, outside every pool, with a note of each pool that a host has opened. The empty one remembers
// nothing.
type Registry string

const noteSuffix = ".json"

// File is the path of a pool's note.
func (r Registry) File(dir Dir) string {
	sum := sha256.Sum256([]byte(dir))
	return filepath.Join(string(r), fmt.Sprintf("%x%s", sum[:8], noteSuffix))
}

// Get returns nil for a path at which no pool was ever opened.
func (r Registry) Get(dir Dir) (*Known, error) {
	if r == "" {
		return nil, nil
	}
	data, err := os.ReadFile(r.File(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if known, sound := parseKnown(data); sound && known.Dir == dir {
		return &known, nil
	}
	return &Known{Dir: dir, Used: true}, nil
}

func parseKnown(data []byte) (known Known, sound bool) {
	err := json.Unmarshal(data, &known)
	return known, err == nil && known.ID != "" && filepath.IsAbs(string(known.Dir))
}

// List returns the pools whose notes can be read, and an error for the others.
func (r Registry) List() (pools []Known, err error) {
	entries, err := os.ReadDir(string(r))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), noteSuffix) {
			continue
		}
		path := filepath.Join(string(r), entry.Name())
		data, readErr := os.ReadFile(path)
		if known, sound := parseKnown(data); sound {
			pools = append(pools, known)
		} else if readErr == nil {
			readErr = fmt.Errorf("%s is damaged; its plugin writes it anew when it next starts", path)
		}
		err = errors.Join(err, readErr)
	}
	return pools, err
}

// Put writes a pool's note durably.
func (r Registry) Put(known Known) error {
	if r == "" {
		return nil
	}
	data, err := json.Marshal(known)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(string(r), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(r.File(known.Dir), append(data, '\n'), 0o600)
}

// RegistryIn returns the registry that stowage serve keeps in its directory of stores.
func RegistryIn(state string) Registry { return Registry(filepath.Join(state, "known-pools")) }
