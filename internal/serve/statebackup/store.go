// Package statebackup checks, shows, copies and restores the stores on a host. All but restoring
// works while their programs run. A store has one name, in listings and in an archive:
//
//	profiles.db, devices/state.db, providers/KEY/state.db   those of stowage serve
//	pool/state.db                    the built-in plugin's, for the pool WORK_DIR/pool
//	pools/NAME/state.db              the same, for any other pool that the host knows
//	scheduler.db                     that of a scheduler with this work directory
//	scheduler/stowage/scheduler.db   that of standalone's scheduler
//	standalone/state.db              standalone's own
//
// In an archive, a file known.json precedes a pool's store, and says which pool it is.
package statebackup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/storage/pooldir"
)

// Store is one store, and what its kind needs. Each function may be nil.
type Store struct {
	Name, Path string
	// Expected reports whether the host shows that the store should exist.
	Expected func() bool
	// Check refuses records that this version cannot read.
	Check func(*checkpoint.Store) error
	// Distrust changes a copy from a backup, so that its program does no harm by believing it.
	Distrust func(*checkpoint.Store) error
	// Fits says why a copy from a backup does not belong here.
	Fits func(*checkpoint.Store) error

	// fetch asks the program that has the store open for a copy, which works however busy the store is.
	fetch func(context.Context, io.Writer) error
	// show gives a value in JSON, or nil if its form is unknown.
	show func(bucket checkpoint.Bucket, value []byte) ([]byte, error)
	// keeper is the program that must be stopped for a restore.
	keeper *keeper
	// advice is what a person should do after a restore.
	advice string
	pool   *pooldir.Known
	// unreachable says why the store cannot even be looked for.
	unreachable error
}

// keeper is a program that a lock keeps from running.
type keeper struct {
	name string
	lock func() (unlock func(), err error)
}

// ErrMissing means that a store is not there, though it has been.
var ErrMissing = errors.New("is missing")

// wanted reports whether the store exists, or should.
func (s Store) wanted() bool {
	_, err := os.Lstat(s.Path)
	return !errors.Is(err, fs.ErrNotExist) || s.Expected != nil && s.Expected()
}

// read opens and checks the store or, if its program has it open, a copy.
func (s Store) read(ctx context.Context, use func(*checkpoint.Store) error) error {
	if s.unreachable != nil {
		return s.unreachable
	}
	store, err := checkpoint.OpenReadOnly(s.Path)
	if errors.Is(err, checkpoint.ErrLocked) {
		store, err = s.liveCopy(ctx)
	} else if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("store %s %w", s.Path, ErrMissing)
	}
	if err != nil {
		return err
	}
	defer store.Close()
	if s.Check != nil {
		if err := s.Check(store); err != nil {
			return fmt.Errorf("store %s: %w", s.Path, err)
		}
	}
	return use(store)
}

func (s Store) liveCopy(ctx context.Context) (*checkpoint.Store, error) {
	var content bytes.Buffer
	var err error
	if s.fetch != nil {
		err = s.fetch(ctx, &content)
	}
	// A scheduler that has not been restarted since an upgrade gives no copy.
	if s.fetch == nil || err != nil {
		content.Reset()
		if readErr := checkpoint.CopyInUse(s.Path, &content); readErr != nil {
			return nil, errors.Join(err, readErr)
		}
	}
	path, err := spool("", &content)
	if err != nil {
		return nil, err
	}
	defer os.Remove(path)
	store, err := checkpoint.OpenReadOnly(path)
	if err != nil {
		return nil, fmt.Errorf("%s is in use, so a copy was checked: %w", s.Path, err)
	}
	return store, nil
}

// spool writes a new, hidden and synced file in dir.
func spool(dir string, content io.Reader) (path string, err error) {
	file, err := os.CreateTemp(dir, ".copy-of-store-")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}
