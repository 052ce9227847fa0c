package plugin

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestBackendKeepsData(t *testing.T) {
	eachBackend(t, everyBackend, func(t *testing.T, r trial) {
		id := r.filled("kept")
		if _, err := r.DeleteVolume(shortly(t), &csi.DeleteVolumeRequest{VolumeId: id}); err == nil {
			t.Fatal("a published volume was deleted")
		}
		must(t, r.unpublish(id))
		r.restart()
		r.wantHolds(id, "kept")
		r.tearDown(id)
	})
}

func TestBackendRefusesWhatItCannotDo(t *testing.T) {
	eachBackend(t, func(s backendCase) bool { return s.whole }, func(t *testing.T, r trial) {
		id := r.filled("kept")
		_, err := r.trySnapshot("s", id)
		wantCode(t, err, codes.FailedPrecondition)
		_, err = r.tryClone("c", id, 0)
		wantCode(t, err, codes.FailedPrecondition)
		wantCode(t, r.expandStorage(id, 1024*mib), codes.FailedPrecondition)
		if left := r.traces(); len(left) > 0 {
			t.Fatalf("left behind: %v", left)
		}
		r.wantHolds(id, "kept")
	})
}

func TestBackendSnapshotOutlivesItsVolumeAndTheStore(t *testing.T) {
	eachBackend(t, copies, func(t *testing.T, r trial) {
		capacity := r.capacity()
		id := r.filled("before")
		name := strings.Repeat("n", 113) + ".stowage-volume"
		snapshot := r.newSnapshot(name, id)
		if !strings.HasSuffix(snapshot, name) || r.newSnapshot(name, id) != snapshot || r.capacity() != capacity-2*r.bytes {
			t.Fatalf("the snapshot is %s, and leaves %d of %d", snapshot, r.capacity(), capacity)
		}
		wantCode(t, r.publish(snapshot, r.access), codes.NotFound)
		must(t, r.remove(snapshot))
		r.write(id, "after!")
		want := r.listedSnapshots()[0]
		r.tearDown(id)
		r.Close()
		must(t, os.Remove(r.Plugin.dir.Store()))
		r.restart()
		got := r.listedSnapshots()
		if len(got) != 1 || !proto.Equal(got[0], want) || want.GetSourceVolumeId() != id || len(r.listed()) > 0 {
			t.Fatalf("got %v beside the volumes %v, want %v", got, r.listed(), want)
		}
		restored := r.newClone("restored", snapshot, r.bytes)
		must(t, r.removeSnapshot(snapshot))
		r.wantHolds(restored, "before")
		r.wantAllFreed(capacity)
	})
}

func TestBackendCloneIsAVolumeOfItsOwn(t *testing.T) {
	eachBackend(t, copies, func(t *testing.T, r trial) {
		capacity := r.capacity()
		id := r.filled("source")
		_, err := r.ControllerModifyVolume(t.Context(), &csi.ControllerModifyVolumeRequest{
			VolumeId:          id,
			MutableParameters: map[string]string{csiclient.IdentityKey: base64.StdEncoding.EncodeToString([]byte("mine"))},
		})
		must(t, err)
		_, err = r.tryClone("clone", id, r.bytes-mib)
		wantCode(t, err, codes.OutOfRange)
		clone := r.newClone("clone", id, 2*r.bytes)
		if v, _ := r.lookup(clone); v.SharesUUID {
			t.Error("the clone was left with its source's UUID")
		}
		r.wantHolds(clone, "source")
		r.write(clone, "cloned")
		r.wantHolds(id, "source")
		if got := r.visibleBytes(clone); got < r.bytes*3/2 {
			t.Errorf("the tenant of a clone of %d bytes sees %d", 2*r.bytes, got)
		}
		got, err := r.ControllerGetVolume(t.Context(), &csi.ControllerGetVolumeRequest{VolumeId: clone})
		want := &csi.Volume{VolumeId: clone, CapacityBytes: 2 * r.bytes, ContentSource: contentSource(id)}
		if err != nil || !proto.Equal(got.GetVolume(), want) {
			t.Errorf("got %v (%v), want %v", got, err, want)
		}
		if r.enforced && r.access != blockAccess {
			uuidOf := func(id string) string {
				device := looptest.Run(t, "findmnt", "--noheadings", "--output=SOURCE", r.target(id))
				return looptest.Run(t, "blkid", "--probe", "--match-tag=UUID", "--output=value", device)
			}
			if uuidOf(id) == uuidOf(clone) {
				t.Errorf("both filesystems have the UUID %s", uuidOf(id))
			}
		}
		_, err = r.tryCreate("clone", r.access, 2*r.bytes)
		wantCode(t, err, codes.AlreadyExists)
		r.wantAllFreed(capacity)
	})
}

