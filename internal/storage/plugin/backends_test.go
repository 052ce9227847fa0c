package plugin

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"golang.org/x/sys/unix"
)

// backendCase is a back end, with one kind of volume, as the shared suite sees it. The suite makes only CSI calls and
// uses only published paths. To add a back end, add a row whose start skips where the back end cannot run.
type backendCase struct {
	name, access string
	// bytes is the size of a small volume. The pool holds at least eight.
	bytes int64
	start func(testing.TB) *rig
	// whole means that volumes are found, not created, and neither grow nor are copied.
	whole bool
	// enforced means that a volume has a device of its own size.
	enforced bool
	// busyCopies means that a volume can be copied while it is being written.
	busyCopies bool
	// sanity means that csi-sanity runs on it.
	sanity bool
}

var backendCases = []backendCase{
	{name: "directory", access: "ext4", bytes: 16 * mib, start: newDirectoryRig, sanity: true},
	{name: "copied-ext4", access: "ext4", bytes: 16 * mib, start: newImageRig, enforced: true, busyCopies: true, sanity: true},
	{name: "copied-block", access: blockAccess, bytes: 16 * mib, start: newImageRig, enforced: true, sanity: true},
	{name: "shared-ext4", access: "ext4", bytes: 16 * mib, start: newReflinkRig, enforced: true, busyCopies: true},
	{name: "shared-xfs", access: "xfs", bytes: 300 * mib, start: newReflinkRig, enforced: true, busyCopies: true, sanity: true},
	{name: "shared-block", access: blockAccess, bytes: 16 * mib, start: newReflinkRig, enforced: true, busyCopies: true},
	{name: "disk", access: "ext4", start: func(t testing.TB) *rig { return newDiskRig(t, 16*mib).rig }, whole: true},
}

func newDirectoryRig(t testing.TB) *rig { return newRig(t, true) }

func newImageRig(t testing.TB) *rig { return newRig(t, false) }

func newReflinkRig(t testing.TB) *rig { return newPoolDiskRig(t, 4096*mib, 3072*mib) }

// newPoolDiskRig stands in for serve, and gives the plugin a drive group of one xfs pool.
func newPoolDiskRig(t testing.TB, diskBytes, capacity int64) *rig {
	r := newRig(t, false)
	testenv.NeedProgram(t, "mkfs.xfs", "xfsprogs")
	r.config.Claims, r.group = claim.Dir(r.dir+"/claims"), "fast"
	c := r.config.Claims.New()
	c.DeviceID, c.Bytes, c.Capacity, c.Group = "test", diskBytes, capacity, r.group
	c.Use, c.State = drivegroup.Pool, deviceapi.Ready
	file, err := os.OpenFile(looptest.File(t, r.dir+"/disk", diskBytes), os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	must(t, blockdev.FormatImage(t.Context(), file, blockdev.Filesystem{Type: blockdev.XFS, UUID: c.Token, Pool: true}))
	loop, err := blockdev.Attach(file, blockdev.LoopOptions{SectorSize: 512})
	must(t, err)
	defer loop.Close()
	c.Name = loop.Name()[len("/dev/"):]
	must(t, errors.Join(c.Save(), os.Mkdir(c.MountPoint(), 0o700)))
	must(t, errors.Join(unix.Mount(loop.Name(), c.MountPoint(), "xfs", 0, ""), os.Mkdir(c.ImageDir(), 0o700)))
	r.shelf = shelf{c.ImageDir(), c.RecordDir()}
	r.restart()
	return r
}

// trial is one test of the suite on one case.
type trial struct {
	*rig
	backendCase
}

// eachBackend runs a test on the cases that it applies to.
func eachBackend(t *testing.T, applies func(backendCase) bool, test func(*testing.T, trial)) {
	t.Parallel()
	for _, s := range allBackendCases() {
		if applies(s) {
			t.Run(s.name, func(t *testing.T) { test(t, trial{s.start(t), s}) })
		}
	}
}

func everyBackend(backendCase) bool { return true }

func copies(s backendCase) bool { return !s.whole }

// copiesSmall leaves out the cases whose volumes are slow to make, for tests that make many.
func copiesSmall(s backendCase) bool { return copies(s) && s.bytes <= 16*mib }

// filled returns a published volume that holds its own name.
func (r trial) filled(name string) (id string) {
	r.t.Helper()
	if r.whole {
		id = r.listed()[0]
	} else {
		id = r.newVolume(name, r.access, r.bytes)
	}
	must(r.t, r.publish(id, r.access))
	r.write(id, name)
	return id
}

func (r trial) data(id string) string { return dataPath(r.target(id), r.access) }

func (r trial) write(id, text string) { writeSynced(r.t, r.data(id), text) }

// wantHolds publishes a volume, and checks its data.
func (r trial) wantHolds(id, text string) {
	r.t.Helper()
	must(r.t, r.publish(id, r.access))
	wantText(r.t, r.data(id), text)
}

func (r trial) cloneRequest(name, source string, bytes int64) *csi.CreateVolumeRequest {
	request := createRequest(name, r.access, bytes)
	request.Parameters, request.VolumeContentSource = r.parameters(), contentSource(source)
	return request
}

func (r trial) tryClone(name, source string, bytes int64) (string, error) {
	response, err := r.CreateVolume(context.Background(), r.cloneRequest(name, source, bytes))
	return response.GetVolume().GetVolumeId(), err
}

func (r trial) newClone(name, source string, bytes int64) string {
	r.t.Helper()
	id, err := r.tryClone(name, source, bytes)
	must(r.t, err)
	return id
}

func (r *rig) trySnapshot(name, source string) (string, error) {
	response, err := r.CreateSnapshot(context.Background(), &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: source})
	return response.GetSnapshot().GetSnapshotId(), err
}

