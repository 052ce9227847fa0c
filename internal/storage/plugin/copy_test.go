package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/csiclient/maintenancepb"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func newTrial(t *testing.T, start func(testing.TB) *rig, access string) trial {
	return trial{start(t), backendCase{access: access, bytes: 16 * mib}}
}

// stallCopies makes each cp wait until the file "go" exists, and then end with the script.
func (r trial) stallCopies(t *testing.T, script string) (proceed func()) {
	fakeTool(t, "cp", "touch "+r.dir+"/stalled; until [ -e "+r.dir+"/go ]; do sleep 0.02; done\n"+script)
	return func() { must(t, os.WriteFile(r.dir+"/go", nil, 0o600)) }
}

// stallReflinks makes each reflink of a volume in use last until it is given up.
func (r *rig) stallReflinks() {
	r.reflink = func(ctx context.Context, _, _ *os.File) error {
		err := os.WriteFile(r.dir+"/stalled", nil, 0o600)
		<-ctx.Done()
		return errors.Join(err, ctx.Err())
	}
}

func (r *rig) awaitStall() {
	testenv.Eventually(r.t, "the copy to begin", func() bool { return os.Remove(r.dir+"/stalled") == nil })
}

const freezingDir = "STOWAGE_TEST_FREEZE"

func TestNothingStaysFrozen(t *testing.T) {
	if dir := os.Getenv(freezingDir); dir != "" {
		r := startRig(t, dir, Config{Pool: dir + "/pool", Claims: claim.Dir(dir + "/claims")})
		r.stallReflinks()
		_, err := r.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{
			Name: "g", SourceVolumeIds: r.listed(), Parameters: map[string]string{maxFreezeParameter: os.Getenv("LIMIT")},
		})
		t.Fatalf("the call ended: %v", err)
	}
	for _, c := range []struct {
		name, limit string
		signal      syscall.Signal
		thawerDies  bool
	}{
		{"killed", "1h", syscall.SIGKILL, false},
		{"killed with its thawer", "1h", syscall.SIGKILL, true},
		{"stopped", "2s", syscall.SIGSTOP, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newTrial(t, newReflinkRig, "ext4")
			capacity := r.capacity()
			first, second := r.filled("first"), r.filled("second")
			writer := r.startCounter(t, first, second)
			t.Cleanup(func() { blockdev.Thaw(r.target(first)); blockdev.Thaw(r.target(second)) })
			r.Close()
			plugin := exec.Command("/proc/self/exe", "-test.run=^TestNothingStaysFrozen$")
			restore := func() {}
			if c.thawerDies {
				restore = fakeTool(t, "fsfreeze", "exit 1")
			}
			plugin.Env = append(os.Environ(), freezingDir+"="+r.dir, "LIMIT="+c.limit)
			must(t, plugin.Start())
			kill := func() { _ = plugin.Process.Kill(); _ = plugin.Wait() }
			t.Cleanup(kill)
			if c.signal == syscall.SIGSTOP {
				// On a slow machine the limit may pass first, and the plugin then thaws by itself.
				testenv.Eventually(t, "the copy to begin", func() bool {
					state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", plugin.Process.Pid))
					return os.Remove(r.dir+"/stalled") == nil || strings.Contains(string(state), ") Z ")
				})
			} else {
				r.awaitStall()
				if restore(); exec.Command("fsfreeze", "--freeze", r.target(second)).Run() == nil {
					t.Error("the volume was not frozen during the copy")
				}
			}
			must(t, plugin.Process.Signal(c.signal))
			if !c.thawerDies {
				writer.waitForMore(t)
				writer.waitForMore(t)
			}
			kill()
			r.restart()
			r.listed()
			r.sweep(t.Context())
			writer.waitForMore(t)
			writer.stop()
			r.wantAllFreed(capacity)
		})
	}
}