func TestBackendCopiesAndGrowsAnUnusedVolume(t *testing.T) {
	eachBackend(t, copiesSmall, func(t *testing.T, r trial) {
		id := r.newVolume("unused", r.access, r.bytes)
		clone := r.newClone("clone", r.newSnapshot("s", id), 2*r.bytes)
		must(t, r.expandStorage(id, 2*r.bytes))
		for _, id := range []string{id, clone} {
			must(t, errors.Join(r.publish(id, r.access), r.expandOnNode(id)))
			if got := r.visibleBytes(id); got < r.bytes*3/2 {
				t.Errorf("the tenant of %d bytes sees %d", 2*r.bytes, got)
			}
		}
	})
}

// counter writes rising numbers durably to some volumes in turn, so at any instant no later one is ahead.
type counter struct {
	reached atomic.Uint64
	stop    func()
}

func (r trial) startCounter(t *testing.T, ids ...string) *counter {
	var files []*os.File
	for _, id := range ids {
		f, err := os.OpenFile(r.data(id), os.O_WRONLY|os.O_SYNC, 0)
		must(t, err)
		files = append(files, f)
	}
	c := &counter{}
	var stopping atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for n := uint64(1); !stopping.Load(); n++ {
			for _, f := range files {
				if _, err := f.WriteAt(binary.BigEndian.AppendUint64(nil, n), 0); err != nil {
					t.Errorf("a write failed: %v", err)
					return
				}
			}
			c.reached.Store(n)
		}
	})
	c.stop = sync.OnceFunc(func() {
		stopping.Store(true)
		running.Wait()
		for _, f := range files {
			f.Close()
		}
	})
	t.Cleanup(c.stop)
	c.waitForMore(t)
	return c
}

func (c *counter) waitForMore(t *testing.T) {
	t.Helper()
	from := c.reached.Load()
	testenv.Eventually(t, "the writer to go on", func() bool { return c.reached.Load() > from })
}

// countIn restores a snapshot, and reads the counter in it.
func (r trial) countIn(snapshot string) uint64 {
	r.t.Helper()
	id := r.newClone("of-"+snapshot, snapshot, 0)
	defer r.tearDown(id)
	must(r.t, r.publish(id, r.access))
	f, err := os.Open(r.data(id))
	must(r.t, err)
	defer f.Close()
	var count uint64
	must(r.t, binary.Read(f, binary.BigEndian, &count))
	return count
}

func TestBackendSnapshotOfABusyVolume(t *testing.T) {
	eachBackend(t, copies, func(t *testing.T, r trial) {
		capacity := r.capacity()
		id := r.filled("v")
		writer := r.startCounter(t, id)
		if !r.busyCopies {
			// Between the flush and the check, the record is written.
			r.persist = func(write func() error) error { writer.waitForMore(t); writer.waitForMore(t); return write() }
			_, err := r.trySnapshot("s", id)
			wantCode(t, err, codes.FailedPrecondition)
			writer.stop()
			r.restart()
		}
		least := writer.reached.Load()
		snapshot := r.newSnapshot("s", id)
		most := writer.reached.Load() + 1
		if r.busyCopies {
			writer.waitForMore(t)
		}
		writer.stop()
		if got := r.countIn(snapshot); got < least || got > most {
			t.Errorf("the snapshot has write %d, and was taken between %d and %d", got, least, most)
		}
		r.wantAllFreed(capacity)
	})
}

