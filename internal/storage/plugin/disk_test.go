package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"google.golang.org/grpc/codes"
)

// diskRig is a plugin with one raw device.
type diskRig struct {
	*rig
	id, file string
	slot     *looptest.Slot
	claim    claim.Claim
}

func newDiskRig(t testing.TB, bytes int64) *diskRig {
	r := &diskRig{rig: newRig(t, false)}
	r.config.Claims = claim.Dir(r.dir + "/claims")
	r.restart()
	r.file = looptest.File(t, r.dir+"/disk", bytes)
	r.slot = looptest.NewSlot(t).Attach(r.file)
	t.Cleanup(func() {
		looptest.UnmountUnder(r.dir)
		if fence, _ := blockdev.FindFence(r.claim.Token); fence != nil {
			must(t, fence.Detach())
		}
	})
	r.id = blockdev.Identity("/sys/block/" + r.slot.Name)
	r.claimAnew()
	return r
}

// claimAnew stands in for serve.
func (r *diskRig) claimAnew() {
	info, err := os.Stat(r.file)
	must(r.t, err)
	r.claim = r.config.Claims.New()
	r.claim.DeviceID, r.claim.Name, r.claim.Bytes, r.claim.Use, r.claim.State = r.id, r.slot.Name, info.Size(), drivegroup.Raw, deviceapi.Ready
	device, err := r.claim.Open(r.t.Context(), blockdev.Exclusive)
	must(r.t, err)
	must(r.t, errors.Join(blockdev.WriteLabel(device, r.claim.Token), device.Close(), r.claim.Save()))
}

func (r *diskRig) belowLabel() string {
	data, err := os.ReadFile(r.file)
	must(r.t, err)
	return string(data[:blockdev.LabelOffset(r.claim.Bytes)])
}

func (r *diskRig) wantWiped() {
	r.t.Helper()
	device, err := os.Open(r.file)
	must(r.t, err)
	defer device.Close()
	label, err := claim.ReadLabel(device)
	must(r.t, err)
	held, err := r.claim.Volumes()
	must(r.t, err)
	notZeros := exec.Command("cmp", "--bytes", fmt.Sprint(blockdev.LabelOffset(r.claim.Bytes)), r.file, "/dev/zero").Run()
	if notZeros != nil || len(held) > 0 || label.Token != r.claim.Token || len(label.Volume) > 0 {
		r.t.Fatalf("the device is not all zeros, or still holds %v (%v)", held, notZeros)
	}
	if !slices.Equal(r.listed(), []string{r.id}) {
		r.t.Fatalf("listed: %v", r.listed())
	}
}

func TestDiskSurvivesAKillAtEveryCommit(t *testing.T) {
	t.Parallel()
	for _, access := range []string{"ext4", blockAccess} {
		t.Run(access, func(t *testing.T) {
			r := newDiskRig(t, 16*mib)
			data := dataPath(r.target(r.id), access)
			steps := []func() error{
				func() error { return r.publish(r.id, access) },
				func() error { writeSynced(t, data, "kept"); return r.unpublish(r.id) },
				func() error { return r.publish(r.id, access) },
				func() error { wantText(t, data, "kept"); return r.unpublish(r.id) },
				func() error { return r.remove(r.id) },
			}
			for n, wasCut := 0, true; wasCut; n++ {
				r.cutAt(n, nil)
				wasCut = false
				for _, step := range steps {
					err := step()
					if errors.Is(err, errCut) {
						r.restart()
						wasCut, err = true, step()
					}
					must(t, err)
				}
				r.wantWiped()
			}
		})
	}
}

func TestDiskTakesXFS(t *testing.T) {
	testenv.NeedProgram(t, "mkfs.xfs", "xfsprogs")
	r := newDiskRig(t, 320*mib)
	must(t, r.publish(r.id, "xfs"))
	must(t, r.unpublish(r.id))
	wantCode(t, r.publish(r.id, "ext4"), codes.FailedPrecondition)
	if got := looptest.Run(t, "blkid", "-p", "-o", "value", "-s", "TYPE", r.slot.Path); got != "xfs" {
		t.Errorf("the device itself holds %q", got)
	}
}

func TestWipeOfADiskIsWholeAndResumes(t *testing.T) {
	const size = zeroStep + 8*mib
	r := newDiskRig(t, size)
	looptest.Patch(t, r.slot.Path, 100*mib, []byte("from before the claim"))
	must(t, r.publish(r.id, blockAccess))
	target, err := os.Open(r.target(r.id))
	must(t, err)
	old := []byte{1}
	_, err = target.ReadAt(old, 100*mib)
	if must(t, errors.Join(err, target.Close())); old[0] != 0 {
		t.Error("a block tenant can read what was on the device before")
	}
	for _, offset := range []int64{0, 100 * mib, size - 2*mib, blockdev.LabelOffset(size) - 6} {
		looptest.Patch(t, r.target(r.id), offset, []byte("secret"))
	}
	wantCode(t, r.remove(r.id), codes.FailedPrecondition)
	must(t, r.unpublish(r.id))
	stopped, stop := context.WithCancel(t.Context())
	stop()
	_, err = r.DeleteVolume(stopped, &csi.DeleteVolumeRequest{VolumeId: r.id})
	wantCode(t, err, codes.Aborted)
	r.restart()
	wantCode(t, r.publish(r.id, blockAccess), codes.NotFound)
	if v, _ := r.lookup(r.id); len(r.listed()) > 0 || v.Zeroed != zeroStep || r.claim.BeginRelease(false) == nil {
		t.Fatalf("half wiped, the disk is listed, can be released, or has lost its place: %+v", v)
	}
	must(t, r.remove(r.id))
	r.wantWiped()
}