func TestCopyGivesUpAtTheFreezeLimit(t *testing.T) {
	t.Parallel()
	r := newTrial(t, newReflinkRig, "ext4")
	first, second := r.filled("first"), r.filled("second")
	capacity, writer := r.capacity(), r.startCounter(t, first, second)
	r.stallReflinks()
	limit := map[string]string{maxFreezeParameter: "100ms", claim.GroupParameter: r.group}
	_, groupErr := r.CreateVolumeGroupSnapshot(t.Context(),
		&csi.CreateVolumeGroupSnapshotRequest{Name: "g", SourceVolumeIds: []string{first, second}, Parameters: limit})
	clone := r.cloneRequest("c", first, 0)
	clone.Parameters = limit
	_, cloneErr := r.CreateVolume(t.Context(), clone)
	for _, err := range []error{groupErr, cloneErr} {
		wantCode(t, err, codes.FailedPrecondition)
		if !strings.Contains(err.Error(), maxFreezeParameter) || r.capacity() != capacity || len(r.traces()) != 4 {
			t.Errorf("%v, and the pool has %v", err, r.traces())
		}
	}
	writer.waitForMore(t)
}

func TestSnapshotHasWhatWasWrittenAfterItsHeadStart(t *testing.T) {
	t.Parallel()
	r := newTrial(t, newReflinkRig, blockAccess)
	id := r.filled("early")
	r.reflink = func(ctx context.Context, to, from *os.File) error {
		r.write(id, "later")
		return blockdev.Reflink(ctx, to, from)
	}
	r.wantHolds(r.newClone("c", r.newSnapshot("s", id), 0), "later")
}

func TestCopyLeavesAnotherProgramsFreezeAlone(t *testing.T) {
	t.Parallel()
	r := newTrial(t, newImageRig, "ext4")
	id := r.filled("v")
	looptest.Run(t, "fsfreeze", "--freeze", r.target(id))
	defer looptest.Run(t, "fsfreeze", "--unfreeze", r.target(id))
	_, err := r.trySnapshot("s", id)
	wantCode(t, err, codes.FailedPrecondition)
}

func TestLongCopyOutlastsItsCaller(t *testing.T) {
	for script, want := range map[string]codes.Code{`exec GENUINE "$@"`: codes.OK, "exit 1": codes.FailedPrecondition} {
		t.Run(want.String(), func(t *testing.T) {
			r := newTrial(t, newDirectoryRig, "ext4")
			request := &csi.CreateSnapshotRequest{Name: "s", SourceVolumeId: r.filled("v")}
			proceed := r.stallCopies(t, script)
			_, err := r.CreateSnapshot(shortly(t), request)
			wantCode(t, err, codes.Aborted)
			r.awaitStall()
			_, err = r.CreateSnapshot(t.Context(), request)
			wantCode(t, err, codes.Aborted)
			r.tearDown(r.filled("other"))
			if listed := r.listedSnapshots(); len(listed) > 0 {
				t.Errorf("listed while it is unfinished: %v", listed)
			}
			proceed()
			testenv.Eventually(t, "the copy to end", func() bool {
				_, err = r.CreateSnapshot(t.Context(), request)
				return status.Code(err) != codes.Aborted
			})
			if status.Code(err) != want || os.Remove(r.dir+"/stalled") == nil {
				t.Errorf("got %v, want %v from one copy", err, want)
			}
		})
	}
}

func TestDirectoryThatChangesDuringTheCopyIsRefused(t *testing.T) {
	r := newTrial(t, newDirectoryRig, "ext4")
	id := r.filled("old")
	fakeTool(t, "cp", `GENUINE "$@" && printf new > `+r.data(id))
	_, err := r.trySnapshot("s", id)
	wantCode(t, err, codes.FailedPrecondition)
	if left := r.traces(); len(left) != 2 {
		t.Errorf("the pool has %v", left)
	}
}

func TestCloneInAnotherPoolIsCopiedAndPreallocated(t *testing.T) {
	t.Parallel()
	r := newTrial(t, newReflinkRig, "ext4")
	id := r.filled("v")
	r.group = ""
	clone := r.newClone("c", id, 0)
	if got := allocated(t, r.imagePath(clone)); got < r.bytes {
		t.Errorf("the clone has %d of its %d bytes", got, r.bytes)
	}
	r.wantHolds(clone, "v")
}

