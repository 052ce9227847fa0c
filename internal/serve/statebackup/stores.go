// Package statebackup checks, shows, copies and restores the stores of stowage serve.
// All but restoring works while that runs.
package statebackup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/mesos"
)

const (
	profileStore   = "profiles.db"
	deviceStore    = "devices/state.db"
	providerStores = "providers/*/state.db"
)

// Stores names the stores that exist, relative to the state directory.
func Stores(dir workdir.Dir) (names []string, err error) {
	for _, pattern := range []string{profileStore, deviceStore, providerStores} {
		found, _ := fs.Glob(os.DirFS(dir.State()), pattern)
		names = append(names, found...)
	}
	if len(names) > 0 {
		return names, nil
	}
	if _, err := os.ReadDir(dir.State()); errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	return nil, fmt.Errorf("%s holds no state of Stowage: --work-dir must be the agent's work directory", dir)
}

func isOfProvider(store string) bool {
	matches, _ := path.Match(providerStores, store)
	return matches
}

// read opens a store or, if stowage serve has it open, a copy that serve makes.
func read(ctx context.Context, dir workdir.Dir, name string, use func(*checkpoint.Store) error) error {
	store, err := checkpoint.OpenReadOnly(filepath.Join(dir.State(), name))
	if errors.Is(err, checkpoint.ErrLocked) {
		store, err = liveCopy(ctx, dir, name)
	}
	if err != nil {
		return err
	}
	defer store.Close()
	return use(store)
}

func liveCopy(ctx context.Context, dir workdir.Dir, name string) (*checkpoint.Store, error) {
	worker, err := node.NewClient("unix://"+dir.WorkerSocket(), nil)
	if err != nil {
		return nil, err
	}
	content, err := worker.Open(ctx, http.MethodGet, node.StoreRoute+"?name="+url.QueryEscape(name), nil)
	if err != nil {
		return nil, fmt.Errorf("%s is in use, and stowage serve gave no copy of it: %w", name, err)
	}
	defer content.Close()
	path, err := spool("", content)
	if err != nil {
		return nil, err
	}
	defer os.Remove(path)
	return checkpoint.OpenReadOnly(path)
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
	}
	return file.Name(), err
}

// Record is one record of a store, in JSON.
type Record struct {
	Store  string          `json:"store"`
	Bucket string          `json:"bucket"`
	Key    string          `json:"key"`
	Value  json.RawMessage `json:"value"`
}

// Walk checks a whole store, and visits each of its records.
func Walk(ctx context.Context, dir workdir.Dir, name string, visit func(Record)) error {
	return read(ctx, dir, name, func(store *checkpoint.Store) error {
		return store.Walk(func(bucket checkpoint.Bucket, key string, value []byte) error {
			shown, err := show(name, bucket, value)
			if err != nil {
				return fmt.Errorf("%w: record %q in %q: %w", checkpoint.ErrDamaged, key, bucket, err)
			}
			visit(Record{Store: name, Bucket: string(bucket), Key: key, Value: shown})
			return nil
		})
	})
}

// show gives a value of unknown form in base64.
func show(store string, bucket checkpoint.Bucket, value []byte) ([]byte, error) {
	if message := record.NewMessage(bucket); message != nil && isOfProvider(store) {
		if err := proto.Unmarshal(value, message); err != nil {
			return nil, err
		}
		return mesos.MarshalJSON(message)
	}
	if json.Valid(value) {
		return bytes.Clone(value), nil
	}
	return json.Marshal(value)
}
