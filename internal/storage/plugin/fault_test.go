package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/base/erase"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestDeleteFollowsNoLinkAndEntersNoMount(t *testing.T) {
	r := newRig(t, true)
	outside := r.dir + "/outside"
	must(t, os.Mkdir(outside, 0o755))
	writeSynced(t, outside+"/precious", "mine")
	id, target := r.newPublished("v", "", mib)
	must(t, errors.Join(os.Symlink(outside, target+"/link"), os.MkdirAll(target+"/deep/er", 0o755)))
	must(t, r.unpublish(id))
	for _, foreign := range []string{"..", "../../outside", outside, "."} {
		must(t, r.remove(foreign))
	}
	t.Run("bind mount", func(t *testing.T) {
		testenv.NeedRoot(t)
		inside := filepath.Join(r.volumeDir(), id, "deep/er")
		must(t, unix.Mount(outside, inside, "", unix.MS_BIND, ""))
		wantCode(t, r.remove(id), codes.FailedPrecondition)
		// As if the mount had come after the check.
		if err := erase.Tree(t.Context(), filepath.Dir(inside)); !errors.Is(err, erase.ErrOtherMount) {
			t.Errorf("removing across a mount: %v", err)
		}
		must(t, unix.Unmount(inside, 0))
	})
	must(t, r.remove(id))
	wantText(t, outside+"/precious", "mine")
	r.wantNothingLeft()
}

func TestRootlessDeleteRemovesLockedDirectories(t *testing.T) {
	t.Parallel()
	if os.Geteuid() == 0 {
		cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		dropRoot(t, cmd)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	r := newRig(t, true)
	id, target := r.newPublished("v", "", mib)
	must(t, os.MkdirAll(target+"/a/b", 0o755))
	for i := range 1100 {
		must(t, os.WriteFile(fmt.Sprint(target, "/a/b/", i), nil, 0))
	}
	must(t, errors.Join(os.Chmod(target+"/a/b", 0o500), os.Chmod(target+"/a", 0), os.Chmod(target+"/", 0)))
	r.tearDown(id)
	r.wantNothingLeft()
}

func TestTargetsThatAreNotTheVolumesAreLeftAlone(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		id := r.newVolume("v", "", 4*mib)
		_, other := r.newPublished("other", "", 4*mib)
		writeSynced(t, other+"/data", "theirs")
		must(t, errors.Join(os.Mkdir(r.dir+"/full", 0o755), os.Symlink(r.dir+"/full", r.dir+"/link")))
		writeSynced(t, r.dir+"/full/data", "theirs")
		for _, target := range []string{other, r.dir + "/link"} {
			wantCode(t, r.publishAt(id, "", target), codes.FailedPrecondition)
		}
		for _, target := range []string{other, r.dir + "/link", r.dir + "/full", r.dir + "/full/data"} {
			if err := r.unpublishAt(id, target); err != nil {
				wantCode(t, err, codes.FailedPrecondition)
			}
		}
		for _, dir := range []string{other, r.dir + "/link"} {
			wantText(t, dir+"/data", "theirs")
		}
	})
}

func TestInterruptedDeleteNeverGivesTheDataBack(t *testing.T) {
	r := newRig(t, true)
	id, target := r.newPublished("v", "", mib)
	writeSynced(t, target+"/a", "secret")
	writeSynced(t, target+"/b", "secret")
	wantCode(t, r.remove(id), codes.FailedPrecondition)
	must(t, r.unpublish(id))
	stopped, stop := context.WithCancel(t.Context())
	stop()
	_, err := r.DeleteVolume(stopped, &csi.DeleteVolumeRequest{VolumeId: id})
	if left, _ := os.ReadDir(r.volumeDir() + "/" + id); err == nil || len(left) == 0 {
		t.Fatalf("the delete was meant to stop with data left: %v, with %v left", err, left)
	}
	r.restart()
	wantCode(t, r.publish(id, ""), codes.NotFound)
	if len(r.listed()) > 0 || r.capacity() == r.config.Capacity {
		t.Errorf("half deleted, the volume is listed or its space is free")
	}
	_, target = r.newPublished("v", "", mib)
	if left, _ := os.ReadDir(target); len(left) > 0 {
		t.Errorf("a volume of the same name holds %v", left)
	}
}

func TestDamagedFilesystemIsNeverFormattedAgain(t *testing.T) {
	for name, damage := range map[string]func(t *testing.T, image string){
		"superblock zeroed": func(t *testing.T, image string) { looptest.Patch(t, image, 0, make([]byte, 4096)) },
		"all zeroed":        func(t *testing.T, image string) { looptest.Patch(t, image, 0, make([]byte, 16*mib)) },
		"truncated":         func(t *testing.T, image string) { must(t, os.Truncate(image, 8*mib)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, false)
			id, _ := r.newPublished("v", "", 16*mib)
			must(t, r.unpublish(id))
			r.waitForNoLoops()
			damage(t, r.imagePath(id))
			before := looptest.Sum(t, r.imagePath(id))
			r.restart()
			if err := r.publish(id, ""); err == nil || looptest.Sum(t, r.imagePath(id)) != before {
				t.Fatalf("publishing got %v, or wrote to the image", err)
			}
			must(t, r.remove(id))
			r.wantNothingLeft()
		})
	}
}

