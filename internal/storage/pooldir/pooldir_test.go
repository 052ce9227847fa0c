package pooldir

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

var must = testenv.Must

func TestStoreIsCopiedWholeWhileItIsWritten(t *testing.T) {
	dir, copied := Dir(t.TempDir()), t.TempDir()+"/copy"
	store, err := checkpoint.Open(dir.Store())
	must(t, err)
	defer store.Close()
	for round := range 20 {
		var writer sync.WaitGroup
		writer.Go(func() {
			for n := range 5 {
				if err := store.Commit(checkpoint.Write{Bucket: "b", Key: fmt.Sprint(round, n), Value: make([]byte, 3000)}); err != nil {
					t.Error(err)
				}
			}
		})
		data, err := dir.ReadStore()
		writer.Wait()
		must(t, errors.Join(err, os.WriteFile(copied, data, 0o600)))
		opened, err := checkpoint.OpenReadOnly(copied)
		must(t, err)
		must(t, opened.Close())
	}
}

func TestADamagedNoteStillSaysThatThePoolExisted(t *testing.T) {
	registry, pool := RegistryIn(t.TempDir()), Known{Dir: Dir(t.TempDir()), ID: "a", Used: true}
	must(t, registry.Put(pool))
	if listed, err := registry.List(); err != nil || !slices.Equal(listed, []Known{pool}) {
		t.Fatalf("listed %v (%v)", listed, err)
	}
	must(t, os.Truncate(registry.File(pool.Dir), 5))
	known, err := registry.Get(pool.Dir)
	if must(t, err); known == nil || !errors.Is(known.Check(), ErrMissing) {
		t.Errorf("got %+v", known)
	}
	if _, err := registry.List(); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}
