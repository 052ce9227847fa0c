package scheduler

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stowage/stowage/checkpoint"
)

// The first release wrote this store, for an NFS server and a set that was scaled from three members to two.
func TestAStoreOfTheFirstReleaseOpensWhole(t *testing.T) {
	file, err := os.Open("testdata/release.db.gz")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "scheduler.db")
	data, err := io.ReadAll(unzipped)
	if err := errors.Join(err, os.WriteFile(path, data, 0o600)); err != nil {
		t.Fatal(err)
	}
	store, err := checkpoint.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	s := &scheduler{Options: optionsWithoutLeader(t, "", "storage"), store: store}
	if self, err := s.load(); err != nil || self.FrameworkID == "" || self.Restored {
		t.Fatalf("got %+v and %v", self, err)
	}
	var got []string
	for _, service := range s.core.Services() {
		got = append(got, fmt.Sprint(service.Spec, " has ", service.RemovalDeletes, " to delete"))
		for _, m := range service.Members {
			got = append(got,
				fmt.Sprint(m.Name, " on ", m.Host, " with ", m.Volumes, m.Ports, " and a task: ", m.TaskID != ""))
		}
	}
	want := []string{
		"stateful set db has [data-db-0 data-db-1 data-db-2] to delete",
		"db-0 on node1 with [data-db-0] [31923] and a task: true",
		"db-1 on node1 with [data-db-1] [31953] and a task: true",
		"NFS server shared has [] to delete",
		"shared-0 on node1 with [media] [31983] and a task: true",
	}
	if writes := s.core.Drain().Writes; !slices.Equal(got, want) || len(writes) > 0 {
		t.Errorf("got %q, and the writes %v", got, writes)
	}
}