func (r *rig) newSnapshot(name, source string) string {
	r.t.Helper()
	id, err := r.trySnapshot(name, source)
	must(r.t, err)
	return id
}

// tryGroup names each snapshot after the group and its volume.
func (r *rig) tryGroup(name string, sources ...string) (*csi.VolumeGroupSnapshot, error) {
	request := &csi.CreateVolumeGroupSnapshotRequest{Name: name, SourceVolumeIds: sources, Parameters: map[string]string{}}
	for _, source := range sources {
		request.Parameters[memberNameParameter+source] = name + "." + source
	}
	response, err := r.CreateVolumeGroupSnapshot(context.Background(), request)
	return response.GetGroupSnapshot(), err
}

func (r *rig) removeSnapshot(id string) error {
	_, err := r.DeleteSnapshot(context.Background(), &csi.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

func (r *rig) listedSnapshots() (snapshots []*csi.Snapshot) {
	r.t.Helper()
	response, err := r.ListSnapshots(context.Background(), &csi.ListSnapshotsRequest{})
	must(r.t, err)
	for _, entry := range response.GetEntries() {
		snapshots = append(snapshots, entry.GetSnapshot())
	}
	return snapshots
}

func (r *rig) expandStorage(id string, bytes int64) error {
	_, err := r.ControllerExpandVolume(context.Background(),
		&csi.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: bytes}})
	return err
}

func (r *rig) expandOnNode(id string) error {
	_, err := r.NodeExpandVolume(context.Background(), &csi.NodeExpandVolumeRequest{VolumeId: id, VolumePath: r.target(id)})
	return err
}

// growsMounted reports whether this process may grow a published volume of an access.
func growsMounted(access string) bool {
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return access != "ext4" || err == nil && capabilities[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

// visibleBytes is the size of a published volume as its tenant sees it.
func (r trial) visibleBytes(id string) int64 {
	r.t.Helper()
	if r.access == blockAccess {
		device, err := os.Open(r.target(id))
		must(r.t, err)
		defer device.Close()
		bytes, err := blockdev.Size(device)
		must(r.t, err)
		return bytes
	}
	response, err := r.NodeGetVolumeStats(context.Background(),
		&csi.NodeGetVolumeStatsRequest{VolumeId: id, VolumePath: r.target(id)})
	must(r.t, err)
	return response.GetUsage()[0].GetTotal()
}

// wantAllFreed deletes every volume and snapshot, and checks that nothing of them is left.
func (r trial) wantAllFreed(capacity int64) {
	r.t.Helper()
	for _, id := range r.listed() {
		r.tearDown(id)
	}
	for _, s := range r.listedSnapshots() {
		must(r.t, r.removeSnapshot(s.GetSnapshotId()))
	}
	if left := r.traces(); len(left) > 0 || r.capacity() != capacity {
		r.t.Fatalf("left behind: %v, with a capacity of %d out of %d", left, r.capacity(), capacity)
	}
}

// traces names what is on the pool's storage.
func (r *rig) traces() (names []string) {
	r.t.Helper()
	if r.vg != "" {
		return r.logicalTraces()
	}
	for _, dir := range []string{r.shelf.data, r.shelf.records} {
		entries, err := os.ReadDir(dir)
		must(r.t, err)
		for _, entry := range entries {
			if entry.Name() != "records" {
				names = append(names, entry.Name())
			}
		}
	}
	return names
}