func TestOnlyWhatIsKnownBlankIsFormatted(t *testing.T) {
	for name, spoil := range map[string]func(t *testing.T, image string){
		"a filesystem":     func(t *testing.T, image string) { looptest.Run(t, "mkfs.ext4", "-q", image) },
		"data at the end":  func(t *testing.T, image string) { looptest.Patch(t, image, 16*mib-1, []byte{1}) },
		"blkid fails":      func(t *testing.T, _ string) { fakeTool(t, "blkid", "exit 4") },
		"blkid is killed":  func(t *testing.T, _ string) { fakeTool(t, "blkid", "kill -9 $$") },
		"blkid can't read": func(t *testing.T, _ string) { fakeTool(t, "blkid", "echo I/O error >&2; exit 2") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, false)
			id := r.newVolume("v", "", 16*mib)
			spoil(t, r.imagePath(id))
			before := looptest.Sum(t, r.imagePath(id))
			if err := r.publish(id, ""); err == nil || looptest.Sum(t, r.imagePath(id)) != before {
				t.Fatalf("publishing got %v, or wrote to the image", err)
			}
		})
	}
}

func TestFailedFormatIsRepeated(t *testing.T) {
	r := newRig(t, false)
	id := r.newVolume("v", "", 16*mib)
	restore := fakeTool(t, "mkfs.ext4", `GENUINE "$@"; echo out of luck >&2; exit 1`)
	if err := r.publish(id, ""); err == nil || !strings.Contains(err.Error(), "out of luck") {
		t.Fatalf("got %v", err)
	}
	restore()
	r.restart()
	must(t, r.publish(id, ""))
	writeSynced(t, r.target(id)+"/data", "works")
}

func TestStrayWriterKeepsTheImageFromBeingMounted(t *testing.T) {
	r := newRig(t, false)
	id := r.newVolume("v", "", 4*mib)
	// This is what an mkfs that outlived the plugin would hold.
	stray, err := os.Open(r.imagePath(id))
	must(t, err)
	must(t, unix.Flock(int(stray.Fd()), unix.LOCK_EX))
	_, err = r.NodePublishVolume(shortly(t),
		&csi.NodePublishVolumeRequest{VolumeId: id, TargetPath: r.target(id), VolumeCapability: capability("")})
	wantCode(t, err, codes.FailedPrecondition)
	stray.Close()
	must(t, r.publish(id, ""))
}

// life is the calls of a volume's whole life, with a write and a read of its data.
func life(r *rig, access string) []func() error {
	id := r.idOf("v")
	data := dataPath(r.target(id), access)
	return []func() error{
		func() error { _, err := r.tryCreate("v", access, 4*mib); return err },
		func() error { return r.publish(id, access) },
		func() error { writeSynced(r.t, data, "reported"); return r.unpublish(id) },
		func() error { return r.publish(id, access) },
		func() error { wantText(r.t, data, "reported"); return r.unpublish(id) },
		func() error { return r.remove(id) },
	}
}

// eachCut runs a life again and again, cut off just before and just after each commit in turn.
// It calls resume with the calls that had not succeeded.
func eachCut(t *testing.T, r *rig, access string, cut, revive func(), resume func(rest []func() error)) {
	for n := 0; ; n++ {
		r.cutAt(n, cut)
		steps := life(r, access)
		failed := slices.IndexFunc(steps, func(step func() error) bool {
			err := step()
			if err != nil && !errors.Is(err, errCut) {
				t.Fatalf("cut %d: %v", n, err)
			}
			return err != nil
		})
		revive()
		if failed >= 0 {
			resume(steps[failed:])
		}
		if r.wantNothingLeft(); failed < 0 {
			if n < 8 {
				t.Fatalf("a life has only %d cuts", n)
			}
			return
		}
	}
}

func goOn(t *testing.T) func([]func() error) {
	return func(rest []func() error) {
		for _, step := range rest {
			must(t, step())
		}
	}
}

func TestKillAtEveryCommit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		access      string
		directories bool
	}{{"ext4", false}, {blockAccess, false}, {"", true}} {
		t.Run("repeated/"+c.access, func(t *testing.T) {
			r := newRig(t, c.directories)
			eachCut(t, r, c.access, nil, r.restart, goOn(t))
		})
		t.Run("undone/"+c.access, func(t *testing.T) {
			r := newRig(t, c.directories)
			eachCut(t, r, c.access, nil, r.restart, func([]func() error) { r.tearDown(r.idOf("v")) })
		})
		t.Run("abandoned/"+c.access, func(t *testing.T) {
			r := newRig(t, c.directories)
			eachCut(t, r, c.access, nil, r.restart, func([]func() error) {
				r.sweep(t.Context())
				for _, id := range r.listed() {
					r.tearDown(id)
				}
			})
		})
	}
}

