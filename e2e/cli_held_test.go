package e2e

import (
	"bytes"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

func TestCLIAnUnconfirmedVolumeIsUndeletedOrRemovedByItsID(t *testing.T) {
	c := startCLIWith(t, testcluster.Options{OwnServe: true})
	node := c.Nodes[0]
	kept, unwanted := c.createHolding("kept", "precious"), c.createHolding("unwanted", "old")
	// A volume's owner is known both to its provider and from its record, so both must be lost.
	node.StopProvider()
	c.must(syscall.Kill(bench{cli: c}.pluginPID(), syscall.SIGKILL))
	c.must(os.RemoveAll(filepath.Join(node.WorkDir, "stowage/providers/org.apache.mesos.rp.local.storage.local")))
	for _, id := range []string{kept, unwanted} {
		path := filepath.Join(node.PoolDir, "records", id)
		record, err := os.ReadFile(path)
		c.must(err)
		c.must(os.WriteFile(path, bytes.Repeat([]byte("?"), len(record)), 0o600))
	}
	node.StartProvider()
	c.Eventually("both volumes to be unconfirmed", func() bool {
		return len(
			slices.DeleteFunc(c.volumes(), func(v cluster.Volume) bool { return v.State != cluster.StateUnconfirmed })) == 2
	})

	c.fails("is unconfirmed", "volume", "import", "back", kept)
	c.fails("undelete it without NEW_NAME", "volume", "undelete", kept, "back")
	c.Stowage("volume", "undelete", kept)
	c.Stowage("volume", "import", "back", kept)
	c.wantHolding("back", "precious")

	c.prints("in the trash", "volume", "rm", unwanted)
	if trash := c.trash(); len(trash) != 1 || trash[0].ID != unwanted {
		t.Fatalf("the trash has %+v", trash)
	}
	c.Stowage("volume", "rm", "--purge", unwanted)
	if left := slices.Concat(c.volumes(), c.trash()); len(left) != 1 || left[0].ID != kept {
		t.Fatalf("the volumes are %+v", left)
	}
}

// The master would grant a hold on a shared volume while a task uses it.
func TestCLIRemovesASharedVolumeOnlyOnceItIsIdle(t *testing.T) {
	t.Parallel()
	b := startBench(t)
	b.Stowage("volume", "create", "v", "--size", "16MiB")
	me, err := user.Current()
	b.check(err)
	info := b.view.Owner.Info("sharer", me.Username, framework.DefaultRole)
	info.Capabilities = append(info.Capabilities,
		&mesos.FrameworkInfo_Capability{Type: mesos.FrameworkInfo_Capability_SHARED_RESOURCES.Enum()})
	session, err := framework.Subscribe(t.Context(), b.view.Master, info)
	b.check(err)
	t.Cleanup(session.Close)
	l := listener{b, session}

	offers, volume := l.offered((*mesos.Resource).IsPersistent)
	shared := volume.Upgraded().Clone()
	shared.Shared = &mesos.Resource_SharedInfo{}
	task := &mesos.TaskInfo{
		Name:    new("reader"),
		TaskId:  &mesos.TaskID{Value: new("reader")},
		AgentId: b.host().ID,
		Command: &mesos.CommandInfo{Value: new("sleep 600")},
		Resources: []*mesos.Resource{
			shared,
			mesos.Scalar("cpus", 0.1).AllocatedTo(framework.DefaultRole),
			mesos.Scalar("mem", 32).AllocatedTo(framework.DefaultRole),
		},
	}
	b.check(l.Accept(t.Context(), offers, 0, framework.Retreat(volume.Upgraded())))
	b.Eventually("the DESTROY to finish", func() bool { return b.volumes()[0].State == cluster.StateIncomplete })
	offers, _ = l.offered(func(r *mesos.Resource) bool { return r.VolumeID() != "" })
	b.check(l.Accept(t.Context(), offers, 0, &mesos.Offer_Operation{
		Type:   mesos.Offer_Operation_CREATE.Enum(),
		Create: &mesos.Offer_Operation_Create{Volumes: []*mesos.Resource{shared}},
	}))
	offers, _ = l.offered((*mesos.Resource).IsPersistent)
	b.check(l.Accept(t.Context(), offers, 0, &mesos.Offer_Operation{
		Type:   mesos.Offer_Operation_LAUNCH.Enum(),
		Launch: &mesos.Offer_Operation_Launch{TaskInfos: []*mesos.TaskInfo{task}},
	}))
	l.await("the task to run", func(event *schedulerpb.Event) bool {
		status := event.GetUpdate().GetStatus()
		if b.check(l.AcknowledgeTask(t.Context(), status)); status.GetState().Terminal() {
			t.Fatal(status)
		}
		return status.GetState() == mesos.TaskState_TASK_RUNNING
	})

	b.fails("in use by task reader", "volume", "rm", "v")
	b.fails("in use by task reader", "volume", "rm", "--purge", "--force", "v")
	b.wantTrash()
	b.check(l.Teardown(t.Context()))
	b.Eventually("the task to end", func() bool { return len(b.Tasks()) == 0 })
	b.Stowage("volume", "rm", "v")
	b.wantTrash("v")
}