func TestBackendGroupIsOneInstant(t *testing.T) {
	freezes := func(s backendCase) bool { return s.busyCopies && s.access != blockAccess }
	eachBackend(t, freezes, func(t *testing.T, r trial) {
		capacity := r.capacity()
		first, second := r.filled("first"), r.filled("second")
		writer := r.startCounter(t, first, second)
		group, err := r.tryGroup("g", first, second)
		must(t, err)
		writer.waitForMore(t)
		writer.stop()
		a, b := group.GetSnapshots()[0].GetSnapshotId(), group.GetSnapshots()[1].GetSnapshotId()
		if ahead := r.countIn(a) - r.countIn(b); ahead > 1 || !strings.HasSuffix(b, "g."+second) {
			t.Errorf("%s is %d writes ahead of %s", a, int64(ahead), b)
		}
		if again, err := r.tryGroup("g", first, second); err != nil || !proto.Equal(again, group) {
			t.Errorf("a repeat gave %v (%v), want %v", again, err, group)
		}
		_, err = r.tryGroup("g", first)
		wantCode(t, err, codes.AlreadyExists)

		must(t, r.removeSnapshot(a))
		get := &csi.GetVolumeGroupSnapshotRequest{GroupSnapshotId: group.GetGroupSnapshotId()}
		if left, err := r.GetVolumeGroupSnapshot(t.Context(), get); err != nil ||
			len(left.GetGroupSnapshot().GetSnapshots()) != 1 {
			t.Errorf("after one was deleted: %v (%v)", left, err)
		}
		_, err = r.DeleteVolumeGroupSnapshot(t.Context(),
			&csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: group.GetGroupSnapshotId(), SnapshotIds: []string{a, b}})
		must(t, err)
		_, err = r.GetVolumeGroupSnapshot(t.Context(), get)
		wantCode(t, err, codes.NotFound)
		r.wantAllFreed(capacity)
	})
}

func TestBackendGrowsInUse(t *testing.T) {
	eachBackend(t, copies, func(t *testing.T, r trial) {
		capacity := r.capacity()
		id := r.filled("v")
		writer := r.startCounter(t, id)
		for range 2 {
			must(t, r.expandStorage(id, 3*r.bytes))
		}
		must(t, r.expandStorage(id, r.bytes))
		err := r.expandOnNode(id)
		writer.waitForMore(t)
		writer.stop()
		r.write(id, "kept")
		if r.enforced && !growsMounted(r.access) {
			wantCode(t, err, codes.FailedPrecondition)
			must(t, r.unpublish(id))
			err = r.publish(id, r.access)
		}
		must(t, errors.Join(err, r.expandOnNode(id)))
		if got := r.visibleBytes(id); got < r.bytes*5/2 || r.capacity() != capacity-3*r.bytes || r.problem(id, "") != "" {
			t.Errorf("the tenant of %d bytes sees %d, and the pool has %d of %d", 3*r.bytes, got, r.capacity(), capacity)
		}
		r.wantHolds(id, "kept")
		if _, err := os.Stat(r.target(id) + "/lost+found"); err == nil {
			t.Error("the growth made a lost+found")
		}
		r.wantAllFreed(capacity)
	})
}

func TestBackendDoesNotOvercommit(t *testing.T) {
	eachBackend(t, copiesSmall, func(t *testing.T, r trial) {
		first, second := r.filled("first"), r.filled("second")
		r.newVolume("filler", r.access, r.capacity()-r.bytes-mib)
		before := r.traces()
		wantMissing := func(err error, bytes int64) {
			t.Helper()
			wantCode(t, err, codes.ResourceExhausted)
			if !strings.Contains(err.Error(), size.Format(bytes)+" is missing") || !slices.Equal(r.traces(), before) {
				t.Errorf("%v, with %d missing; the pool has %v", err, bytes, r.traces())
			}
		}
		_, err := r.tryGroup("g", first, second)
		wantMissing(err, r.bytes-mib)
		_, err = r.tryClone("c", first, r.bytes+3*mib)
		wantMissing(err, 2*mib)
		wantMissing(r.expandStorage(first, 2*r.bytes+4*mib), 3*mib)
		r.newSnapshot("fits", first)
		before = r.traces()
		_, err = r.trySnapshot("s", first)
		wantMissing(err, r.bytes-mib)
	})
}

