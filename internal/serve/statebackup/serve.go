package statebackup

import (
	"context"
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
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

// These names are also the paths below the directory of the stores.
const (
	profileStore  = "profiles.db"
	deviceStore   = "devices/state.db"
	providerDirs  = "providers/*"
	storeFileName = "state.db"
)

func (h Host) serveStore(name string) Store {
	return Store{
		Name: name, Path: filepath.Join(h.Dir.State(), name),
		keeper: &keeper{name: "stowage serve", lock: h.Dir.Lock},
		fetch: func(ctx context.Context, w io.Writer) error {
			if err := h.fetchFromServe(ctx, name, w); err != nil {
				return fmt.Errorf("%s is in use, and stowage serve gave no copy of it: %w", name, err)
			}
			return nil
		},
	}
}

func (h Host) fetchFromServe(ctx context.Context, name string, w io.Writer) error {
	worker, err := node.NewClient("unix://"+h.Dir.WorkerSocket(), nil)
	if err != nil {
		return err
	}
	content, err := worker.Open(ctx, http.MethodGet, node.StoreRoute+"?name="+url.QueryEscape(name), nil)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.Copy(w, content)
	return err
}

func (h Host) deviceStore() Store {
	store := h.serveStore(deviceStore)
	store.advice = "Disks whose claims were lost come back with: stowage device adopt HOST DEVICE"
	return store
}

func isOfProvider(name string) bool {
	matches, _ := path.Match(path.Join(providerDirs, storeFileName), name) // The pattern is sound.
	return matches && fs.ValidPath(name)
}

func (h Host) providerStores() (stores []Store) {
	dirs, _ := fs.Glob(os.DirFS(h.Dir.State()), providerDirs) // The pattern is sound.
	for _, dir := range dirs {
		if info, err := os.Stat(filepath.Join(h.Dir.State(), dir)); err != nil || info.IsDir() {
			stores = append(stores, h.providerStore(path.Join(dir, storeFileName)))
		}
	}
	return stores
}

func (h Host) providerStore(name string) Store {
	store := h.serveStore(name)
	store.Expected = func() bool { return exists(h.Dir.ProviderConfig(path.Base(path.Dir(name)))) }
	store.Distrust, store.show = distrustProvider, showProviderRecord
	store.advice = `A volume whose owner cannot be confirmed is held back as "unconfirmed" until: stowage volume undelete NAME`
	return store
}

func showProviderRecord(bucket checkpoint.Bucket, value []byte) ([]byte, error) {
	message := record.NewMessage(bucket)
	if message == nil {
		return nil, nil
	}
	if err := proto.Unmarshal(value, message); err != nil {
		return nil, err
	}
	return mesos.MarshalJSON(message)
}

// distrustProvider removes what is dangerous in an old copy. An old DESTROY or job would erase a volume's next
// user, a volume may have been used and mounted since, and it may have another owner by now.
func distrustProvider(store *checkpoint.Store) error {
	var writes []checkpoint.Write
	var encoding error
	put := func(bucket checkpoint.Bucket, key string, message proto.Message) {
		value, err := proto.Marshal(message)
		writes, encoding = append(writes,
			checkpoint.Write{Bucket: bucket, Key: key, Value: value}), errors.Join(encoding, err)
	}
	err := errors.Join(
		store.Scan(record.Operations, func(key string, _ []byte) error {
			writes = append(writes, checkpoint.Write{Bucket: record.Operations, Key: key})
			return nil
		}),
		store.Scan(record.Jobs, func(key string, _ []byte) error {
			writes = append(writes, checkpoint.Write{Bucket: record.Jobs, Key: key})
			return nil
		}),
		journal.Load(store, record.Volumes, func(v *record.Volume) {
			// Every call from this state up is safe to repeat, and a volume that must be published goes up before it goes down.
			v.State, v.PublishRequired, v.MayHoldData = record.State_CONTROLLER_PUBLISH, true, true
			put(record.Volumes, v.GetId(), v)
		}),
		journal.Load(store, record.Heads, func(head *record.Head) {
			head.Restored = true
			put(record.Heads, record.HeadKey, head)
		}),
	)
	if err := errors.Join(err, encoding); err != nil {
		return err
	}
	return store.Commit(writes...)
}