func TestNoOtherDeviceIsFormattedOrWiped(t *testing.T) {
	for name, swap := range map[string]func(t *testing.T, r *diskRig) (victim string){
		"another disk takes the name": func(t *testing.T, r *diskRig) string { return looptest.File(t, r.dir+"/other", 16*mib) },
		"a blank disk takes the ID": func(t *testing.T, r *diskRig) string {
			must(t, os.Remove(r.file))
			return looptest.File(t, r.file, 16*mib)
		},
	} {
		for _, used := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				r := newDiskRig(t, 16*mib)
				if used {
					must(t, errors.Join(r.publish(r.id, ""), r.unpublish(r.id)))
				}
				r.slot.Detach()
				victim := swap(t, r)
				looptest.Patch(t, victim, 8*mib, []byte("theirs"))
				r.slot.Attach(victim)
				before := looptest.Sum(t, victim)
				if r.publish(r.id, "") == nil {
					t.Error("the stranger was published")
				}
				if err := r.remove(r.id); used && err == nil {
					t.Error("the delete finished, yet the data is on a disk that is away")
				}
				if looptest.Sum(t, victim) != before {
					t.Error("the stranger was written to")
				}
			})
		}
	}
}

func TestDiskWithLostRecordIsNotFormatted(t *testing.T) {
	for _, access := range []string{"ext4", blockAccess} {
		r := newDiskRig(t, 16*mib)
		must(t, r.publish(r.id, access))
		data := dataPath(r.target(r.id), access)
		writeSynced(t, data, "")
		looptest.Patch(t, data, 4*mib, []byte("kept"))
		must(t, r.unpublish(r.id))
		r.config.Pool += "-new"
		r.restart()
		must(t, r.publish(r.id, access))
		if got, err := os.ReadFile(data); err != nil || string(got[4*mib:][:4]) != "kept" {
			t.Errorf("%s: the data is gone (%v)", access, err)
		}
		r.tearDown(r.id)
		r.wantWiped()
	}
}

func TestDiskThatWasWrittenToAfterItsClaimIsLeftAlone(t *testing.T) {
	r := newDiskRig(t, 16*mib)
	looptest.Patch(t, r.slot.Path, 0, []byte("someone's"))
	before := r.belowLabel()
	wantCode(t, r.publish(r.id, ""), codes.FailedPrecondition)
	if must(t, r.remove(r.id)); r.belowLabel() != before {
		t.Error("the device was written to")
	}
}

func TestAbandonedDiskIsDeletedWithoutAWrite(t *testing.T) {
	r := newDiskRig(t, 16*mib)
	must(t, errors.Join(r.publish(r.id, ""), r.unpublish(r.id)))
	before := looptest.Sum(t, r.file)
	must(t, errors.Join(r.claim.BeginRelease(true), r.claim.Remove()))
	if wantCode(t, r.publish(r.id, ""), codes.DataLoss); r.problem(r.id, "") == "" {
		t.Error("a volume whose claim is gone is called healthy")
	}
	if must(t, r.remove(r.id)); looptest.Sum(t, r.file) != before || len(r.listed()) > 0 {
		t.Error("the device was written to, or is still listed")
	}
}

func TestGroupPoolsAndTheirAbsence(t *testing.T) {
	r := newRig(t, false)
	r.config.Claims = claim.Dir(r.dir + "/claims")
	r.restart()
	var pools []claim.Claim
	for _, capacity := range []int64{10 * mib, 6 * mib} {
		c := r.config.Claims.New()
		c.DeviceID, c.Name, c.Bytes, c.Capacity, c.Group, c.Use, c.State = c.Token, "sdx", 16*mib, capacity, "bulk", drivegroup.Pool, deviceapi.Ready
		must(t, errors.Join(c.Save(), os.MkdirAll(c.ImageDir(), 0o700)))
		pools = append(pools, c)
	}
	group := map[string]string{claim.GroupParameter: "bulk"}
	wantRoom := func(total, largest int64) {
		t.Helper()
		got, err := r.GetCapacity(t.Context(), &csi.GetCapacityRequest{Parameters: group})
		if err != nil || got.GetAvailableCapacity() != total*mib || got.GetMaximumVolumeSize().GetValue() != largest*mib ||
			r.capacity() != r.config.Capacity {
			t.Fatalf("got %v (%v), want %d MiB and at most %d in one", got, err, total, largest)
		}
	}
	wantRoom(16, 10)
	request := createRequest("v", "", 8*mib)
	request.Parameters = group
	created, err := r.CreateVolume(t.Context(), request)
	must(t, err)
	id := created.GetVolume().GetVolumeId()
	wantRoom(8, 6)

	must(t, os.Rename(pools[0].ImageDir(), r.dir+"/unplugged"))
	wantRoom(6, 6)
	wantCode(t, r.remove(id), codes.Unavailable)
	wantCode(t, r.publish(id, ""), codes.Unavailable)
	if again, err := r.CreateVolume(t.Context(), request); err != nil || again.GetVolume().GetVolumeId() != id ||
		r.problem(id, "") == "" {
		t.Errorf("with its pool away, the volume was made again or is called healthy: %v", err)
	}
	must(t, os.Rename(r.dir+"/unplugged", pools[0].ImageDir()))
	must(t, r.remove(id))
	wantRoom(16, 10)
	must(t, pools[0].BeginRelease(false))
	wantRoom(6, 6)
}
