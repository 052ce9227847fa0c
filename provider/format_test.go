package provider

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/stowage/stowage/volume"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testdata/format-1.db.gz is never written again: every later version must read all of it.
func TestAStoreOfFormat1OpensWhole(t *testing.T) {
	r := &rig{TB: t, dir: t.TempDir(), plugin: &instantPlugin{}}
	packed, err := os.Open("testdata/format-1.db.gz")
	r.must(err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	r.must(err)
	content, err := io.ReadAll(unpacked)
	r.must(errors.Join(err, os.WriteFile(filepath.Join(r.dir, "state.db"), content, 0o600)))
	r.plugin.unlisted, r.plugin.gate = true, make(chan struct{})
	r.start()
	defer r.stop()

	var got []string
	for _, resource := range r.state.GetResources() {
		if !resource.IsPool() || len(resource.GetReservations()) > 1 {
			got = append(
				got,
				fmt.Sprint(resource.Describe(), resource.Source().GetMetadata().Map(),
					resource.Source().GetMount().GetRoot()),
			)
		}
	}
	var volumes []volume.Description
	var operations []Operation
	r.must(r.runner.Enter(t.Context(), func() { volumes, operations = r.provider.Volumes(false), r.provider.Operations() }))
	for _, op := range operations {
		got = append(
			got,
			fmt.Sprintf("%s %s %s %d %s",
				op.Type, strings.TrimPrefix(op.State.String(), "OPERATION_"), op.VolumeID, op.Bytes>>20, op.Message),
		)
	}
	for _, v := range volumes {
		// The used volume is being published again, so its state is on the move.
		got = append(
			got,
			fmt.Sprint(v.ID, " of ", r.state.GetResources()[0].GetProviderId().GetValue(), " created:",
				v.State == "CREATED", " tracked:", v.State != ""),
		)
	}
	const mounts = "./csi/test.plugin/default/mounts"
	want := []string{
		`100 MB of pool "fast" reserved for "storage/child"map[]`,
		`RAW disk "vol-1" of 32 MB reserved for "storage"map[slot:1]`,
		`MOUNT disk "vol-2" of 48 MB reserved for "storage"map[slot:2]` + mounts,
		`MOUNT disk "vol-3" of 64 MB with persistent volume "p3" reserved for "storage"map[slot:3]` + mounts,
		`MOUNT disk "vol-4" of 64 MB reserved for "storage"map[slot:4]` + mounts,
		"CREATE_DISK FINISHED vol-2 48 ",
		"CREATE_DISK FINISHED vol-3 64 ",
		"CREATE FINISHED vol-3 64 ",
		"RESERVE FINISHED  100 ",
		"CREATE_DISK FAILED  64 rpc error: code = ResourceExhausted desc = injected",
		"CREATE_DISK FINISHED vol-4 64 ",
		"CREATE_DISK PENDING  8 ",
		"vol-1 of provider-1 created:false tracked:false",
		"vol-2 of provider-1 created:true tracked:true",
		"vol-3 of provider-1 created:false tracked:true",
		"vol-4 of provider-1 created:true tracked:true",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	if status := <-r.agent.statuses; status.GetConvertedResources()[0].VolumeID() != "vol-4" {
		t.Errorf("the unacknowledged status is %v", status)
	}
	close(r.plugin.gate)
	if status := <-r.agent.statuses; status.GetConvertedResources()[0].VolumeID() != operations[len(operations)-1].UUID {
		t.Errorf("the pending operation ended as %v", status)
	}
}
