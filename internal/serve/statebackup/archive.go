package statebackup

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/workdir"
)

// Archive returns a tar file of every store. It refuses to copy a damaged one.
func Archive(ctx context.Context, dir workdir.Dir) (archive []byte, names []string, err error) {
	if names, err = Stores(dir); err != nil {
		return nil, nil, err
	}
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range names {
		var content bytes.Buffer
		if err := read(ctx, dir, name, func(store *checkpoint.Store) error { return store.Backup(&content) }); err != nil {
			return nil, nil, err
		}
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(content.Len()), ModTime: time.Now()}); err != nil {
			return nil, nil, err
		}
		if _, err := content.WriteTo(w); err != nil {
			return nil, nil, err
		}
	}
	err = w.Close()
	return out.Bytes(), names, err
}

// Restored tells what became of one store in an archive.
type Restored struct {
	Store    string `json:"store"`
	Restored bool   `json:"restored"`
	// Replaced is where the store that was there is kept.
	Replaced string `json:"replaced,omitempty"`

	draft string
}

// Restore replaces the stores that are damaged or missing and, with all, the sound
// ones too. It changes nothing unless the whole archive is good, and deletes nothing.
func Restore(dir workdir.Dir, archive io.Reader, all bool) (results []Restored, err error) {
	unlock, err := dir.Lock()
	if err != nil {
		return nil, fmt.Errorf("stop stowage serve first: %w", err)
	}
	defer unlock()
	results, err = unpack(dir, archive)
	for _, r := range results {
		defer os.Remove(r.draft)
	}
	if err != nil {
		return nil, fmt.Errorf("the backup is not usable, and nothing was changed: %w", err)
	}
	for i := range results {
		if err := results[i].install(dir, all); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func unpack(dir workdir.Dir, archive io.Reader) (drafts []Restored, err error) {
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) && len(drafts) > 0 {
			return drafts, nil
		} else if err != nil {
			return drafts, fmt.Errorf("it is not a whole archive of stowage state backup: %w", err)
		}
		ofProvider := isOfProvider(header.Name)
		if !fs.ValidPath(header.Name) || !ofProvider && header.Name != profileStore && header.Name != deviceStore {
			return drafts, fmt.Errorf("it holds %q, which is no store", header.Name)
		}
		draft, err := spool(dir.State(), r)
		if err != nil {
			return drafts, fmt.Errorf("%s: %w", header.Name, err)
		}
		drafts = append(drafts, Restored{Store: header.Name, draft: draft})
		store, err := checkpoint.Open(draft)
		if err != nil {
			return drafts, fmt.Errorf("%s: %w", header.Name, err)
		}
		if ofProvider {
			err = distrust(store)
		}
		if err := errors.Join(err, store.Close()); err != nil {
			return drafts, err
		}
	}
}

// distrust removes what is dangerous in an old copy. An old DESTROY would erase a
// volume's next user, and a volume may have been used and mounted since.
func distrust(store *checkpoint.Store) error {
	var writes []checkpoint.Write
	var encoding error
	err := errors.Join(
		store.Scan(record.Operations, func(key string, _ []byte) error {
			writes = append(writes, checkpoint.Write{Bucket: record.Operations, Key: key})
			return nil
		}),
		journal.Load(store, record.Volumes, func(v *record.Volume) {
			// Every call from this state up is safe to repeat, and a volume that must be published goes up before it goes down.
			v.State, v.PublishRequired, v.MayHoldData = record.State_CONTROLLER_PUBLISH, true, true
			value, err := proto.Marshal(v)
			writes, encoding = append(writes, checkpoint.Write{Bucket: record.Volumes, Key: v.GetId(), Value: value}), errors.Join(encoding, err)
		}),
	)
	if err := errors.Join(err, encoding); err != nil {
		return err
	}
	return store.Commit(writes...)
}

func (r *Restored) install(dir workdir.Dir, all bool) error {
	target := filepath.Join(dir.State(), r.Store)
	current, err := checkpoint.OpenReadOnly(target)
	switch {
	case err == nil:
		if _ = current.Close(); !all {
			return nil
		}
	case errors.Is(err, checkpoint.ErrLocked), !all && !errors.Is(err, checkpoint.ErrDamaged) && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		// A link, so that at no moment is there no store, which would be taken for a new one.
		r.Replaced = target + time.Now().UTC().Format(".replaced-20060102T150405.000")
		if err := os.Link(target, r.Replaced); err != nil {
			return err
		}
	}
	if err := durable.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	r.Restored = true
	return durable.Rename(r.draft, target)
}
