package device

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"golang.org/x/sys/unix"
)

const imageName = "vol-1" + claim.ImageSuffix

func (r *rig) adopt(request deviceapi.Adoption) error {
	_, err := r.Adopt(r.t.Context(), request)
	return err
}

func (r *rig) adoptAt(slot int) error { return r.adopt(deviceapi.Adoption{Device: r.slots[slot].Path}) }

// claimWithAVolume claims the blank disk in slot 0 for the group bulk, and does to it what the plugin would.
func (r *rig) claimWithAVolume(rest string) claim.Claim {
	r.apply("bulk", rest+", provider: two")
	c := r.held()[0]
	if c.Use == drivegroup.Pool {
		must(
			r.t,
			errors.Join(c.AddVolume("vol-1"),
				os.WriteFile(filepath.Join(c.ImageDir(), imageName), make([]byte, 4*mib), 0o600)),
		)
	} else {
		must(r.t, errors.Join(c.AddVolume(c.RawVolumeID()), c.Describe(r.t.Context(), []byte("record"))))
		looptest.Patch(r.t, r.slots[0].Path, 8*mib, []byte("data"))
	}
	return c
}

// wantTheSame checks that the one claim is the old one, with its volume.
func (r *rig) wantTheSame(old claim.Claim) claim.Claim {
	r.t.Helper()
	r.refresh()
	held := r.held()
	if len(held) != 1 || len(r.Problems()) > 0 {
		r.t.Fatalf("claims %+v, problems %q", held, r.Problems())
	}
	c, want := held[0], old.RawVolumeID()
	if c.Use == drivegroup.Pool {
		want = "vol-1"
		if _, err := os.Stat(filepath.Join(c.ImageDir(), imageName)); err != nil || c.Capacity != old.Capacity ||
			!slices.Contains(*r.host.profiles.Load(), c.Group) {
			r.t.Errorf("the image: %v; the capacity went from %d to %d; profiles: %v",
				err, old.Capacity, c.Capacity, *r.host.profiles.Load())
		}
	}
	if volumes, err := c.Volumes(); err != nil || !slices.Equal(volumes, []string{want}) || c.Token != old.Token ||
		c.Use != old.Use ||
		c.State != deviceapi.Ready {
		r.t.Errorf("%+v, with %v (%v), is not %+v", c, volumes, err, old)
	}
	return c
}

// move plugs the disk in slot 0 in again, under another ID.
func (r *rig) move(from, to string) {
	looptest.UnmountUnder(r.dir)
	r.slots[0].Detach()
	must(r.t, os.Rename(r.dir+"/"+from, r.dir+"/"+to))
	r.slots[0].Attach(r.dir + "/" + to)
}

func eachUse(t *testing.T, test func(t *testing.T, r *rig, old claim.Claim)) {
	for use, rest := range map[string]string{"raw": allRaw, "pool": allPool} {
		t.Run(use, func(t *testing.T) {
			r := newRig(t, 2)
			r.plug(0, "a")
			test(t, r, r.claimWithAVolume(rest))
		})
	}
}

func TestAdoptedDiskKeepsItsGroupProviderAndVolumes(t *testing.T) {
	eachUse(t, func(t *testing.T, first *rig, old claim.Claim) {
		first.stop()
		first.move("a", "b")
		r := first.daemon("second")
		r.apply("greedy", allPool)
		if d := r.at(0); !d.Adoptable || len(r.held()) > 0 {
			t.Fatalf("before the adoption: %+v", d)
		}
		must(t, r.adoptAt(0))
		r.restart()
		if c := r.wantTheSame(old); c.Group != "bulk" || c.Provider() != "t.two" || r.at(0).Adoptable {
			t.Errorf("%+v", c)
		}
		wantError(t, r.adoptAt(0), "has it already")
		wantError(t, r.release(r.slots[0].Name, false), "volume rm --purge")

		// A new disk has the ID that the adopted one had.
		r.apply("greedy", allPool+", unmanaged: true")
		r.plug(1, "a")
		r.apply("more", allRaw)
		if held := r.held(); len(held) != 2 || held[0].RawVolumeID() == held[1].RawVolumeID() {
			t.Errorf("claims: %+v", held)
		}
	})
}

func TestEarlierHostKeepsOffAnAdoptedDisk(t *testing.T) {
	eachUse(t, func(t *testing.T, first *rig, old claim.Claim) {
		second := first.daemon("second")
		wantError(t, second.adoptAt(0), "another stowage serve")
		first.stop()
		must(t, second.adoptAt(0))
		second.wantTheSame(old)
		first.restart()
		wantReason(t, first.at(0), "another host has adopted")
		if _, err := os.Stat(old.ImageDir()); err == nil || first.held()[0].Name != "" {
			t.Error("the earlier host still serves the disk")
		}
		second.stop()
		must(t, first.adoptAt(0))
		first.wantTheSame(old)
	})
}

