package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"golang.org/x/sys/unix"
)

const (
	allRaw  = "devices: {all: true}"
	allPool = "devices: {all: true}, use: pool"
)

func TestNothingIsClaimedUnasked(t *testing.T) {
	r := newRig(t, 1)
	defer unchanged(t, r.plug(0, "a"))()
	r.refresh()
	for i, rest := range []string{
		"devices: {size: '1G:'}", allRaw + ", unmanaged: true", allRaw + ", placement: {hosts: [node2]}",
		allRaw + ", placement: {label: storage}", allRaw + ", placement: {host_pattern: 'db*'}", allRaw + ", provider: three",
	} {
		if r.apply(fmt.Sprint("g", i), rest); !r.at(0).Available {
			t.Fatalf("claimed under %s", rest)
		}
	}
	r.host.agentDown.Store(true)
	if r.apply("g5", allRaw+", placement: {hosts: [node1]}"); !r.at(0).Available || len(r.Problems()) == 0 {
		t.Error("with the placement unknown, the device was claimed or nothing was said")
	}
}

func TestGroupsLabelsAndLimitsAreDurable(t *testing.T) {
	r := newRig(t, 4)
	r.plug(0, "a")
	r.apply("two", "devices: {all: true, limit: 2}, placement: {label: storage}, provider: two")
	_, err := r.ChangeLabels(deviceapi.LabelChange{Add: []string{"storage", "gone"}, Remove: []string{"gone"}})
	must(t, err)
	_, err = r.ChangeLabels(deviceapi.LabelChange{Add: []string{"two words"}})
	wantError(t, err, "must be")
	r.restart()
	r.plug(1, "b")
	r.plug(2, "c")
	if d := r.at(1); d.ClaimedBy != "two" || d.Claim.Provider != "t.two" || !r.at(2).Available {
		t.Fatalf("claims: %+v", r.held())
	}
	if got := r.apply("rest", allPool+", placement: {label: 'rack:a'}"); got.Action != deviceapi.Created ||
		r.at(2).ClaimedBy != "rest" {
		t.Fatalf("%+v", got)
	}
	_, err = r.tryApply(groupText("rest", allRaw))
	wantError(t, err, "release them first")
	_, err = r.tryApply("[" + groupText("fine", allRaw) + "," + groupText("default", allPool) + "]")
	wantError(t, err, "already a profile")
	_, err = r.RemoveGroup("rest")
	must(t, err)
	r.restart()
	r.plug(3, "d")
	if !r.at(3).Available || r.at(2).ClaimedBy != "rest" || !slices.Equal(*r.host.profiles.Load(), []string{"rest"}) {
		t.Errorf("a removed group must keep its claim and profile, and make no new claim: %+v", r.held())
	}
	if groups, err := r.Groups(); err != nil || len(groups) != 1 || groups[0].Serving != 2 {
		t.Errorf("groups: %+v (%v)", groups, err)
	}
}

func TestFailedProbeIsNeverBlank(t *testing.T) {
	for name, spoil := range map[string]func(t *testing.T, file string){
		"blkid fails":       func(t *testing.T, _ string) { wrap(t, "blkid", "exit 4") },
		"blkid cannot run":  func(t *testing.T, _ string) { wrap(t, "blkid", "exit 127") },
		"blkid cannot read": func(t *testing.T, _ string) { wrap(t, "blkid", "echo error >&2; exit 2") },
		"the file is cut":   func(t *testing.T, file string) { must(t, os.Truncate(file, mib)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			file := r.plug(0, "a")
			spoil(t, file)
			defer unchanged(t, file)()
			r.apply("bulk", allPool)
			wantReason(t, r.at(0), "Cannot be read")
		})
	}
}

func TestDeviceThatChangesAfterTheScanIsNotTaken(t *testing.T) {
	for name, change := range map[string]func(r *rig) (victim string){
		"it gets data": func(r *rig) string {
			looptest.Patch(t, r.slots[0].Path, 512, []byte("theirs"))
			return r.dir + "/a"
		},
		"another takes its name": func(r *rig) string {
			r.slots[0].Detach()
			return r.plug(0, "b")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.plug(0, "a")
			var check func()
			r.scanner.probe = func(ctx context.Context, d found, how depth) result {
				defer func() { check = unchanged(t, change(r)) }()
				return probeDevice(ctx, d, how)
			}
			if applied := r.apply("bulk", allPool); len(applied.Failures) != 1 {
				t.Errorf("%+v", applied)
			}
			check()
		})
	}
}

