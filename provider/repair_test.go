package provider

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/csiclient/maintenancepb"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/volume"
)

// linkingPlugin publishes with a link, and notes its calls.
type linkingPlugin struct {
	*instantPlugin
	maintains   bool
	calls       []string
	whileRepair func()
}

func (p *linkingPlugin) Capabilities(context.Context) (csiclient.Capabilities, error) {
	return csiclient.Capabilities{Stage: true, GetCapacity: true, Maintains: p.maintains}, nil
}

func (p *linkingPlugin) note(call string, err error) error {
	p.calls = append(p.calls, call)
	return err
}

func (p *linkingPlugin) NodeStage(context.Context, csiclient.Attachment) error {
	return p.note("stage", nil)
}

func (p *linkingPlugin) NodeUnstage(context.Context, csiclient.Attachment) error {
	return p.note("unstage", nil)
}

func (p *linkingPlugin) NodePublish(_ context.Context, a csiclient.Attachment) error {
	return p.note("publish", os.Symlink(a.StagingPath, a.TargetPath))
}

func (p *linkingPlugin) NodeUnpublish(_ context.Context, a csiclient.Attachment) error {
	return p.note("unpublish", os.Remove(a.TargetPath))
}

func (p *linkingPlugin) Erase(context.Context, string) error { return p.note("erase", nil) }

func (p *linkingPlugin) Repair(context.Context, string, bool) (*maintenancepb.RepairResponse, error) {
	p.whileRepair()
	return &maintenancepb.RepairResponse{Outcome: maintenancepb.RepairResponse_CLEAN}, p.note("repair", nil)
}

func startWithOneVolume(t *testing.T, plugin *linkingPlugin) *rig {
	plugin.instantPlugin = &instantPlugin{}
	r := &rig{TB: t, dir: t.TempDir(), plugin: plugin.instantPlugin, wrapped: plugin}
	value, err := proto.Marshal(&record.Volume{
		Id: "v", State: record.State_CREATED, MayHoldData: true,
		Class: &record.Class{Capability: &mesos.VolumeCapability{
			AccessMode: &mesos.VolumeCapability_AccessMode{
				Mode: mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER.Enum(),
			},
		}},
	})
	r.must(err)
	store, err := checkpoint.Open(filepath.Join(r.dir, "state.db"))
	r.must(err)
	r.must(errors.Join(store.Commit(checkpoint.Write{Bucket: record.Volumes, Key: "v", Value: value}), store.Close()))
	r.start()
	t.Cleanup(r.stop)
	return r
}

func (r *rig) repair() (done volume.Repaired) {
	var err error
	r.must(r.runner.Enter(r.Context(), func() { done, err = r.provider.Repair("v", false) }))
	r.must(errors.Join(err, done.MountError))
	return done
}

func TestRepairWithOnlyCSIMountsAfresh(t *testing.T) {
	plugin := &linkingPlugin{}
	r := startWithOneVolume(t, plugin)
	r.repair()
	plugin.calls = nil
	if done := r.repair(); done.Check != nil || !done.Mounted ||
		!slices.Equal(plugin.calls, []string{"unpublish", "unstage", "stage", "publish"}) {
		t.Errorf("got %+v after the calls %q", done, plugin.calls)
	}
}

func TestWorkOnAVolumeWaitsForItsRepair(t *testing.T) {
	plugin := &linkingPlugin{maintains: true}
	r := startWithOneVolume(t, plugin)
	ran := make(chan struct{})
	plugin.whileRepair = func() {
		// A launch queues in the same way.
		_ = r.runner.Enter(t.Context(), func() {
			r.provider.inLaneOf("v", func() { _ = plugin.note("launch", nil); close(ran) })
		})
	}
	r.repair()
	if <-ran; !slices.Equal(plugin.calls, []string{"repair", "stage", "publish", "launch"}) {
		t.Errorf("the calls were %q", plugin.calls)
	}
}
