package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func (h host) expectNoMountInWorkDir() {
	h.t.Helper()
	for _, point := range h.Mounts() {
		if strings.HasPrefix(point, h.dir.Work()+"/") {
			h.t.Fatalf("%s is mounted in the work directory", point)
		}
	}
}

func (h host) expectNothingOutside() {
	h.t.Helper()
	if _, err := os.Lstat(h.dir.Root()); err == nil || len(h.Mounts()) > 0 {
		h.t.Errorf("left %s (%v) or the mounts %q", h.dir.Root(), err, h.Mounts())
	}
	h.Eventually("the loop devices to go", func() bool { return len(blockdev.LoopsBelow(h.Dir)) == 0 })
}

func (h host) hasVolumes(idsByName map[string]string) bool {
	found := map[string]string{}
	for _, v := range h.listVolumes() {
		found[v.Name] = v.ID
	}
	return maps.Equal(found, idsByName)
}

func (h host) awaitPool(profile string) {
	h.t.Helper()
	h.Eventually("a pool of "+profile, func() bool { return strings.Contains(h.Try("pool", "ls").Stdout, profile) })
}

// resetAgent deletes the work directory under a running serve. Tasks are ended, and the plugin is left running.
func (h host) resetAgent() {
	h.t.Helper()
	node := h.Nodes[0]
	node.DeleteWorkDir()
	for _, pid := range h.Processes() {
		if proc, err := procfs.NewProc(pid); err == nil {
			environment, _ := proc.Environ()
			if !slices.ContainsFunc(environment, func(variable string) bool {
				return strings.HasPrefix(variable, "CSI_ENDPOINT=")
			}) {
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended already.
			}
		}
	}
	if h.Real {
		node.StartAgent(false)
	} else {
		h.LaunchStandalone()
	}
}

func TestDeletingTheWorkDirLosesNothing(t *testing.T) {
	t.Parallel()
	h := hostOf(t, testcluster.Start(t, testcluster.Options{OwnServe: true}))
	node := h.Nodes[0]
	h.Stowage("volume", "create", "v", "--size", "16MiB")
	h.write("v", "precious")
	volumes := volumeIDsByName(t, h.Cluster)
	h.expectNoMountInWorkDir()

	t.Log("while serve runs")
	h.resetAgent()
	h.Eventually("the volume", func() bool { return h.Try("volume", "ls").Code == 0 && h.hasVolumes(volumes) })
	h.expectData("v", "precious")
	h.awaitPool("default")
	h.Stowage("volume", "create", "later", "--size", "16MiB")
	h.write("later", "later")
	h.expectNoMountInWorkDir()
	volumes = volumeIDsByName(t, h.Cluster)

	t.Log("while serve is stopped")
	node.StopProvider()
	h.resetAgent()
	for flag, dir := range map[string]string{"--work-dir": node.WorkDir, "--state-dir": node.WorkDir + ".stowage"} {
		if got := h.Stowage("state", "verify", flag, dir); !strings.Contains(got, localProvider) {
			t.Errorf("with %s, verify found:\n%s", flag, got)
		}
	}
	node.StartProvider()
	h.Eventually("the volumes", func() bool { return h.hasVolumes(volumes) })
	h.expectData("v", "precious")
	h.expectData("later", "later")
}

func TestLinksReturnWithoutAnAgent(t *testing.T) {
	t.Parallel()
	h := hostOf(t, testcluster.Start(t, testcluster.Options{OwnServe: true}))
	worker := h.workerAfter(0)
	h.Nodes[0].DeleteWorkDir()
	if now := h.workerAfter(0); now != worker {
		t.Errorf("the worker was %d, and is %d", worker, now)
	}
	h.Stowage("reload", "--state-dir", h.dir.Root())
	h.workerAfter(worker)
}

func TestServeRefusesBadDirectoriesAndDurations(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{OwnServe: true})
	node := c.Nodes[0]
	node.StopProvider()
	for reason, flag := range map[string]string{
		"inside each other":                  "--state-dir=" + node.WorkDir + "/state",
		"is in " + node.WorkDir + ".stowage": "--state-dir=" + c.Dir + "/elsewhere",
		"--keep-trash 0s must be more":       "--keep-trash=0",
	} {
		wantRefusal(t,
			c.Try("serve", "--agent", node.URL, "--work-dir", node.WorkDir, "--config-dir", node.ConfigDir, flag),
			reason)
	}
	wantRefusal(t, c.Try("standalone", "--listen", "127.0.0.1:0", "--work-dir", c.Dir+"/other", "--keep-trash=-1h"),
		"must be more")
}

func TestKeepTrashReachesTheProvider(t *testing.T) {
	t.Parallel()
	h := hostOf(t, testcluster.Start(t, testcluster.Options{Capacity: "256MiB", ServeArgs: []string{"--keep-trash", "1s"}}))
	h.Stowage("volume", "create", "v", "--size", "16MiB")
	h.Stowage("volume", "rm", "v", "--yes")
	h.awaitCapacity(256 << 20)
}

func TestStandaloneStartsAfreshOnceItsWorkDirIsDeleted(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	h := startHost(t, "256MiB")
	node := h.Nodes[0]
	h.Stowage("volume", "create", "gone", "--size", "16MiB")
	h.write("gone", "old")
	h.expectNoMountInWorkDir()
	config, err := os.ReadFile(filepath.Join(node.ConfigDir, "local.json"))
	h.check(err)
	// The plugin outlives each kill, with its pool open.
	startWithPoolElsewhere := func() {
		node.DeleteWorkDir()
		h.WriteFile("host/config/providers/local.json",
			strings.Replace(string(config), "$STOWAGE_POOL", h.Dir+"/elsewhere", 1))
		h.StartStandalone()
	}

	startWithPoolElsewhere()
	if volumes, mounts := h.listVolumes(), h.Mounts(); len(volumes)+len(mounts) > 0 {
		t.Fatalf("a fresh start has the volumes %+v and the mounts %q", volumes, mounts)
	}
	h.Stowage("volume", "create", "v", "--size", "16MiB")
	h.write("v", "precious")
	volumes := volumeIDsByName(t, h.Cluster)

	startWithPoolElsewhere()
	h.Eventually("the volume", func() bool { return h.hasVolumes(volumes) })
	h.expectData("v", "precious")
	h.StopStandalone(syscall.SIGTERM)
	h.expectNothingOutside()
}
