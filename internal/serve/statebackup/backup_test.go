package statebackup

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/workdir"
)

func TestEachKindOfStoreIsCheckedAndRestored(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := workdir.At(t.TempDir())
	names := []string{"profiles.db", "devices/state.db", "providers/a.b/state.db"}
	for _, name := range names {
		store, err := checkpoint.Open(filepath.Join(dir.State(), name))
		must(err)
		must(store.Commit(checkpoint.Write{Bucket: "notes", Key: name, Value: []byte("{}")}))
		must(store.Close())
	}
	archive, _, err := Archive(t.Context(), dir)
	must(err)
	for _, name := range names {
		must(os.Truncate(filepath.Join(dir.State(), name), 100))
	}
	_, err = Restore(dir, bytes.NewReader(archive), false)
	must(err)
	for _, name := range names {
		var key string
		if must(Walk(t.Context(), dir, name, func(r Record) { key = r.Key })); key != name {
			t.Errorf("%s holds %q", name, key)
		}
	}
}
