package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

const localProvider = "org.apache.mesos.rp.local.storage.local"

func startHostWithData(t *testing.T) host {
	h := startHost(t, "256MiB")
	h.Stowage("volume", "create", "v", "--size", "64MiB")
	h.write("v", "precious")
	return h
}

// moveToDisk puts a directory on a filesystem of its own, and returns a function that mounts that again.
func (h host) moveToDisk(dir string, size int64) (remount func()) {
	image := looptest.File(h.t, filepath.Join(h.Dir, "disk.img"), size)
	looptest.Run(h.t, "mkfs.ext4", "-q", "-m0", "-b4096", image)
	h.check(os.Rename(dir, dir+".old"))
	h.check(os.Mkdir(dir, 0o755))
	mount := func() { looptest.Run(h.t, "mount", "-o", "loop", image, dir) }
	mount()
	looptest.Run(h.t, "cp", "-a", "--sparse=always", dir+".old/.", dir)
	looptest.Run(h.t, "sync", "-f", dir)
	return func() {
		h.Eventually("the disk to be let go", func() bool { return unix.Unmount(dir, 0) == nil })
		h.Eventually("its loop device to go", func() bool {
			return len(blockdev.LoopsBelow(h.Dir)) == len(blockdev.LoopsBelow(h.Nodes[0].PoolDir))
		})
		mount()
	}
}

// fill takes every free block of a filesystem.
func (h host) fill(path string) {
	file, err := os.Create(path)
	h.check(err)
	defer file.Close()
	for size := int64(0); err == nil; size += 4096 {
		err = unix.Fallocate(int(file.Fd()), 0, size, 4096)
	}
}

func (h host) awaitReason(part string) {
	h.t.Helper()
	h.awaitStatus("a provider that says "+part, func(s node.Status) bool {
		return len(s.Providers) == 1 && strings.Contains(s.Providers[0].Reason, part)
	})
}

// loseStore moves the provider's store to sound, and returns once a new worker has missed it.
func (h host) loseStore() (store, sound string) {
	h.t.Helper()
	store = h.dir.ProviderStore(localProvider)
	sound = store + ".sound"
	pid := h.workerAfter(0)
	h.check(os.Rename(store, sound))
	h.check(syscall.Kill(pid, syscall.SIGKILL))
	h.awaitReason("is missing")
	return store, sound
}

func TestAFullDiskAndAnIOErrorUnderTheStoreLoseNothing(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	looptest.Need(t)
	h := startHostWithData(t)
	h.StopStandalone(syscall.SIGTERM)
	stateDir := filepath.Dir(h.dir.ProviderStore(localProvider))
	remount := h.moveToDisk(stateDir, 16<<20)
	h.StartStandalone()

	// Creates go on until one meets the fault. That one finishes once the fault is mended.
	made := 0
	createThrough := func(mend func()) {
		crashes := h.awaitStatus("the worker", func(node.Status) bool { return true }).Worker.Crashes
		for mended := false; !mended; made++ {
			create := h.Command("volume", "create", fmt.Sprint("n", made), "--size", "4MiB")
			done := make(chan error, 1)
			go func() { done <- create.Run() }()
			h.awaitStatus("the create, or a failed commit", func(s node.Status) bool {
				mended = s.Worker.Crashes > crashes
				return mended || len(done) > 0
			})
			if mended {
				mend()
			}
			h.check(<-done)
		}
	}
	// Cutting the store to its own size takes away the space that it keeps for a full disk.
	store := h.dir.ProviderStore(localProvider)
	info, err := os.Stat(store)
	h.check(err)
	h.check(os.Truncate(store, info.Size()))
	filler := filepath.Join(stateDir, "filler")
	h.fill(filler)
	createThrough(func() { h.check(os.Remove(filler)) })

	looptest.CutPower(t, stateDir)
	createThrough(func() {
		h.awaitReason("input/output error")
		remount()
	})

	h.expectData("v", "precious")
	h.awaitCapacity(256 << 20)
	if volumes := h.listVolumes(); len(volumes) != made+1 || h.subscribedAgain() {
		t.Errorf("%d volumes exist of %d made, or the subscription was closed", len(volumes), made+1)
	}
}

