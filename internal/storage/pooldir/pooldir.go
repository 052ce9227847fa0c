// Package pooldir is what others may know of the built-in plugin's pool directory: whether it is there, which pool it
// is, and how to copy its store.
//
//	pool.json   the pool's Mark
//	state.db    a copy of the mark, and an index of the volumes on claimed devices
//	records/    a record for each volume, with its identity
//	volumes/    the volumes' data
package pooldir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/internal/base/durable"
)

// Format is the newest format of a pool. In format 1, state.db held every record and there was no pool.json.
const Format = 2

// ErrNoMark means that a pool's mark is absent or damaged.
var ErrNoMark = errors.New("the pool has no readable mark")

// Dir is the absolute path of a pool.
type Dir string

// Store is the path of the pool's checkpoint store.
func (d Dir) Store() string { return filepath.Join(string(d), "state.db") }

// Volumes is the directory of the volumes' data. Every pool has one.
func (d Dir) Volumes() string { return filepath.Join(string(d), "volumes") }

// Records is the directory of the volumes' records.
func (d Dir) Records() string { return filepath.Join(string(d), "records") }

func (d Dir) markFile() string { return filepath.Join(string(d), "pool.json") }

// Mark says which pool a directory is.
type Mark struct {
	Format int `json:"format"`
	// ID is random. It also salts volume IDs, so that two pools never give one name the same ID.
	ID       string `json:"salt"`
	Capacity int64  `json:"capacity"`
	// VolumeGroup is where the pool's new volumes go, if not to its directory.
	VolumeGroup string `json:"volumeGroup,omitempty"`
}

// ParseMark fails with ErrNoMark for damage, and otherwise for a format that is too new.
func ParseMark(data []byte) (Mark, error) {
	var mark Mark
	err := json.Unmarshal(data, &mark)
	switch {
	case mark.Format > Format:
		return Mark{}, fmt.Errorf("the pool has format %d, from a newer Stowage; this one reads format %d",
			mark.Format, Format)
	case err != nil || mark.Format < 1 || mark.ID == "" || mark.Capacity <= 0:
		return Mark{}, ErrNoMark
	}
	return mark, nil
}

// ReadMark reads pool.json.
func (d Dir) ReadMark() (Mark, error) {
	data, err := os.ReadFile(d.markFile())
	if errors.Is(err, fs.ErrNotExist) {
		return Mark{}, ErrNoMark
	} else if err != nil {
		return Mark{}, err
	}
	return ParseMark(data)
}

// WriteMark replaces pool.json durably.
func (d Dir) WriteMark(mark Mark) error {
	data, err := json.Marshal(mark)
	if err != nil {
		return err
	}
	return durable.WriteFile(d.markFile(), append(data, '\n'), 0o600)
}

// ReadStore returns the bytes of the store as they were at one moment, even while the plugin runs. It does not check
// them.
func (d Dir) ReadStore() ([]byte, error) {
	// Read until two readings agree. Every commit changes the file's header, so none can have ended between them.
	const attempts = 100
	last, err := os.ReadFile(d.Store())
	for range attempts {
		if err != nil {
			return nil, err
		}
		var next []byte
		if next, err = os.ReadFile(d.Store()); err == nil && bytes.Equal(last, next) {
			return next, nil
		}
		last = next
	}
	return nil, fmt.Errorf("%s changed during each of %d readings", d.Store(), attempts)
}