func TestDeviceIsHeldFromProbeToFormat(t *testing.T) {
	r := newRig(t, 1)
	r.plug(0, "a")
	// mkswap takes an exclusive hold, as a mount does, so it fails while the claim has the device.
	intrude := fmt.Sprintf(`mkswap %s >/dev/null 2>&1; echo $? >>%s/tries; exec $REAL "$@"`, r.slots[0].Path, r.dir)
	r.scanner.probe = blankProbe
	wrap(t, "blkid", intrude)
	wrap(t, "mkfs.ext4", intrude)
	applied := r.apply("bulk", allPool)
	if tries, _ := os.ReadFile(r.dir + "/tries"); len(applied.Failures) > 0 || string(tries) != "1\n1\n" {
		t.Errorf("the intruder's statuses were %q; %+v", tries, applied)
	}
}

func TestRacingGroupsAndDaemonsHaveOneWinner(t *testing.T) {
	first := newRig(t, 3)
	second := first.daemon("second")
	for i := range first.slots {
		first.plug(i, fmt.Sprint(i))
	}
	var racers sync.WaitGroup
	// Each sees the devices as blank, whoever comes first.
	first.scanner.probe, second.scanner.probe = blankProbe, blankProbe
	for i, r := range []*rig{first, second, first, second} {
		racers.Go(func() { r.apply(fmt.Sprint("g", i), allRaw+", provider: "+[]string{"one", "two"}[i/2]) })
	}
	racers.Wait()
	owners := map[string]int{}
	for _, r := range []*rig{first, second} {
		r.restart()
		r.refresh()
		for _, c := range r.held() {
			owners[c.DeviceID]++
		}
	}
	for i := range first.slots {
		if id := first.at(i).ID; owners[id] != 1 {
			t.Errorf("%s has %d claims", id, owners[id])
		}
	}
}

func TestClaimResumesFromEveryState(t *testing.T) {
	for _, c := range []struct {
		state             deviceapi.ClaimState
		label, filesystem bool
		mustNotFormat     bool
	}{
		{deviceapi.Labelling, false, false, false}, {deviceapi.Labelling, true, false, false},
		{deviceapi.Formatting, true, false, false}, {deviceapi.Formatting, true, true, false}, {deviceapi.Formatted, true, true, true},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := newRig(t, 1)
			r.plug(0, "a")
			left := ClaimsDir(r.state, "t.one").New()
			left.DeviceID, left.Name, left.Bytes, left.Use, left.State = r.at(
				0).ID, r.slots[0].Name, diskBytes, drivegroup.Pool, c.state
			device, err := left.Open(t.Context(), blockdev.Exclusive)
			must(t, err)
			if c.label {
				must(t, blockdev.WriteLabel(device, left.Token))
			}
			if c.filesystem {
				must(t,
					blockdev.FormatDevice(t.Context(), device, blockdev.Filesystem{Type: blockdev.Ext4, UUID: left.Token}))
			}
			must(t, errors.Join(device.Close(), left.Save()))
			if c.mustNotFormat {
				wrap(t, "mkfs.ext4", "exit 1")
			}
			r.refresh()
			if d := r.at(0); d.Claim.State != deviceapi.Ready || d.Mountpoint != r.worker(left).mountPath() ||
				r.held()[0].Capacity < 4*mib {
				t.Fatalf("%+v, %+v", d, d.Claim)
			}
			// So does a release that was killed once it had begun.
			left = r.held()[0]
			must(t, left.BeginRelease(false))
			if r.refresh(); !r.at(0).Available {
				t.Errorf("after the release: %+v", r.at(0))
			}
		})
	}
}

func TestDamagedPoolIsNeverFormattedAgain(t *testing.T) {
	r := newRig(t, 1)
	file := r.plug(0, "a")
	r.apply("bulk", allPool)
	looptest.UnmountUnder(r.dir)
	looptest.Patch(t, r.slots[0].Path, 0, make([]byte, mib))
	defer unchanged(t, file)()
	r.restart()
	wantReason(t, r.at(0), "left as it is")
	must(t, r.release(r.slots[0].Name, false))
	wantReason(t, r.at(0), "Has a Stowage label")
}