func TestADamagedStoreIsKeptUntilItIsRestored(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	h := startHostWithData(t)
	state := func(args ...string) testcluster.Result {
		return h.Try(append([]string{"state", "--work-dir", h.dir.Work()}, args...)...)
	}
	expect := func(result testcluster.Result, code int, part string) {
		t.Helper()
		if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, part) {
			t.Fatalf("got %+v, want status %d and %q", result, code, part)
		}
	}
	expect(state("verify"), 0, "sound")
	expect(state("dump", "-o", "json"), 0, "PUBLISHED")
	expect(state("backup", "backup.tar"), 0, "6 stores")
	expect(state("restore", "backup.tar"), 1, "stop stowage serve")
	h.Stowage("volume", "create", "later", "--size", "32MiB")

	store, sound := h.loseStore()
	content, err := os.ReadFile(sound)
	h.check(err)
	damaged := bytes.ReplaceAll(content, []byte("io.stowage.local"), []byte("io.stowage.lOcal"))
	h.check(os.WriteFile(store, damaged, 0o600))
	h.awaitReason("fails its checksum")
	expect(state("verify"), 1, "damaged")
	expect(state("backup", "second.tar"), 1, "damaged")

	h.StopStandalone(syscall.SIGTERM)
	archive, err := os.ReadFile(filepath.Join(h.Dir, "backup.tar"))
	h.check(err)
	expect(state("restore", h.WriteFile("cut.tar", string(archive[:len(archive)-9000]))), 1, "nothing was changed")
	expect(state("restore", "backup.tar"), 0, "restored")
	kept, _ := filepath.Glob(store + ".replaced-*")
	if content, err := os.ReadFile(append(kept, "")[0]); err != nil || !bytes.Equal(content, damaged) {
		t.Errorf("the damaged store was not kept as it was: %v", err)
	}
	h.StartStandalone()
	h.expectData("v", "precious")
	h.Stowage("volume", "inspect", "later")
	h.Stowage("volume", "rm", "--purge", "v", "--yes")
	h.awaitCapacity(256 << 20)
}

func TestAVolumeUnmountedBehindTheProvidersBack(t *testing.T) {
	t.Parallel()
	looptest.Need(t)
	h := startHostWithData(t)
	target, err := filepath.EvalSymlinks(h.listVolumes()[0].Path)
	h.check(err)
	h.check(unix.Unmount(target, 0))
	h.expectData("v", "precious")

	// A wipe of the bare mount point would succeed, and leave the data.
	h.check(unix.Unmount(target, 0))
	h.destroyPersistentVolume()
	h.awaitDestroy()
	if _, err := os.Stat(filepath.Join(target, "f")); !slices.Contains(h.Mounts(), target) || err == nil {
		t.Error("DESTROY finished without erasing the volume")
	}
}

func TestAKillInMidWipe(t *testing.T) {
	t.Parallel()
	h := startHostWithData(t)
	target := h.listVolumes()[0].Path
	const dirs, linksEach = 100, 500
	for d := range dirs {
		dir := filepath.Join(target, fmt.Sprint(d))
		h.check(os.Mkdir(dir, 0o755))
		for n := range linksEach {
			h.check(os.Link(filepath.Join(target, "f"), filepath.Join(dir, fmt.Sprint(n))))
		}
	}
	left := func() int {
		entries, err := os.ReadDir(target + "/")
		h.check(err)
		return len(entries)
	}
	// The worker runs in short bursts, so that however slow this test is, the wipe cannot finish unseen.
	pid := h.workerAfter(0)
	h.check(syscall.Kill(pid, syscall.SIGSTOP))
	h.destroyPersistentVolume()
	h.Eventually("the wipe to begin", func() bool {
		h.check(syscall.Kill(pid, syscall.SIGCONT))
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 2e6}, nil)
		h.check(syscall.Kill(pid, syscall.SIGSTOP))
		return left() < dirs
	})
	if left() == 0 {
		t.Fatal("the wipe ended before the kill")
	}
	h.check(syscall.Kill(pid, syscall.SIGKILL))
	h.awaitDestroy()
	if n := left(); n > 0 {
		t.Errorf("DESTROY finished, and left %d entries", n)
	}
}

// destroyPersistentVolume sends DESTROY alone, which leaves the disk to look at.
func (h host) destroyPersistentVolume() {
	master, err := mesos.NewClient(h.Master, nil)
	h.check(err)
	var reply masterpb.Response
	h.check(master.Call(h.t.Context(), &masterpb.Call{Type: masterpb.Call_GET_AGENTS.Enum()}, &reply))
	agent := reply.GetGetAgents().GetAgents()[0]
	resources := agent.GetResourceProviders()[0].GetTotalResources()
	volume := resources[slices.IndexFunc(resources, (*mesos.Resource).IsPersistent)].Upgraded()
	h.Eventually("the master to take DESTROY", func() bool {
		return master.Call(h.t.Context(), &masterpb.Call{
			Type: masterpb.Call_DESTROY_VOLUMES.Enum(),
			DestroyVolumes: &masterpb.Call_DestroyVolumes{
				AgentId: agent.GetAgentInfo().GetId(),
				Volumes: []*mesos.Resource{volume},
			},
		}, nil) == nil
	})
}

func (h host) awaitDestroy() {
	h.t.Helper()
	h.Eventually("DESTROY to finish", func() bool {
		operations, _ := h.admin.Operations(h.t.Context())
		return slices.ContainsFunc(operations, func(op node.Operation) bool {
			return op.Type == "DESTROY" && op.State == "FINISHED"
		})
	})
}
