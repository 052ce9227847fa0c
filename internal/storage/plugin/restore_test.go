package plugin

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"google.golang.org/grpc/codes"
)

// backUp returns a function that puts today's store back, and restarts the plugin.
func (r *rig) backUp() (restore func()) {
	data, err := r.Plugin.dir.ReadStore()
	must(r.t, err)
	return func() {
		r.t.Helper()
		r.Close()
		must(r.t, os.WriteFile(r.Plugin.dir.Store(), data, 0o600))
		r.restart()
		r.sweep(r.t.Context())
	}
}

func (r *rig) wantListed(ids ...string) {
	r.t.Helper()
	if got := r.listed(); !slices.Equal(got, slices.Sorted(slices.Values(ids))) {
		r.t.Fatalf("listed %v, want %v", got, ids)
	}
}

// addPoolDevice stands in for serve, with a plain directory as the mounted device.
func (r *rig) addPoolDevice(capacity int64) claim.Claim {
	r.config.Claims = claim.Dir(r.dir + "/claims")
	r.restart()
	c := r.config.Claims.New()
	c.DeviceID, c.Name, c.Bytes, c.Capacity, c.Group, c.Use, c.State = c.Token, "sdx", capacity, capacity, "bulk", drivegroup.Pool, deviceapi.Ready
	must(r.t, errors.Join(c.Save(), os.MkdirAll(c.ImageDir(), 0o700)))
	return c
}

func (r *rig) tryCreateInGroup(name string, bytes int64) (string, error) {
	request := createRequest(name, "", bytes)
	request.Parameters = map[string]string{claim.GroupParameter: "bulk"}
	created, err := r.CreateVolume(r.t.Context(), request)
	return created.GetVolume().GetVolumeId(), err
}

func TestCopyOfAPoolBringsBackItsVolumes(t *testing.T) {
	for name, spoil := range map[string]string{
		"whole":                    "true",
		"without its store":        "rm state.db",
		"with a damaged store":     "echo damaged >state.db",
		"with a damaged mark":      "echo damaged >pool.json",
		"with neither":             "rm state.db pool.json",
		"with nothing but volumes": "rm -r state.db pool.json records",
	} {
		t.Run(name, func(t *testing.T) {
			eachMode(t, func(t *testing.T, r *rig) {
				id := r.newVolume("v", "", 4*mib)
				r.fill(id, "", "data")
				must(t, r.setIdentity(id, "mine"))
				r.Close()
				looptest.Run(t, "sh", "-c", `cd "$0" && cp -a pool copy && rm -r pool && cd copy && `+spoil, r.dir)
				r.config.Pool = r.dir + "/copy"
				r.restart()
				r.sweep(t.Context())
				r.wantListed(id)
				r.wantData(id, "", "data")
				if strings.Contains(spoil, "records") {
					r.wantIdentity(id, "")
					return
				}
				if r.wantIdentity(id, "mine"); r.capacity() != r.config.Capacity-4*mib {
					t.Errorf("%d bytes are free", r.capacity())
				}
				if !strings.Contains(spoil, "state.db pool.json") && r.newVolume("v", "", 4*mib) != id {
					t.Error("a repeated create made a second volume")
				}
			})
		})
	}
}

// Each store is from a moment of an earlier volume with the same ID, such as "not yet formatted" or "deleting".
func TestNoOldStoreFormatsOrErasesOrRenames(t *testing.T) {
	check := func(t *testing.T, r *rig, access string, obtain func() string) {
		var restores []func()
		r.persist = func(write func() error) error {
			defer func() { restores = append(restores, r.backUp()) }()
			return write()
		}
		id := obtain()
		must(t, r.setIdentity(id, "old owner"))
		r.fill(id, access, "old data")
		must(t, r.remove(id))
		r.restart()
		r.fill(obtain(), access, "new data")
		must(t, r.setIdentity(id, "new owner"))
		if len(restores) < 5 {
			t.Fatalf("a life has only %d moments", len(restores))
		}
		for _, restore := range restores {
			restore()
			r.wantData(id, access, "new data")
			r.wantIdentity(id, "new owner")
			r.wantListed(id)
		}
	}
	eachKind(t, func(t *testing.T, s subject) { check(t, s.rig, s.access, s.obtain) })
	t.Run("image on a device", func(t *testing.T) {
		r := newRig(t, false)
		r.addPoolDevice(10 * mib)
		check(t, r, "ext4", func() string {
			id, err := r.tryCreateInGroup("v", 4*mib)
			must(t, err)
			return id
		})
	})
}

