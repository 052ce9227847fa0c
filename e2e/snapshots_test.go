package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func (c cli) wantSnapshots(want ...string) {
	c.t.Helper()
	var got []string
	// After a lost store, the snapshots are listed a moment after the volumes.
	c.Eventually(fmt.Sprint("the snapshots ", want), func() bool {
		var snapshots []volumes.Snapshot
		c.JSON(&snapshots, "snapshot", "ls")
		got = nil
		for _, s := range snapshots {
			got = append(got, s.Volume+"@"+s.Name)
		}
		return slices.Equal(got, want)
	})
}

func (c cli) awaitFree(bytes int64) {
	c.t.Helper()
	c.Eventually(fmt.Sprintf("%d MiB to be free", bytes/mib), func() bool {
		return slices.ContainsFunc(c.pools(), func(p cluster.Pool) bool { return p.Free == bytes })
	})
}

func (c cli) inspect(name string) (v cluster.Volume) {
	c.t.Helper()
	c.JSON(&v, "volume", "inspect", name)
	return v
}

// addXFSProfile gives each host the profile "xfs" beside "default".
func (c cli) addXFSProfile() {
	c.t.Helper()
	testenv.NeedRoot(c.t)
	testenv.NeedProgram(c.t, "mkfs.xfs", "xfsprogs")
	const profile = `{"csi_plugin_type_selector": {"plugin_type": "io.stowage.local"},
		"volume_capabilities": {"mount": {"fs_type": %q}, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}}`
	for _, n := range c.Nodes {
		text := fmt.Sprintf(`{"profile_matrix": {"default": `+profile+`, "xfs": `+profile+`}}`, "ext4", "xfs")
		testenv.Must(c.t, os.WriteFile(n.ProfilesFile, []byte(text), 0o644))
	}
	c.Eventually("a pool for xfs on each host", func() bool {
		return len(slices.DeleteFunc(c.pools(), func(p cluster.Pool) bool { return p.Profile != "xfs" })) == len(c.Nodes)
	})
}

func TestSnapshotsAreCopiedRevertedToAndRemoved(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "128MiB"})
	c.createHolding("v", "first")
	c.prints("snapshot v@one taken", "snapshot", "create", "v", "one")
	c.fails(`has a snapshot called "one" already`, "snapshot", "create", "v", "one")
	c.fails("must start with a letter", "snapshot", "create", "v", "../x")
	c.Stowage("run", "-v", "v:d", "sh", "-c", "echo second >d/f")
	c.awaitFree(96 * mib)

	c.Stowage("volume", "create", "old", "--from-snapshot", "v@one")
	c.Stowage("volume", "clone", "v", "new", "--size", "24MiB")
	c.prints("exists already", "volume", "clone", "v", "new", "--size", "24MiB")
	c.fails("exists already and is not", "volume", "clone", "v", "old")
	c.fails(`has no snapshot "on"`, "volume", "create", "x", "--from-snapshot", "v@on")
	c.fails("needs at least 16", "volume", "clone", "v", "x", "--size", "8MiB")
	c.fails("role other has no volume", "volume", "clone", "v", "x", "--role", "other")
	c.wantHolding("old", "first")
	c.wantHolding("new", "second")

	c.Stowage("volume", "revert", "v@one")
	c.wantHolding("v", "first")
	c.wantTrash("v")
	c.wantSnapshots("v@one")
	c.Stowage("volume", "revert", "--undo", "v")
	c.wantHolding("v", "second")
	c.fails("no revert to undo", "volume", "revert", "--undo", "new")
	c.Stowage("volume", "rm", "--purge", c.trash()[0].ID)

	c.fails(`the name "new" is taken`, "volume", "rename", "v", "new")
	c.Stowage("volume", "rename", "v", "w")
	c.wantHolding("w", "second")
	c.wantSnapshots("w@one")
	c.Stowage("snapshot", "rm", "w@one")
	c.wantSnapshots()
	c.awaitFree(72 * mib)
}

