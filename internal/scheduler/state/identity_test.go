package state

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stowage/stowage/checkpoint"
)

func TestAnIdentityOfFormatOneIsReadAndCanBeMarkedAsRestored(t *testing.T) {
	record, readErr := os.ReadFile("testdata/identity1.json")
	store, err := checkpoint.Open(filepath.Join(t.TempDir(), "scheduler.db"))
	if err = errors.Join(readErr, err); err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	if err := errors.Join(store.Commit(checkpoint.Write{Bucket: "scheduler", Key: "identity", Value: record}),
		MarkRestored(store)); err != nil {
		t.Fatal(err)
	}
	if self, err := LoadIdentity(store, "storage"); err != nil || self.FrameworkID != "a-framework-0000" || !self.Restored {
		t.Errorf("got %+v and %v", self, err)
	}
}