// powerRig has its pool on a disk whose power can be cut.
func powerRig(t *testing.T) (r *rig, cut, boot func()) {
	r, slot := smallRig(t, 64*mib, 32*mib)
	disk := r.dir + "/disk"
	return r, func() { looptest.CutPower(t, disk) }, func() {
		looptest.CutPower(t, disk)
		r.Close()
		testenv.Eventually(t, "the dead mounts to go", func() bool { return looptest.UnmountUnder(r.dir) == 0 })
		testenv.Eventually(t, "the disk to mount", func() bool { return unix.Mount(slot.Path, disk, "ext4", 0, "") == nil })
		r.restart()
	}
}

func TestPowerCutAtEveryCommit(t *testing.T) {
	r, cut, boot := powerRig(t)
	eachCut(t, r, "ext4", cut, boot, goOn(t))
}

func TestPowerCutLosesNothingReported(t *testing.T) {
	r, _, boot := powerRig(t)
	id := r.newVolume("v", "", 16*mib)
	if boot(); !slices.Equal(r.listed(), []string{id}) || allocated(t, r.imagePath(id)) < 16*mib {
		t.Fatalf("a created volume is lost, or has lost its blocks: %v", r.listed())
	}
	must(t, r.publish(id, ""))
	boot()
	cutsBite := false
	for round := range 3 {
		must(t, r.publish(id, ""))
		for earlier := range round {
			wantText(t, fmt.Sprint(r.target(id), "/", earlier), "synced")
		}
		writeSynced(t, fmt.Sprint(r.target(id), "/", round), "synced")
		must(t, os.WriteFile(r.dir+"/disk/unsynced", []byte("x"), 0o600))
		boot()
		data, _ := os.ReadFile(r.dir + "/disk/unsynced")
		cutsBite = cutsBite || len(data) == 0
	}
	if !cutsBite {
		t.Error("no cut lost an unsynced write, so they show nothing")
	}
	r.tearDown(id)
	boot()
	r.wantNothingLeft()
}

func TestTeardownFromWhatAKillLeavesInTheKernel(t *testing.T) {
	for name, c := range map[string]struct {
		access string
		leave  func(t *testing.T, r *rig, target string)
	}{
		"unmounted, target left": {"ext4", func(t *testing.T, _ *rig, target string) { must(t, unix.Unmount(target, 0)) }},
		"attached, not bound":    {blockAccess, func(t *testing.T, _ *rig, target string) { must(t, unix.Unmount(target, 0)) }},
		"mounted twice":          {"ext4", func(t *testing.T, _ *rig, target string) { must(t, unix.Mount(target, target, "", unix.MS_BIND, "")) }},
		"failed ext4":            {"ext4", func(t *testing.T, _ *rig, target string) { looptest.CutPower(t, target) }},
		"failed xfs":             {"xfs", func(t *testing.T, _ *rig, target string) { looptest.CutPower(t, target) }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, false)
			id, target := r.newPublished("v", c.access, max(minBytes(c.access), 4*mib))
			c.leave(t, r, target)
			r.restart()
			for range 2 {
				r.tearDown(id)
			}
			r.wantNothingLeft()
		})
	}
}

func TestCallsOnOneVolumeNeverOverlap(t *testing.T) {
	r := newRig(t, false)
	id, other := r.newVolume("v", "", 4*mib), r.newVolume("other", blockAccess, mib)
	gate := r.dir + "/gate"
	must(t, unix.Mkfifo(gate, 0o600))
	fakeTool(t, "mkfs.ext4", `echo run >>`+gate+`.runs; cat `+gate+`; exec GENUINE "$@"`)
	var calls sync.WaitGroup
	for range 4 {
		calls.Go(func() {
			if err := r.publish(id, ""); err != nil {
				t.Error(err)
			}
		})
	}
	held, err := os.OpenFile(gate, os.O_WRONLY, 0) // This returns once mkfs has begun.
	must(t, err)
	_, err = r.DeleteVolume(shortly(t), &csi.DeleteVolumeRequest{VolumeId: id})
	otherErr := r.publish(other, blockAccess)
	held.Close()
	calls.Wait()
	wantCode(t, err, codes.Aborted)
	must(t, otherErr)
	if runs, _ := os.ReadFile(gate + ".runs"); string(runs) != "run\n" || len(blockdev.LoopsBelow(r.volumeDir())) != 2 {
		t.Errorf("mkfs ran %q; loop devices: %v", runs, blockdev.LoopsBelow(r.volumeDir()))
	}
}

func TestRacingCreatesNeitherDoubleNorOvercommit(t *testing.T) {
	r := newRig(t, false)
	r.config.Capacity = 10 * mib
	r.restart()
	var calls sync.WaitGroup
	for i := range 24 {
		calls.Go(func() {
			if _, err := r.tryCreate(fmt.Sprint(i%8), "", 2*mib); err != nil &&
				status.Code(err) != codes.ResourceExhausted {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	if files, _ := os.ReadDir(r.volumeDir()); len(files) != 5 || len(r.listed()) != 5 || r.capacity() != 0 {
		t.Errorf("10 MiB holds %d images and %d volumes of 2 MiB", len(files), len(r.listed()))
	}
}