func TestOldStoreNeitherHidesNewVolumesNorKeepsDeletedOnes(t *testing.T) {
	r := newRig(t, false)
	c := r.addPoolDevice(10 * mib)
	deleted, err := r.tryCreateInGroup("deleted", 2*mib)
	must(t, err)
	deletedHere := r.newVolume("deleted here", "", 2*mib)
	restore := r.backUp()
	must(t, errors.Join(r.remove(deleted), r.remove(deletedHere)))
	later, err := r.tryCreateInGroup("later", 8*mib)
	must(t, err)
	laterHere := r.newVolume("later here", "", 2*mib)
	r.fill(later, "", "data")

	restore()
	_, err = r.tryCreateInGroup("too much", 4*mib)
	wantCode(t, err, codes.ResourceExhausted)
	r.wantListed(later, laterHere)

	// The claim is old too, and the first call repeats the create.
	must(t, c.RemoveVolume(later))
	restore()
	if _, err := r.tryCreateInGroup("later", 2*mib); err == nil {
		t.Error("a second volume was made with the ID")
	}
	r.wantData(later, "", "data")
	if held, err := c.Volumes(); err != nil || !slices.Equal(held, []string{later}) {
		t.Errorf("the claim holds %v (%v)", held, err)
	}
}

func TestVolumeOnAnAbsentDeviceIsNotTakenForDeletedWithoutAStore(t *testing.T) {
	r := newRig(t, false)
	c := r.addPoolDevice(10 * mib)
	id, err := r.tryCreateInGroup("v", 2*mib)
	must(t, err)
	r.Close()
	must(t, errors.Join(os.Remove(r.Plugin.dir.Store()), os.Rename(c.ImageDir(), r.dir+"/unplugged")))
	r.restart()
	wantCode(t, r.remove(id), codes.Unavailable)
	_, err = r.identity(id)
	wantCode(t, err, codes.Unavailable)
	must(t, os.Rename(r.dir+"/unplugged", c.ImageDir()))
	r.wantListed(id)
}

func TestDeviceThatComesBackIsCountedAgain(t *testing.T) {
	r := newRig(t, false)
	c := r.addPoolDevice(10 * mib)
	gone, err := r.tryCreateInGroup("gone", 8*mib)
	must(t, err)
	elsewhere := startRig(t, r.dir, Config{Pool: r.dir + "/other pool", Claims: r.config.Claims})
	must(t, elsewhere.remove(gone))
	made, err := elsewhere.tryCreateInGroup("made", 4*mib)
	must(t, errors.Join(err, c.Arrive()))
	r.wantListed(made)
	room, err := r.GetCapacity(t.Context(),
		&csi.GetCapacityRequest{Parameters: map[string]string{claim.GroupParameter: "bulk"}})
	if err != nil || room.GetAvailableCapacity() != 6*mib {
		t.Errorf("got %v (%v), want 6 MiB", room, err)
	}
}

func TestDiskClaimedAnewIsNotTheVolumeThatWasGivenUp(t *testing.T) {
	r := newDiskRig(t, 16*mib)
	r.fill(r.id, "ext4", "data")
	must(t, errors.Join(r.setIdentity(r.id, "old owner"), r.claim.BeginRelease(true), r.claim.Remove()))
	r.wantListed()
	looptest.Patch(t, r.slot.Path, 0, make([]byte, 16*mib))
	r.claimAnew()
	r.wantListed(r.id)
	wantCode(t, r.publish(r.id, "ext4"), codes.DataLoss)
	r.wantIdentity(r.id, "")
	must(t, r.validate(r.id, "ext4"))
	r.fill(r.id, "ext4", "new data")
}

func TestPoolIsRefusedIfLockedOrTooNew(t *testing.T) {
	r := newRig(t, true)
	wantRefusal := func(part string) {
		t.Helper()
		if _, err := Open(r.config); err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want a refusal with %q", err, part)
		}
	}
	wantRefusal(checkpoint.ErrLocked.Error())
	must(t, os.Remove(r.Plugin.dir.Store()))
	wantRefusal(checkpoint.ErrLocked.Error())
	r.Close()
	must(t, os.WriteFile(r.config.Pool+"/pool.json", []byte(`{"format":3,"salt":[]}`), 0o600))
	wantRefusal("format 3")
}
