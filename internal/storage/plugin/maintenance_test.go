package plugin

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/csiclient/maintenancepb"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"google.golang.org/grpc/codes"
)

func (r *rig) wantRepair(
	id string,
	discardLog bool,
	want maintenancepb.RepairResponse_Outcome,
) *maintenancepb.RepairResponse {
	r.t.Helper()
	report, err := r.Repair(r.t.Context(), &maintenancepb.RepairRequest{VolumeId: id, DiscardLog: discardLog})
	if err != nil || report.GetOutcome() != want {
		r.t.Fatalf("got %v (%v), want %v:\n%s", report.GetOutcome(), err, want, report.GetOutput())
	}
	return report
}

func (r *rig) wantEntries(id, access string, want ...string) {
	r.t.Helper()
	must(r.t, r.publish(id, access))
	if got := strings.Fields(looptest.Run(r.t, "ls", "-A", r.target(id)+"/")); strings.Join(got, " ") != strings.Join(want, " ") {
		r.t.Errorf("the volume holds %q, want %q", got, want)
	}
}

// withData returns an unpublished volume with one file.
func (r *rig) withData(access string, bytes int64) (id string) {
	id, target := r.newPublished("v", access, bytes)
	writeSynced(r.t, target+"/data", "precious")
	must(r.t, r.unpublish(id))
	r.waitForNoLoops()
	return id
}

func TestRepairMendsAFilesystemThatCannotBeMounted(t *testing.T) {
	testenv.NeedProgram(t, "xfs_repair", "xfsprogs")
	for _, access := range []string{blockdev.Ext4, blockdev.XFS} {
		r := newRig(t, false)
		id := r.withData(access, 300*mib)
		r.wantRepair(id, false, maintenancepb.RepairResponse_CLEAN)
		r.wantEntries(id, access, "data")
		must(t, r.unpublish(id))
		r.waitForNoLoops()

		looptest.Patch(t, r.imagePath(id), 0, make([]byte, 4096))
		wantCode(t, r.publish(id, access), codes.Internal)
		r.wantRepair(id, false, maintenancepb.RepairResponse_REPAIRED)
		r.wantRepair(id, false, maintenancepb.RepairResponse_CLEAN)
		r.wantEntries(id, access, "data")
		wantText(t, r.target(id)+"/data", "precious")
		r.tearDown(id)
		r.wantNothingLeft()
	}
}

func TestRepairKeepsAFileThatLostItsName(t *testing.T) {
	r := newRig(t, false)
	id := r.withData("", 16*mib)
	looptest.Run(t, "debugfs", "-w", "-R", "unlink data", r.imagePath(id))
	if report := r.wantRepair(id, false, maintenancepb.RepairResponse_REPAIRED); report.GetLostAndFound() != 1 {
		t.Errorf("got %v", report)
	}
	r.wantEntries(id, "", "lost+found")
	_, err := r.Repair(t.Context(), &maintenancepb.RepairRequest{VolumeId: id})
	wantCode(t, err, codes.FailedPrecondition)
}

func TestRepairDropsAnXFSLogOnlyIfAsked(t *testing.T) {
	testenv.NeedProgram(t, "xfs_db", "xfsprogs")
	r := newRig(t, false)
	id := r.withData(blockdev.XFS, 300*mib)
	crash := func() {
		must(t, r.publish(id, blockdev.XFS))
		writeSynced(t, r.target(id)+"/latest", "synced")
		looptest.CutPower(t, r.target(id))
		must(t, r.unpublish(id))
		r.waitForNoLoops()
	}
	crash()
	r.wantRepair(id, false, maintenancepb.RepairResponse_CLEAN)
	r.wantEntries(id, blockdev.XFS, "data", "latest")
	must(t, os.Remove(r.target(id)+"/latest"))
	must(t, r.unpublish(id))

	crash()
	// The replay needs this header of the first allocation group.
	looptest.Patch(t, r.imagePath(id), 2*4096, make([]byte, 4096))
	r.wantRepair(id, false, maintenancepb.RepairResponse_LOG_UNREADABLE)
	r.wantRepair(id, true, maintenancepb.RepairResponse_REPAIRED)
	must(t, r.publish(id, blockdev.XFS))
	wantText(t, r.target(id)+"/data", "precious")
}

func TestEraseEmptiesAVolumeThatIsBeyondRepair(t *testing.T) {
	r := newRig(t, false)
	id := r.withData("", 16*mib)
	looptest.Patch(t, r.imagePath(id), 0, make([]byte, 4096))
	r.wantRepair(id, false, maintenancepb.RepairResponse_DAMAGED)
	_, err := r.Erase(t.Context(), &maintenancepb.EraseRequest{VolumeId: id})
	must(t, err)
	if image, err := os.ReadFile(r.imagePath(id)); err != nil || !bytes.Equal(image, make([]byte, 16*mib)) {
		t.Errorf("the image is not all zeros (%v)", err)
	}
	r.wantEntries(id, "")
	_, err = r.Erase(t.Context(), &maintenancepb.EraseRequest{VolumeId: id})
	wantCode(t, err, codes.FailedPrecondition)
}

func TestRawDiskIsRepairedAndErasedWithItsLatestIdentity(t *testing.T) {
	r := newDiskRig(t, 64*mib)
	identify := func(encoded string) {
		_, err := r.ControllerModifyVolume(t.Context(), &csi.ControllerModifyVolumeRequest{
			VolumeId: r.id, MutableParameters: map[string]string{"stowage.io/identity": encoded},
		})
		must(t, err)
	}
	identify("b2xk")
	must(t, r.publish(r.id, ""))
	identify("bmV3")
	writeSynced(t, r.target(r.id)+"/data", "precious")
	must(t, r.unpublish(r.id))
	looptest.Run(t, "debugfs", "-w", "-R", "set_inode_field data links_count 7", blockdev.Node(r.slot.Name))
	r.wantRepair(r.id, false, maintenancepb.RepairResponse_REPAIRED)
	r.wantEntries(r.id, "", "data")
	must(t, r.unpublish(r.id))

	_, err := r.Erase(t.Context(), &maintenancepb.EraseRequest{VolumeId: r.id})
	must(t, err)
	r.wantEntries(r.id, "")
	got, err := r.ControllerGetVolume(t.Context(), &csi.ControllerGetVolumeRequest{VolumeId: r.id})
	if err != nil || got.GetVolume().GetVolumeContext()["stowage.io/identity"] != "bmV3" {
		t.Errorf("got %v (%v)", got, err)
	}
}
