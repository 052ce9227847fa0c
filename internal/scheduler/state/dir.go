// Package state is the scheduler's store as other programs see it: where it is, who it belongs to,
// and how to lock, copy and restore it.
package state

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/durable"
)

// BackupRoute answers GET, on the backup socket, with a consistent copy of the store.
const BackupRoute = "/v1/backup"

// ErrInUse is in the chain of the error of Lock while a scheduler runs.
var ErrInUse = errors.New("another stowage scheduler is using")

// Dir is a scheduler's work directory.
type Dir string

func (d Dir) file(name string) string { return filepath.Join(string(d), "stowage", name) }

// Store is the path of the store.
func (d Dir) Store() string { return d.file("scheduler.db") }

// Socket is the default address of the scheduler's API.
func (d Dir) Socket() string { return "unix://" + d.file("scheduler.sock") }

// BackupSocket serves BackupRoute. The store holds a private key, so it is never served over TCP.
func (d Dir) BackupSocket() string { return "unix://" + d.file("scheduler-backup.sock") }

// Lock keeps any other scheduler or restore out of the directory, which it makes if need be.
func (d Dir) Lock() (io.Closer, error) {
	if err := durable.MkdirAll(d.file(""), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(d.file("scheduler.lock"))
	switch held, err := lock.TryLock(); {
	case err != nil:
		return nil, err
	case !held:
		return nil, fmt.Errorf("%w %s", ErrInUse, d)
	}
	return lock, nil
}

// Backup writes a consistent copy of the store, whether the scheduler runs or not.
func (d Dir) Backup(ctx context.Context, w io.Writer) error {
	store, err := checkpoint.OpenReadOnly(d.Store())
	if errors.Is(err, checkpoint.ErrLocked) {
		return d.fetchBackup(ctx, w)
	}
	if err != nil {
		return err
	}
	return errors.Join(store.Backup(w), store.Close())
}

func (d Dir) fetchBackup(ctx context.Context, w io.Writer) error {
	client, err := node.NewClient(d.BackupSocket(), nil)
	if err != nil {
		return err
	}
	body, err := client.Open(ctx, http.MethodGet, BackupRoute, nil)
	if err == nil {
		defer body.Close()
		_, err = io.Copy(w, body)
	}
	if err != nil {
		return fmt.Errorf("a scheduler has %s open, and gave no copy of it: %w", d.Store(), err)
	}
	return nil
}