// Each call is cut off at each durable write. Then it is either repeated, or left to the sweep.
func TestBackendSurvivesAKillAtEveryWrite(t *testing.T) {
	eachBackend(t, func(s backendCase) bool { return copiesSmall(s) && s.access != blockAccess }, func(t *testing.T, r trial) {
		capacity := r.capacity()
		first, second := r.filled("first"), r.filled("second")
		grown := r.bytes
		// Each call makes some snapshots, or else a clone or a larger volume.
		for _, call := range []struct {
			snapshots int
			make      func() error
		}{
			{2, func() error { _, err := r.tryGroup("g", first, second); return err }},
			{0, func() error { _, err := r.tryClone("c", first, 0); return err }},
			{0, func() error { return r.expandStorage(second, grown) }},
		} {
			for point, wasCut := 0, true; wasCut; point++ {
				grown += mib
				r.cutAt(point, nil)
				err := call.make()
				if wasCut = errors.Is(err, errCut); !wasCut {
					must(t, err)
				}
				r.restart()
				if point%3 == 0 {
					must(t, call.make())
				} else {
					r.listed()
					r.sweep(t.Context())
				}
				r.wantWholeOrAbsent(fmt.Sprint("cut ", point), call.snapshots, capacity)
			}
		}
		r.wantHolds(second, "second")
		r.wantAllFreed(capacity)
	})
}

// wantWholeOrAbsent checks the books, then deletes the copies of the kill test.
func (r trial) wantWholeOrAbsent(when string, groupSize int, capacity int64) {
	r.t.Helper()
	volumes, err := r.ListVolumes(r.t.Context(), &csi.ListVolumesRequest{})
	must(r.t, err)
	snapshots := r.listedSnapshots()
	charged := int64(len(snapshots)) * r.bytes
	for _, entry := range volumes.GetEntries() {
		charged += entry.GetVolume().GetCapacityBytes()
	}
	if len(snapshots) != 0 && len(snapshots) != groupSize || r.capacity() != capacity-charged ||
		len(r.traces()) != 2*(len(snapshots)+len(volumes.GetEntries())) {
		r.t.Fatalf("%s: %v and %v are listed, but the pool has %v and %d free", when, volumes, snapshots, r.traces(),
			r.capacity())
	}
	if clone := r.idOf("c"); slices.Contains(r.listed(), clone) {
		r.wantHolds(clone, "first")
		r.tearDown(clone)
	}
	for _, s := range snapshots {
		must(r.t, r.removeSnapshot(s.GetSnapshotId()))
	}
}

func TestSharedBlocksCanAllBeOverwrittenInAFullPool(t *testing.T) {
	t.Parallel()
	const volumeBytes = 32 * mib
	r := trial{newPoolDiskRig(t, 300*mib, 2*volumeBytes), backendCase{access: blockAccess, bytes: volumeBytes}}
	id := r.filled("v")
	looptest.Patch(t, r.data(id), 0, bytes.Repeat([]byte("a"), volumeBytes))
	before, err := availableBytes(r.shelf.data)
	must(t, err)
	snapshot := r.newSnapshot("s", id)
	// One small write takes one block, not its neighbours too.
	for at := int64(0); at < volumeBytes; at += mib {
		looptest.Patch(t, r.data(id), at, bytes.Repeat([]byte("b"), 4096))
	}
	if after, err := availableBytes(r.shelf.data); err != nil || before-after > mib {
		t.Fatalf("a snapshot and 128 KiB of writes took %d bytes (%v)", before-after, err)
	}
	// Leave the filesystem only the room that the pool owes, and the margin that a claimed disk keeps.
	looptest.Run(t, "fallocate", "--length", fmt.Sprint(before-volumeBytes-8*mib), r.shelf.data+"/../ballast")
	looptest.Patch(t, r.data(id), 0, bytes.Repeat([]byte("c"), volumeBytes))
	r.tearDown(id)
	r.wantHolds(r.newClone("restored", snapshot, 0), "aaaa")
}
