package plugin

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

func (r *rig) setIdentity(id, identity string) error {
	_, err := r.ControllerModifyVolume(context.Background(), &csi.ControllerModifyVolumeRequest{
		VolumeId:          id,
		MutableParameters: map[string]string{csiclient.IdentityKey: base64.StdEncoding.EncodeToString([]byte(identity))},
	})
	return err
}

func (r *rig) identity(id string) (string, error) {
	response, err := r.ControllerGetVolume(context.Background(), &csi.ControllerGetVolumeRequest{VolumeId: id})
	if err != nil {
		return "", err
	}
	identity, err := base64.StdEncoding.DecodeString(response.GetVolume().GetVolumeContext()[csiclient.IdentityKey])
	return string(identity), err
}

func (r *rig) wantIdentity(id, want string) {
	r.t.Helper()
	if got, err := r.identity(id); err != nil || got != want {
		r.t.Fatalf("%s has the identity %.40q (%v), want %.40q", id, got, err, want)
	}
}

// subject is a plugin with a way to get a volume of one kind. It has the same ID each time.
type subject struct {
	*rig
	access string
	obtain func() (id string)
	// damage spoils both copies of the volume's record.
	damage func(id string)
}

func eachKind(t *testing.T, test func(*testing.T, subject)) {
	files := func(t *testing.T, r *rig, access string) subject {
		return subject{r, access, func() string { return r.newVolume("v", access, 4*mib) }, func(id string) {
			looptest.Patch(t, r.recordPath(id), 0, bytes.Repeat([]byte{7}, recordRange.Bytes))
		}}
	}
	disk := func(t *testing.T, access string) subject {
		r := newDiskRig(t, 16*mib)
		return subject{r.rig, access, func() string { must(t, r.validate(r.id, access)); return r.id }, func(string) {
			looptest.Patch(t, r.slot.Path, blockdev.LabelOffset(16*mib)+100, bytes.Repeat([]byte{7}, 3900))
		}}
	}
	t.Run("directory", func(t *testing.T) { test(t, files(t, newRig(t, true), "")) })
	for _, access := range []string{"ext4", blockAccess} {
		t.Run("image/"+access, func(t *testing.T) { test(t, files(t, newRig(t, false), access)) })
		t.Run("disk/"+access, func(t *testing.T) { test(t, disk(t, access)) })
	}
}

func (r *rig) validate(id, access string) error {
	response, err := r.ValidateVolumeCapabilities(context.Background(), &csi.ValidateVolumeCapabilitiesRequest{
		VolumeId: id, VolumeCapabilities: []*csi.VolumeCapability{capability(access)},
	})
	if err == nil && response.GetConfirmed() == nil {
		err = errors.New(response.GetMessage())
	}
	return err
}

// fill publishes a volume, writes to it and unpublishes it.
func (r *rig) fill(id, access, text string) {
	r.t.Helper()
	must(r.t, r.publish(id, access))
	writeSynced(r.t, dataPath(r.target(id), access), text)
	must(r.t, r.unpublish(id))
}

func (r *rig) wantData(id, access, text string) {
	r.t.Helper()
	must(r.t, r.publish(id, access))
	wantText(r.t, dataPath(r.target(id), access), text)
	must(r.t, r.unpublish(id))
}

func TestIdentityLivesAndDiesWithItsVolume(t *testing.T) {
	eachKind(t, func(t *testing.T, s subject) {
		id, largest := s.obtain(), strings.Repeat("\n\xff", csiclient.MaxIdentityBytes/2)
		s.wantIdentity(id, "")
		must(t, s.setIdentity(id, "first"))
		must(t, s.publish(id, s.access))
		s.wantIdentity(id, "first")
		writeSynced(t, dataPath(s.target(id), s.access), "data")
		must(t, s.setIdentity(id, largest))
		wantCode(t, s.setIdentity(id, largest+"x"), codes.InvalidArgument)
		must(t, s.unpublish(id))
		s.restart()
		s.wantIdentity(id, largest)
		listing, err := s.ListVolumes(t.Context(), &csi.ListVolumesRequest{})
		if must(t, err); len(listing.GetEntries()[0].GetVolume().GetVolumeContext()) > 0 {
			t.Errorf("the listing has a volume context: %v", listing)
		}
		must(t, s.setIdentity(id, ""))
		s.wantIdentity(id, "")
		s.wantData(id, s.access, "data")

		must(t, s.setIdentity(id, "last"))
		must(t, s.remove(id))
		s.wantIdentity(s.obtain(), "")
		_, err = s.identity("vol-000000000000000000000000")
		wantCode(t, err, codes.NotFound)
	})
}

func TestNextOwnerOfEveryKindFindsNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, s subject) {
		id := s.obtain()
		s.fill(id, s.access, strings.Repeat("secret", 300_000))
		must(t, s.remove(id))
		must(t, s.publish(s.obtain(), s.access))
		if s.access == blockAccess {
			if data, err := os.ReadFile(s.target(id)); err != nil || slices.Max(data) != 0 {
				t.Errorf("the device does not read as zeros (%v)", err)
			}
		} else if entries, err := os.ReadDir(s.target(id)); err != nil || len(entries) > 0 {
			t.Errorf("the volume holds %v (%v)", entries, err)
		}
		s.tearDown(id)
	})
}