func TestTenantsDevicesAreNeverAvailable(t *testing.T) {
	testenv.NeedProgram(t, "sfdisk", "fdisk")
	r := newRig(t, 3)
	file := looptest.File(t, r.dir+"/a", 64*mib)
	r.slots[0].Attach(file, "--partscan")
	r.apply("bulk", allRaw)
	must(t, r.held()[0].AddVolume("v"))
	looptest.Run(t, "sh", "-c",
		`printf 'label: gpt\n,32M\n' | sfdisk -q --no-reread --no-tell-kernel "$0" && partx --update "$0"`,
		r.slots[0].Path)
	r.slots[1].Attach(r.slots[0].Path, "--offset", "2M", "--sizelimit", "20M")
	image := r.plug(2, "vol-1"+claim.ImageSuffix)
	defer unchanged(t, file, image)()
	for name, reason := range map[string]string{
		r.slots[0].Name + "p1": "part of the claimed device", r.slots[1].Name: "part of the claimed device", r.slots[2].Name: "part of a Stowage volume",
	} {
		wantReason(t, r.device(name), "P"+reason[1:])
		wantError(t, r.tryZap(name), reason)
	}
	if d := r.at(0); len(r.held()) != 1 || d.Claim.Problem != "" {
		t.Errorf("the tenant's writes upset the claim: %+v", d.Claim)
	}
	r.slots[1].Detach()
}

func TestExplicitPathsOverrideNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, 5)
	var files, paths []string
	for i, slot := range r.slots {
		files, paths = append(files, r.plug(i, fmt.Sprint(i))), append(paths, slot.Path)
	}
	looptest.Run(t, "mkfs.ext4", "-q", paths[0])
	looptest.Run(t, "mount", "--mkdir", "-o", "ro", paths[0], r.dir+"/mnt")
	looptest.Run(t, "mkswap", paths[1])
	locker, err := os.OpenFile(paths[2], os.O_RDONLY|unix.O_EXCL, 0)
	must(t, err)
	defer locker.Close()
	above := looptest.NewSlot(t).Attach(paths[3])
	defer above.Detach()
	looptest.Patch(t, paths[4], diskBytes-1, []byte{1})
	defer unchanged(t, files...)()
	applied := r.apply("bulk", "use: pool, devices: {paths: ["+strings.Join(paths, ",")+", /dev/nowhere]}")
	for i, reason := range []string{"Mounted on", "swap", "locked", "Held by " + above.Name, "Has data"} {
		if wantReason(t, r.at(i), reason); !strings.Contains(applied.Notes[i], reason) {
			t.Errorf("apply said %q, want %q", applied.Notes[i], reason)
		}
	}
	if !slices.Contains(applied.Notes, "sees no device /dev/nowhere") {
		t.Errorf("apply said %q", applied.Notes)
	}
	wantError(t, r.tryZap(paths[0]), "Mounted on")
	wantError(t, r.tryZap(paths[2]), "locked")
	wantError(t, r.tryZap(paths[3]), "Held by")
	wantError(t, r.tryZap(above.Path), "no device")
}

func TestIdleDevicesAreNotFreeWhenTheStateIsLost(t *testing.T) {
	r := newRig(t, 2)
	files := []string{r.plug(0, "raw"), r.plug(1, "pool")}
	r.apply("raw", "devices: {all: true, limit: 1}")
	r.apply("pool", allPool)
	// This tenant has left both ends of its device as they were.
	looptest.Patch(t, r.slots[0].Path, 8*mib, []byte("data"))
	r.stop()
	looptest.UnmountUnder(r.dir)
	check := unchanged(t, files...)
	r = r.daemon("new")
	r.apply("greedy", allPool)
	wantReason(t, r.at(0), "Has a Stowage label")
	wantReason(t, r.at(1), "Has a FileSystem")
	check()
	// An operator can still take a device from an owner that is gone for good.
	if must(t, r.tryZap(r.slots[1].Path)); r.at(1).ClaimedBy != "greedy" {
		t.Errorf("after a zap: %+v", r.at(1))
	}
}

func TestDamagedStateStopsNewClaimsOnly(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(*rig) error{
		"store": func(r *rig) error { r.stop(); return os.Truncate(r.state+"/state.db", 5000) },
		"newer store": func(r *rig) error {
			return r.store.Commit(checkpoint.Write{Bucket: settingsBucket, Key: settingsKey, Value: []byte(`{"format":2}`)})
		},
		"claim": func(r *rig) error {
			i := slices.IndexFunc(r.held(), func(c claim.Claim) bool { return c.Use == drivegroup.Raw })
			return os.Truncate(filepath.Dir(r.held()[i].MountPoint())+"/claim.json", 10)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3)
			r.plug(0, "pool")
			r.apply("pool", "devices: {all: true, limit: 1}, use: pool")
			raw := r.plug(1, "raw")
			r.apply("raw", allRaw)
			must(t, damage(r))
			looptest.UnmountUnder(r.dir)
			defer unchanged(t, raw, r.plug(2, "new"))()
			r.restart()
			if r.refresh(); r.at(0).Mountpoint == "" || r.at(1).Available || len(r.Problems()) != 1 {
				t.Errorf("problems %q, devices %+v", r.Problems(), r.refresh())
			}
			if _, err := r.tryApply(groupText("more", allRaw)); err == nil || r.tryZap(r.slots[1].Name) == nil {
				t.Error("a group was applied, or a claimed device zapped")
			}
		})
	}
}

