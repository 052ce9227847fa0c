package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func TestAStoreInUseIsCopiedWholeWhileItIsWritten(t *testing.T) {
	path, copied := filepath.Join(t.TempDir(), "store"), filepath.Join(t.TempDir(), "copy")
	store, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	for round := range 20 {
		var writer sync.WaitGroup
		writer.Go(func() {
			for n := range 5 {
				if err := store.Commit(Write{Bucket: "b", Key: fmt.Sprint(round, n), Value: make([]byte, 3000)}); err != nil {
					t.Error(err)
				}
			}
		})
		var content bytes.Buffer
		err := CopyInUse(path, &content)
		writer.Wait()
		if err := errors.Join(err, os.WriteFile(copied, content.Bytes(), 0o600)); err != nil {
			t.Fatal(err)
		}
		checked, err := OpenReadOnly(copied)
		if err != nil {
			t.Fatal(err)
		}
		if err := checked.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
