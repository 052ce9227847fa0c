package statebackup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/durable"
)

// Restored tells what became of one store in an archive.
type Restored struct {
	Store    string `json:"store"`
	Path     string `json:"path,omitempty"`
	Restored bool   `json:"restored"`
	// Replaced is where the store that was there is kept.
	Replaced string `json:"replaced,omitempty"`
	// Skipped says why the store has no place on this host.
	Skipped string `json:"skipped,omitempty"`
	// Advice is what is left for a person to do.
	Advice string `json:"advice,omitempty"`

	// draft is the copy beside the store, if that is to be replaced.
	draft string
}

// Restore replaces the stores that are damaged or missing and, with all, the sound ones too. It replaces
// none unless the whole archive is good and every copy is beside its store, and it deletes nothing.
func (h Host) Restore(ctx context.Context, archive io.Reader, all bool) ([]Restored, error) {
	scratch, err := os.MkdirTemp("", "stowage-restore-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	stores, err := h.unpack(archive, scratch)
	if err != nil {
		return nil, fmt.Errorf("the backup is not usable, and nothing was changed: %w", err)
	}
	unlock, err := lockOut(stores)
	if err != nil {
		return nil, err
	}
	defer unlock()

	results := make([]Restored, len(stores))
	for i, store := range stores {
		if results[i], err = store.plan(ctx, all); err != nil {
			return nil, fmt.Errorf("no store was replaced: %w", err)
		}
		defer os.Remove(results[i].draft)
	}
	for i, store := range stores {
		if store.pool != nil {
			err = h.rememberPool(*store.pool)
		}
		if err == nil && results[i].draft != "" {
			results[i].Advice, err = store.advice, results[i].install()
		}
		if err != nil {
			return results[:i], fmt.Errorf("%s, and the stores after it, were not restored: %w", store.Name, err)
		}
	}
	return results, nil
}

// lockOut keeps the programs of the stores from running.
func lockOut(stores []unpacked) (unlock func(), err error) {
	held := map[string]func(){}
	unlock = func() {
		for _, release := range held {
			release()
		}
	}
	for _, store := range stores {
		if store.keeper == nil || held[store.keeper.name] != nil {
			continue
		}
		release, err := store.keeper.lock()
		if err != nil {
			unlock()
			return nil, fmt.Errorf("stop %s first: %w", store.keeper.name, err)
		}
		held[store.keeper.name] = release
	}
	return unlock, nil
}

// plan decides what becomes of a store, and puts the copy beside one that is to be replaced.
func (u unpacked) plan(ctx context.Context, all bool) (Restored, error) {
	result := Restored{Store: u.Name, Path: u.Path}
	if err := u.fits(); err != nil {
		result.Skipped = err.Error()
		return result, nil
	}
	if wanted, err := u.wantsReplacing(ctx, all); !wanted {
		return result, err
	}
	if err := durable.MkdirAll(filepath.Dir(u.Path), 0o700); err != nil {
		return result, err
	}
	content, err := os.Open(u.file)
	if err != nil {
		return result, err
	}
	defer content.Close()
	if result.draft, err = spool(filepath.Dir(u.Path), content); err != nil {
		return result, err
	}
	if err := giveToOwnerOfDir(result.draft); err != nil {
		return result, errors.Join(err, os.Remove(result.draft))
	}
	return result, nil
}

func (u unpacked) fits() error {
	if u.Path == "" {
		return errors.New("its place is in the work directory: give --work-dir")
	}
	if u.Fits == nil {
		return nil
	}
	store, err := checkpoint.OpenReadOnly(u.file)
	if err != nil {
		return err
	}
	defer store.Close()
	return u.Fits(store)
}

func (s Store) wantsReplacing(ctx context.Context, all bool) (bool, error) {
	if s.pool == nil {
		if current, err := checkpoint.OpenReadOnly(s.Path); errors.Is(err, checkpoint.ErrLocked) {
			return false, err
		} else if err == nil {
			_ = current.Close() // Nothing was written.
		}
	}
	switch err := s.Walk(ctx, ignore); {
	case all || errors.Is(err, checkpoint.ErrDamaged) || errors.Is(err, ErrMissing):
		return true, nil
	default:
		return false, err
	}
}

func (r *Restored) install() error {
	if exists(r.Path) {
		// A link, so that at no moment is there no store, which would be taken for a new one.
		r.Replaced = r.Path + time.Now().UTC().Format(".replaced-20060102T150405.000")
		if err := os.Link(r.Path, r.Replaced); err != nil {
			return err
		}
	}
	r.Restored = true
	return durable.Rename(r.draft, r.Path)
}

// giveToOwnerOfDir lets root restore the store of a program that runs as another user.
func giveToOwnerOfDir(path string) error {
	var dir unix.Stat_t
	if err := unix.Stat(filepath.Dir(path), &dir); err != nil || os.Geteuid() != 0 {
		return err
	}
	return os.Lchown(path, int(dir.Uid), int(dir.Gid))
}