func TestDamagedRecordIsAnErrorAndCostsNoData(t *testing.T) {
	eachKind(t, func(t *testing.T, s subject) {
		id := s.obtain()
		s.fill(id, s.access, "data")
		must(t, s.setIdentity(id, "mine"))
		s.damage(id)
		for range 2 {
			s.restart()
			s.sweep(t.Context())
			s.wantData(id, s.access, "data")
			_, err := s.identity(id)
			wantCode(t, err, codes.DataLoss)
		}
		must(t, s.setIdentity(id, "mended"))
		s.restart()
		s.wantIdentity(id, "mended")
	})
}

func TestUnreadableRecordHoldsUpOnlyItsVolume(t *testing.T) {
	r := newRig(t, true)
	bad, good := r.newVolume("bad", "", mib), r.newVolume("good", "", mib)
	must(t, errors.Join(os.Remove(r.recordPath(bad)), os.Mkdir(r.recordPath(bad), 0o700)))
	r.restart()
	if _, err := r.identity(bad); err == nil || r.remove(bad) == nil || len(r.listed()) != 2 {
		t.Errorf("the identity gave %v; listed: %v", err, r.listed())
	}
	r.fill(good, "", "data")
}

func TestATenantCanReachNoRecord(t *testing.T) {
	t.Run("files", func(t *testing.T) {
		r := newRig(t, true)
		id := r.newVolume("v", "", mib)
		for _, path := range []string{r.Plugin.dir.Records(), r.recordPath(id)} {
			if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s is open to others (%v)", path, err)
			}
		}
	})
	t.Run("disk", func(t *testing.T) {
		r := newDiskRig(t, 16*mib)
		must(
			t,
			errors.Join(r.publish(r.id, blockAccess), r.setIdentity(r.id, "mine"),
				r.publishAt(r.id, blockAccess, r.dir+"/second")),
		)
		if seen, err := os.ReadFile(r.target(r.id)); err != nil || slices.Max(seen) != 0 ||
			int64(len(seen)) != blockdev.LabelOffset(16*mib) {
			t.Fatalf("the tenant reads %d bytes, or more than zeros (%v)", len(seen), err)
		}
		if err := os.WriteFile(r.target(r.id), bytes.Repeat([]byte{1}, 16*mib), 0); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("a write over the whole disk gave %v", err)
		}
		must(t, r.unpublish(r.id))
		wantCode(t, r.remove(r.id), codes.FailedPrecondition)
		must(t, r.unpublishAt(r.id, r.dir+"/second"))
		testenv.Eventually(t, "the fence to go", func() bool {
			fence, err := blockdev.FindFence(r.claim.Token)
			must(t, err)
			return fence == nil || fence.Close() != nil
		})
		r.wantIdentity(r.id, "mine")
	})
}

func TestIdentityIsSetAndAVolumeDeletedOnAFullDisk(t *testing.T) {
	r, _ := smallRig(t, 32*mib, 16*mib)
	id := r.newVolume("v", "", 8*mib)
	hog, err := os.Create(r.dir + "/disk/hog")
	must(t, err)
	defer hog.Close()
	for err == nil {
		_, err = hog.Write(make([]byte, 4096))
	}
	must(t, errors.Join(hog.Sync(), r.setIdentity(id, "in the trash"), r.remove(id)))
}

func TestIdentityOfAMountedDiskIsOnTheDisk(t *testing.T) {
	testenv.NeedProgram(t, "mkfs.xfs", "xfsprogs")
	for access, size := range map[string]int64{"ext4": 16 * mib, "xfs": 320 * mib} {
		t.Run(access, func(t *testing.T) {
			r := newDiskRig(t, size)
			must(t, errors.Join(r.setIdentity(r.id, "first owner"), r.publish(r.id, access)))
			hog, err := os.Create(r.target(r.id) + "/hog")
			must(t, err)
			var filled int64
			for _, step := range []int64{mib, 4096} {
				for unix.Fallocate(int(hog.Fd()), 0, filled, step) == nil {
					filled += step
				}
			}
			second := strings.Repeat("2", csiclient.MaxIdentityBytes)
			must(t, errors.Join(hog.Close(), r.setIdentity(r.id, second)))

			// The host dies, and its state with it.
			looptest.CutPower(t, r.target(r.id))
			looptest.UnmountUnder(r.dir)
			r.config.Pool += "-new"
			r.restart()
			r.wantIdentity(r.id, second)
			must(t, errors.Join(r.setIdentity(r.id, "first owner"), r.publish(r.id, access)))
			r.wantIdentity(r.id, "first owner")
		})
	}
}

func TestDiskThatTakesNoWriteStillTakesAnIdentity(t *testing.T) {
	for name, spoil := range map[string]func(r *diskRig){
		"read-only": func(r *diskRig) {
			must(r.t, errors.Join(r.unpublish(r.id), r.publishAt(r.id, "ext4", r.target(r.id), "ro")))
		},
		"failed": func(r *diskRig) { looptest.CutPower(r.t, r.target(r.id)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newDiskRig(t, 16*mib)
			must(t, errors.Join(r.publish(r.id, "ext4"), r.setIdentity(r.id, "first")))
			spoil(r)
			must(t, r.setIdentity(r.id, "second"))
			r.restart()
			r.wantIdentity(r.id, "second")
			must(t, errors.Join(r.unpublish(r.id), r.publish(r.id, "ext4")))
			r.wantIdentity(r.id, "second")
			must(t, r.setIdentity(r.id, "third"))
			r.wantIdentity(r.id, "third")
		})
	}
}
