package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

func (h host) state(args ...string) string {
	h.t.Helper()
	return h.Stowage(append([]string{"state", "--work-dir", h.dir.Work()}, args...)...)
}

// whileStopped runs work while the host's provider is down.
func (h host) whileStopped(work func()) {
	if h.Real {
		h.Nodes[0].StopProvider()
		work()
		h.Nodes[0].StartProvider()
		return
	}
	h.StopStandalone(syscall.SIGTERM)
	work()
	h.StartStandalone()
}

// handOver wipes the host's one volume and makes the same disk a volume of another role, as a framework may.
func (h host) handOver(role, name string) {
	h.t.Helper()
	h.destroyPersistentVolume()
	h.awaitDestroy()
	master, err := mesos.NewClient(h.Master, nil)
	h.check(err)
	var reply masterpb.Response
	h.check(master.Call(h.t.Context(), &masterpb.Call{Type: masterpb.Call_GET_AGENTS.Enum()}, &reply))
	agent := reply.GetGetAgents().GetAgents()[0]
	resources := agent.GetResourceProviders()[0].GetTotalResources()
	disk := resources[slices.IndexFunc(resources, func(r *mesos.Resource) bool { return r.VolumeID() != "" })].Upgraded()

	owner, theirs := framework.Owner{Role: role}, disk.Clone()
	theirs.Reservations = []*mesos.Resource_ReservationInfo{owner.Reservation(role, naming.Labels(name, time.Now()))}
	volume := framework.MountedAt(theirs, name)
	volume.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: &name}
	id := agent.GetAgentInfo().GetId()
	for _, call := range []*masterpb.Call{
		{
			Type:             masterpb.Call_RESERVE_RESOURCES.Enum(),
			ReserveResources: &masterpb.Call_ReserveResources{AgentId: id, Source: []*mesos.Resource{disk}, Resources: []*mesos.Resource{theirs}},
		},
		{Type: masterpb.Call_CREATE_VOLUMES.Enum(), CreateVolumes: &masterpb.Call_CreateVolumes{AgentId: id, Volumes: []*mesos.Resource{volume}}},
	} {
		h.Eventually("the master to take "+call.GetType().String(), func() bool {
			return master.Call(h.t.Context(), call, nil) == nil
		})
	}
}

func TestEveryStoreIsBackedUpWhileItRunsAndRestored(t *testing.T) {
	testcluster.NeedStandalone(t)
	t.Parallel()
	h := startHostWithData(t)
	h.Stowage("apply",
		"--wait", "-f",
		h.WriteFile("db.yaml", "kind: StatefulSet\nname: db\nterminationGracePeriod: 1s\ncommand: exec sleep 600\n"))
	type store struct{ Path string }
	var stores []store
	h.JSON(&stores, "state", "verify", "--work-dir", h.dir.Work())
	h.state("backup", "backup.tar")
	h.whileStopped(func() {
		h.check(filepath.WalkDir(h.dir.Work(), func(path string, _ fs.DirEntry, err error) error {
			if filepath.Ext(path) == ".db" && !slices.ContainsFunc(stores, func(s store) bool { return s.Path == path }) {
				t.Errorf("%s is not among %v", path, stores)
			}
			return err
		}))
		for _, store := range stores {
			h.check(os.WriteFile(store.Path, []byte("damaged"), 0o600))
		}
		if got := h.Try("state",
			"verify", "--work-dir", h.dir.Work()); got.Code != 1 ||
			strings.Contains(got.Stdout, "sound") {
			t.Errorf("verify gave %+v", got)
		}
		h.state("restore", "backup.tar")
		h.state("verify")
	})
	h.expectData("v", "precious")
	if sets := h.Stowage("ls", "--kind", "StatefulSet"); !strings.Contains(sets, "db") {
		t.Errorf("the sets are %q", sets)
	}
}