func TestMissingDeviceKeepsItsClaimAndItsPlace(t *testing.T) {
	r := newRig(t, 2)
	file := r.plug(0, "a")
	r.apply("bulk", "devices: {all: true, limit: 1}")
	id := r.at(0).ID
	must(t, r.held()[0].AddVolume("v"))
	wantError(t, r.release(id, true), "remove its volumes first")
	r.slots[0].Detach()
	checkStranger := unchanged(t, r.plug(0, "stranger"))
	if d := r.device(id); !d.Missing || d.ClaimedBy != "bulk" || !r.at(0).Available || len(r.Problems()) != 1 {
		t.Fatalf("%+v; problems %q", d, r.Problems())
	}
	wantError(t, r.tryZap(id), "missing")
	r.slots[1].Attach(file)
	if d := r.device(id); d.Missing || r.held()[0].Name != r.slots[1].Name || len(r.Problems()) != 0 {
		t.Fatalf("%+v; problems %q", d, r.Problems())
	}
	checkStranger()

	r.slots[1].Detach()
	wantError(t, r.release(id, false), "--force")
	must(t, r.release(id, true))
	r.slots[1].Attach(file)
	wantReason(t, r.at(1), "Has a Stowage label")
	if r.at(0).ClaimedBy != "bulk" {
		t.Error("the release did not free a place in the group")
	}
}

func TestImpostorIsNotTakenForTheClaimedDevice(t *testing.T) {
	r := newRig(t, 1)
	file := r.plug(0, "a")
	r.apply("bulk", allPool)
	looptest.UnmountUnder(r.dir)
	r.slots[0].Detach()
	must(t, os.Remove(file))
	defer unchanged(t, r.plug(0, "a"))()
	if d := r.at(0); !d.Missing || !strings.Contains(d.Claim.Problem, "replaced") {
		t.Errorf("%+v", d)
	}
	must(t, r.release(r.slots[0].Name, false))
}

func TestReleaseLeavesADeviceBlankAndAlone(t *testing.T) {
	for _, rest := range []string{allRaw, allPool} {
		r := newRig(t, 1)
		r.plug(0, "a")
		r.apply("bulk", rest)
		wantError(t, r.tryZap(r.slots[0].Name), "release")
		must(t, r.release(r.slots[0].Path, false))
		wantError(t, r.release(r.slots[0].Path, false), "not claimed")
		if r.restart(); !r.at(0).Available {
			t.Errorf("after the release: %+v", r.at(0))
		}
		if r.apply("bulk", rest); r.at(0).ClaimedBy != "bulk" {
			t.Errorf("applied again: %+v", r.at(0))
		}
	}
}

func TestReleaseKeepsFilesThatNoRecordKnows(t *testing.T) {
	r := newRig(t, 1)
	r.plug(0, "a")
	r.apply("bulk", allPool)
	must(t, os.WriteFile(r.held()[0].ImageDir()+"/stray", []byte("data"), 0o600))
	must(t, r.release(r.slots[0].Name, false))
	wantReason(t, r.at(0), "Has a FileSystem")
}

func TestStormOfEventsCostsLittleAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3)
	r.plug(0, "noisy")
	r.plug(1, "quiet")
	r.apply("bulk", "devices: {all: true, limit: 2}")
	r.refresh()
	var noisy, quiet atomic.Int32
	r.scanner.probe = func(ctx context.Context, d found, how depth) result {
		switch d.Name {
		case r.slots[0].Name:
			noisy.Add(1)
		case r.slots[1].Name:
			quiet.Add(1)
		}
		return probeDevice(ctx, d, how)
	}
	reconciles := r.host.reconciles.Load()
	r.runInBackground()
	events := 0
	testenv.Eventually(t, "two scans", func() bool {
		for range 20 {
			must(t, os.WriteFile("/sys/block/"+r.slots[0].Name+"/uevent", []byte("change"), 0))
			events++
		}
		return noisy.Load() >= 2
	})
	r.plug(2, "new")
	testenv.Eventually(t, "the new device to be seen", func() bool {
		devices, err := r.Devices(t.Context())
		return err == nil && len(devices) == 3
	})
	if int(noisy.Load()) > events/10 || quiet.Load() > 0 || r.host.reconciles.Load() != reconciles {
		t.Errorf("%d events led to %d and %d probes, and %d reconciliations",
			events, noisy.Load(), quiet.Load(), r.host.reconciles.Load()-reconciles)
	}
}