func TestWhatDoesNotFitChangesNothingAndSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "40MiB"})
	c.createHolding("v", "kept")
	c.Stowage("snapshot", "create", "v", "one")
	c.awaitFree(8 * mib)
	c.fails("8MiB is missing", "snapshot", "create", "v", "two")
	c.fails("8MiB is missing", "volume", "clone", "v", "w")
	c.fails("8MiB is missing", "volume", "revert", "v@one")
	c.fails("4MiB is missing", "volume", "resize", "v", "28MiB")
	c.fails("cannot shrink", "volume", "resize", "v", "8MiB")
	c.wantSnapshots("v@one")
	c.wantHolding("v", "kept")
	var jobs []volumes.Job
	if c.JSON(&jobs, "job", "ls"); len(jobs) != 4 || jobs[3].Kind != node.Grow || jobs[3].State != node.JobFailed {
		t.Errorf("the jobs are %+v", jobs)
	}
	c.fails("ended already", "job", "cancel", jobs[0].ShortID())
}

func TestSnapshotsFollowTheirVolumeThroughTheTrashAndALostStore(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "128MiB", OwnServe: true})
	c.createHolding("v", "first")
	c.Stowage("snapshot", "create", "v", "one")
	c.Stowage("volume", "resize", "v", "32MiB")
	c.Stowage("run", "-v", "v:d", "sh", "-c", "echo second >d/f && sync d/f")
	c.Stowage("volume", "rm", "v")
	c.Stowage("volume", "undelete", "v")

	n := c.Nodes[0]
	n.StopProvider()
	stores, err := filepath.EvalSymlinks(filepath.Join(n.WorkDir, "stowage", "providers"))
	testenv.Must(t, err)
	testenv.Must(t, os.RemoveAll(stores))
	n.LaunchProvider()
	n.RenewAgentID()
	c.Eventually("the volume", func() bool { return strings.Contains(c.Try("volume", "ls").Stdout, "available") })
	c.wantSnapshots("v@one")
	c.Stowage("volume", "revert", "v@one")
	c.wantHolding("v", "first")
	if v := c.inspect("v"); v.Size != 32*mib {
		t.Errorf("the reverted volume is %+v", v)
	}

	c.Stowage("volume", "rm", "--purge", c.trash()[0].ID)
	c.wantSnapshots("v@one")
	c.Stowage("volume", "rm", "--purge", "v")
	c.awaitFree(128 * mib)
}

const pairSet = `kind: StatefulSet
name: pair
minReadySeconds: 0
cpus: 0.1
mem: 64MiB
command: |
  for n in $(seq 1000000); do
    for disk in log data; do echo $n >$disk/next && sync $disk/next && mv $disk/next $disk/n && sync $disk; done
    touch up
  done
healthCheck: {command: test -e up, interval: 100ms}
volumeClaimTemplates:
  - {name: log, size: 16MiB, path: log}
  - {name: data, size: 16MiB, path: data}
`

func TestAMembersVolumesAreTakenAtOneInstant(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	c := startCLIWith(t, testcluster.Options{Capacity: "256MiB"})
	c.Stowage("apply", "--wait", "-f", c.WriteFile("pair.yaml", pairSet))
	c.prints("-pair-0@s and ", "snapshot", "create", "--member", "pair-0", "s")
	c.fails("is in use", "volume", "revert", "data-pair-0@s")
	c.Stowage("scale", "pair", "0", "--wait")
	c.fails("is kept for the service pair", "volume", "rename", "data-pair-0", "x")

	c.Stowage("volume", "revert", "log-pair-0@s")
	c.Stowage("volume", "revert", "data-pair-0@s")
	var log, data int
	got := c.Stowage("run", "-v", "log-pair-0:log", "-v", "data-pair-0:data", "cat", "log/n", "data/n")
	if _, err := fmt.Sscan(got, &log, &data); err != nil || log != data && log != data+1 {
		t.Errorf("the two volumes hold %q, which they never did together", got)
	}
	reverted := c.inspect("data-pair-0").ID
	c.Stowage("scale", "pair", "1", "--wait")
	if v := c.inspect("data-pair-0"); v.ID != reverted || v.Task != "pair-0" {
		t.Errorf("the member did not take up its reverted volume: %+v", v)
	}
}