func TestGrowthThatTheFilesystemRefusesChangesNothing(t *testing.T) {
	looptest.Need(t)
	t.Parallel()
	dir := looptest.Dir(t)
	looptest.Filesystem(t, dir+"/disk", 64*mib)
	r := trial{startRig(t, dir, Config{Pool: dir + "/disk/pool", Capacity: 48 * mib}), backendCase{access: "ext4", bytes: 16 * mib}}
	id := r.filled("v")
	// Another program takes the room just after the plugin has counted it.
	r.persist = func(write func() error) error {
		_ = exec.Command("fallocate", "--length", "24MiB", dir+"/disk/ballast").Run()
		return write()
	}
	wantCode(t, r.expandStorage(id, 48*mib), codes.ResourceExhausted)
	must(t, errors.Join(os.Remove(dir+"/disk/ballast"), r.unpublish(id)))
	r.restart()
	if got := allocated(t, r.imagePath(id)); got > 17*mib || r.capacity() != 32*mib {
		t.Errorf("the image has %d bytes, and the pool %d", got, r.capacity())
	}
	r.wantHolds(id, "v")
}

func TestBadSnapshotRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t, true)
	id := r.newVolume("v", "ext4", mib)
	for _, name := range []string{"../up", "a b", "a\n", "é", strings.Repeat("n", 129)} {
		_, err := r.trySnapshot(name, id)
		wantCode(t, err, codes.InvalidArgument)
	}
	for _, limit := range []string{"", "10", "-1s", "0s"} {
		_, err := r.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{
			Name: "s", SourceVolumeId: id, Parameters: map[string]string{maxFreezeParameter: limit},
		})
		wantCode(t, err, codes.InvalidArgument)
	}
	_, err := r.tryGroup("g", id, id)
	wantCode(t, err, codes.InvalidArgument)
	_, err = r.tryGroup("g", id, r.idOf("absent"))
	wantCode(t, err, codes.NotFound)
	must(t, r.removeSnapshot(id))
	if left := r.traces(); len(left) != 2 {
		t.Errorf("the pool has %v", left)
	}
}

func TestGrownImageHasAllOfItsBlocks(t *testing.T) {
	t.Parallel()
	r := newTrial(t, newImageRig, "ext4")
	id := r.filled("v")
	must(t, r.expandStorage(id, 512*mib))
	if !growsMounted(r.access) {
		must(t, errors.Join(r.unpublish(id), r.publish(id, r.access)))
	}
	must(t, errors.Join(r.expandOnNode(id), r.unpublish(id)))
	if got := allocated(t, r.imagePath(id)); got < 512*mib {
		t.Errorf("the image has %d of its %d bytes", got, 512*mib)
	}
}

func TestCloneOfADamagedFilesystemCanBeRepaired(t *testing.T) {
	t.Parallel()
	r := newTrial(t, newImageRig, "ext4")
	id := r.newVolume("v", r.access, 256*mib)
	must(t, r.publish(id, r.access))
	r.write(id, "kept")
	must(t, r.unpublish(id))
	r.waitForNoLoops()
	looptest.Patch(t, r.imagePath(id), 1024, make([]byte, 1024))
	clone := r.newClone("c", id, 0)
	if r.publish(clone, r.access) == nil {
		t.Fatal("a filesystem with no superblock was mounted")
	}
	_, err := r.Repair(t.Context(), &maintenancepb.RepairRequest{VolumeId: clone})
	must(t, err)
	r.wantHolds(clone, "kept")
	if v, _ := r.lookup(clone); v.SharesUUID {
		t.Error("the clone was left with its source's UUID")
	}
}

func TestCloneOfAnExt4WithoutChecksums(t *testing.T) {
	r := newTrial(t, newImageRig, "ext4")
	fakeTool(t, "mkfs.ext4", `exec GENUINE -O ^metadata_csum,^metadata_csum_seed,uninit_bg "$@"`)
	r.wantHolds(r.newClone("c", r.filled("v"), 0), "v")
}

func TestDeletedImageFreesItsRoomAtOnce(t *testing.T) {
	t.Parallel()
	r := newPoolDiskRig(t, 512*mib, 384*mib)
	id := r.newVolume("first", blockAccess, 384*mib)
	// An open file stands in for the kernel's delay in freeing a removed one.
	held, err := os.Open(r.shelf.data + "/" + id + claim.ImageSuffix)
	must(t, err)
	defer held.Close()
	must(t, r.remove(id))
	r.newVolume("second", blockAccess, 384*mib)
}