func TestARestoreDoesNotGiveAVolumeToItsEarlierOwner(t *testing.T) {
	t.Parallel()
	for name, release := range map[string]bool{"this version's backup": false, "the release's backup": true} {
		t.Run(name, func(t *testing.T) {
			h := hostOf(t, testcluster.Start(t, testcluster.Options{Release: release}))
			h.Stowage("volume", "create", "v", "--size", "16MiB")
			h.Stowage("run", "-v", "v", "--", "touch", "v/f")
			h.state("backup", "backup.tar")
			if release {
				h.Upgrade()
				h.state("backup", "while-the-release-runs.tar")
				h.whileStopped(func() {})
			}
			h.handOver("newcomer", "theirs")
			h.Stowage("run",
				"--role", "newcomer", "-v", "theirs", "--", "sh", "-c", "echo secret >theirs/f && sync theirs/f")

			h.whileStopped(func() { h.state("restore", "backup.tar", "--all") })
			if got := h.Try("run",
				"--timeout", "20s", "-v", "v", "--", "cat", "v/f"); got.Code == 0 ||
				strings.Contains(got.Stdout, "secret") {
				t.Errorf("the earlier owner got %+v", got)
			}
			if got := h.Stowage("run", "--role", "newcomer", "-v", "theirs", "--", "cat", "theirs/f"); got != "secret\n" {
				t.Errorf("the later owner reads %q", got)
			}
		})
	}
}

func TestARestoredSchedulerScalesNothingDownUntilTheNextApply(t *testing.T) {
	testcluster.NeedStandalone(t)
	t.Parallel()
	h := startHost(t, "256MiB")
	spec := h.WriteFile("db.yaml", `kind: StatefulSet
minReadySeconds: 0
name: db
terminationGracePeriod: 1s
command: exec sleep 600
volumeClaimTemplates: [{name: data, size: 16MiB, path: data}]
persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}
`)
	h.Stowage("apply", "--wait", "-f", spec)
	h.state("backup", "backup.tar")
	h.Stowage("scale", "db", "2", "--wait")
	before := h.listVolumes()

	h.whileStopped(func() { h.state("restore", "backup.tar", "--all") })
	// A service that is applied later gets its turn after the scheduler has looked at the restored one.
	h.Stowage("apply",
		"--wait", "-f",
		h.WriteFile("other.yaml", "kind: StatefulSet\nname: other\nterminationGracePeriod: 1s\ncommand: exec sleep 600\n"))
	if volumes := h.listVolumes(); len(volumes) != 2 {
		t.Fatalf("the volumes are %+v", volumes)
	}
	if got := h.Try("scale", "db", "0"); got.Code != 1 || !strings.Contains(got.Stderr, "stowage apply") {
		t.Errorf("before the next apply, scale gave %+v", got)
	}
	h.Stowage("apply", "--wait", "-f", h.WriteFile("db.yaml", readText(t, spec)+"replicas: 2\n"))
	if after := h.listVolumes(); len(after) != 2 || after[0].ID != before[0].ID || after[1].ID != before[1].ID {
		t.Errorf("the volumes were %+v, and are %+v", before, after)
	}
}

func TestASeparateSchedulersStoreIsBackedUpWhileItRuns(t *testing.T) {
	t.Parallel()
	h := startHost(t, "64MiB")
	dir := filepath.Join(h.dir.Work(), "scheduler")
	if h.Real {
		dir = filepath.Join(h.Dir, "scheduler")
	}
	h.Stowage("apply", "-f", h.WriteFile("db.yaml", "kind: StatefulSet\nname: db\nreplicas: 0\ncommand: exec sleep 600\n"))
	h.Stowage("state", "backup", "backup.tar", "--work-dir", dir)
	if got := h.Try("state",
		"restore", "backup.tar", "--all", "--work-dir", dir); got.Code != 1 ||
		!strings.Contains(got.Stderr, "stop the scheduler") {
		t.Errorf("beside the running scheduler, restore gave %+v", got)
	}
	h.Stowage("state", "restore", "backup.tar", "--work-dir", "elsewhere")
	if got := h.Stowage("state",
		"dump", "--work-dir", "elsewhere"); !strings.Contains(got, "exec sleep 600") ||
		!strings.Contains(got, `"restored":true`) {
		t.Errorf("the restored store holds\n%s", got)
	}
}