func TestDiskWhoseIDChangedOrWhoseClaimIsDamagedIsAdoptedInPlace(t *testing.T) {
	eachUse(t, func(t *testing.T, r *rig, old claim.Claim) {
		r.move("a", "b")
		if !r.device(old.DeviceID).Missing {
			t.Fatal("the disk is not missed")
		}
		must(t, r.adoptAt(0))
		r.wantTheSame(old)
		must(t, os.Truncate(filepath.Dir(old.MountPoint())+"/claim.json", 10))
		r.restart()
		must(t, r.adoptAt(0))
		r.wantTheSame(old)
	})
}

func TestWhatAKilledDaemonLeftDoesNotBlockAdoption(t *testing.T) {
	for name, c := range map[string]struct {
		rest  string
		leave func(t *testing.T, r *rig, old claim.Claim)
	}{
		"a mounted pool": {allPool, func(*testing.T, *rig, claim.Claim) {}},
		"a pool that only a loop device keeps": {allPool, func(t *testing.T, r *rig, old claim.Claim) {
			looptest.NewSlot(t).Attach(filepath.Join(old.ImageDir(), imageName))
			must(t, unix.Unmount(r.worker(old).mountPath(), unix.MNT_DETACH))
		}},
		"a mounted volume": {allRaw, func(t *testing.T, r *rig, old claim.Claim) {
			device, err := old.Open(t.Context(), blockdev.Exclusive)
			must(t, err)
			must(t, errors.Join(blockdev.FormatDevice(t.Context(), device, blockdev.Filesystem{Type: blockdev.Ext4, UUID: old.Token}), device.Close()))
			at := r.dir + "/csi/mounts/" + old.DeviceID + "/target"
			must(t, os.MkdirAll(at, 0o700))
			must(t, claim.WhileBusy(t.Context(), func() error { return unix.Mount(r.slots[0].Path, at, "ext4", 0, "") }))
		}},
		"a fence": {allRaw, func(t *testing.T, r *rig, old claim.Claim) {
			device, err := old.Open(t.Context(), blockdev.Exclusive)
			must(t, err)
			fence, err := blockdev.Fence(device, old.Token)
			must(t, err)
			must(t, errors.Join(fence.Persist(), fence.Close(), device.Close()))
			t.Cleanup(func() {
				must(t, DetachFences(r.dir+"/second"))
				r.slots[0].Detach()
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			first := newRig(t, 1)
			first.plug(0, "a")
			old := first.claimWithAVolume(c.rest)
			first.stop()
			c.leave(t, first, old)
			must(t, os.RemoveAll(first.state))
			r := first.daemon("second")
			if d := r.at(0); !d.Adoptable {
				t.Errorf("%+v", d)
			}
			must(t, r.adoptAt(0))
			r.wantTheSame(old)
		})
	}
}

func TestAdoptionRefusesWithTheCauseAndWritesNothing(t *testing.T) {
	first := newRig(t, 3)
	file := first.plug(0, "a")
	first.claimWithAVolume(allPool)
	first.stop()
	looptest.UnmountUnder(first.dir)
	r := first.daemon("second")
	blank, foreign := r.plug(1, "blank"), r.plug(2, "foreign")
	looptest.Run(t, "mkfs.ext4", "-q", r.slots[2].Path)
	check := unchanged(t, file, blank, foreign)
	wantError(t, r.adoptAt(1), "it is blank")
	wantError(t, r.adoptAt(2), "no Stowage label, and holds a signature of ext4")
	wantError(t, r.adopt(deviceapi.Adoption{Device: "nowhere"}), "there is no device")
	for request, want := range map[deviceapi.Adoption]string{
		{Group: "default"}: "already a profile", {Group: "../x"}: "must be 1 to 63", {Provider: "three"}: `no provider "three"`,
	} {
		request.Device = r.slots[0].Name
		wantError(t, r.adopt(request), want)
	}
	locker, err := os.OpenFile(r.slots[0].Path, os.O_RDONLY|unix.O_EXCL, 0)
	must(t, err)
	wantError(t, r.adoptAt(0), "a program has locked it")
	locker.Close()
	looptest.Run(t, "mount", "--mkdir", "-o", "ro", r.slots[0].Path, r.dir+"/by-hand")
	wantError(t, r.adoptAt(0), "in use: Mounted on "+r.dir+"/by-hand")
	looptest.UnmountUnder(r.dir)
	r.apply("bulk", allRaw+", unmanaged: true")
	wantError(t, r.adoptAt(0), "--group")
	check()

	r.slots[1].Detach()
	looptest.Run(t, "cp", file, blank)
	r.slots[1].Attach(blank)
	must(t, r.adopt(deviceapi.Adoption{Device: r.slots[0].Name, Group: "other", Provider: "one"}))
	wantError(t, r.adoptAt(1), "it is a copy of")
	if d := r.at(0); d.ClaimedBy != "other" || d.Claim.Provider != "t.one" {
		t.Errorf("%+v", d)
	}
}

func TestLabelOfTheFirstFormatIsAdoptedByTheDisksContent(t *testing.T) {
	eachUse(t, func(t *testing.T, first *rig, old claim.Claim) {
		first.stop()
		looptest.UnmountUnder(first.dir)
		device, err := old.Open(t.Context(), blockdev.Exclusive)
		must(t, err)
		if old.Use == drivegroup.Raw {
			// Like a pool, this is an ext4 with the claim's token as its UUID.
			must(t, blockdev.FormatDevice(t.Context(), device, blockdev.Filesystem{Type: blockdev.Ext4, UUID: old.Token}))
		}
		must(t, errors.Join(blockdev.WriteLabel(device, old.Token), device.Close()))
		r := first.daemon("second")
		must(t, r.adoptAt(0))
		if c := r.wantTheSame(old); c.Group != "adopted-"+string(old.Use) {
			t.Errorf("%+v", c)
		}
	})
}

func TestPoolThatIsMountedThroughTheUpgradeLearnsItsGroup(t *testing.T) {
	first := newRig(t, 1)
	first.plug(0, "a")
	old := first.claimWithAVolume(allPool)
	looptest.UnmountUnder(first.dir)
	device, err := old.Open(t.Context(), blockdev.Exclusive)
	must(t, err)
	must(t, errors.Join(blockdev.WriteLabel(device, old.Token), device.Close()))
	looptest.Run(t, "mount", first.slots[0].Path, first.worker(old).mountPath())
	first.wantTheSame(old)
	first.stop()
	first.move("a", "b")
	r := first.daemon("second")
	must(t, r.adoptAt(0))
	if c := r.wantTheSame(old); c.Group != "bulk" || c.Provider() != "t.two" {
		t.Errorf("%+v", c)
	}
}

func TestOldClaimNeverFormatsOrWipes(t *testing.T) {
	eachUse(t, func(t *testing.T, r *rig, old claim.Claim) {
		wrap(t, "mkfs.ext4", "exit 1")
		rewind := func(to deviceapi.ClaimState) {
			looptest.UnmountUnder(r.dir)
			stale := old
			stale.State = to
			must(t, errors.Join(stale.RemoveVolume("vol-1"), stale.RemoveVolume(old.DeviceID), stale.Save()))
			r.restart()
		}
		for _, state := range []deviceapi.ClaimState{deviceapi.Labelling, deviceapi.Formatting} {
			rewind(state)
			r.wantTheSame(old)
		}
		// This claim is from before the volume was made.
		rewind(deviceapi.Ready)
		r.refresh()
		must(t, r.release(r.slots[0].Name, false))
		must(t, r.adoptAt(0))
		r.wantTheSame(old)
	})
}

func TestAdoptedPoolThatDoesNotMountIsNotWipedByARelease(t *testing.T) {
	first := newRig(t, 1)
	file := first.plug(0, "a")
	first.claimWithAVolume(allPool)
	first.stop()
	looptest.UnmountUnder(first.dir)
	looptest.Patch(t, first.slots[0].Path, 0, make([]byte, 4096))
	r := first.daemon("second")
	wantError(t, r.adoptAt(0), "adopted, but cannot serve")
	defer unchanged(t, file)()
	must(t, r.release(r.slots[0].Name, false))
}

func TestPoolThatIsMountedInItsClaimMovesOut(t *testing.T) {
	r := newRig(t, 1)
	r.plug(0, "a")
	old := r.claimWithAVolume(allPool)
	looptest.UnmountUnder(r.dir)
	must(t, os.Remove(old.MountPoint()))
	looptest.Run(t, "mount", "--mkdir", r.slots[0].Path, old.MountPoint())
	inUse, err := os.Open(filepath.Join(old.ImageDir(), imageName))
	must(t, err)
	defer inUse.Close()
	r.restart()
	r.wantTheSame(old)
	must(t, os.RemoveAll(r.state))
	if _, err := os.Stat(filepath.Join(r.worker(old).mountPath(), old.Token, imageName)); err != nil {
		t.Errorf("after an rm -rf of the state: %v", err)
	}
}
