package device

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/stowage/stowage/checkpoint"
)

// The record in testdata must be read, whole, for ever.
func TestFirstFormatStaysReadable(t *testing.T) {
	want, err := os.ReadFile("testdata/format1.json")
	must(t, err)
	store, err := checkpoint.Open(t.TempDir() + "/state.db")
	must(t, err)
	defer store.Close()
	must(t, store.Commit(checkpoint.Write{Bucket: "host", Key: "settings", Value: want}))
	loaded, err := loadSettings(store)
	must(t, err)
	if got, _ := json.Marshal(loaded); !bytes.Equal(got, bytes.TrimSpace(want)) {
		t.Errorf("read as %s", got)
	}
}
