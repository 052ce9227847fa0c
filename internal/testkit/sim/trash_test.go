package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

// request sends a hold again for as long as it is dropped.
func (s scenario) request(volume *mesos.Resource, hold naming.Hold) scenario {
	s.t.Helper()
	s.insist(func() *operation { return s.mesos.hold(s.volume(volume.VolumeID()), hold) })
	return s
}

func TestTheTrashKeepsAVolumeUntilItsTimeAndThenFreesItsSpace(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.namedWithData()
	s.request(volume, naming.Hold{Reason: naming.Delete})
	hold := naming.HoldOf(s.volume(volume.VolumeID()))
	if hold.Reason != naming.Trash || hold.Until.Sub(hold.Since) != keepTrash {
		t.Fatalf("its hold is %+v", hold)
	}
	s.emptyStore()
	s.start()
	s.wait(hold.Until.Sub(s.now))
	if s.holdOn(volume) != naming.Trash || s.files(volume) != 1 || s.poolMB("fast") != 1024-64 {
		t.Fatalf("at the end of its time it is held as %q with %d files, and the pool has %v MB",
			s.holdOn(volume), s.files(volume), s.poolMB("fast"))
	}
	s.wait(2 * time.Minute)
	if s.mesos.offered(volume.VolumeID()) != nil || len(s.plugin.volumes) != 0 || s.poolMB("fast") != 1024 {
		t.Errorf("%d volumes are left, and the pool has %v MB", len(s.plugin.volumes), s.poolMB("fast"))
	}
}

func TestUndeleteGivesAValidNameOrLeavesTheVolumeInTheTrash(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.namedWithData()
	s.request(volume, naming.Hold{Reason: naming.Delete})
	if hold := s.request(volume, naming.Hold{Reason: naming.Undelete, Name: "../x"}).holdOn(volume); hold != naming.Trash {
		t.Fatalf("after a bad name its hold is %q", hold)
	}
	s.request(volume, naming.Hold{Reason: naming.Undelete, Name: "again"}).wait(time.Hour)
	back := s.volume(volume.VolumeID())
	if naming.Held(back) || naming.Of(back) != "again" || back.GetDisk().GetPersistence().GetId() != "again" ||
		!naming.NamedAt(back).After(naming.NamedAt(volume)) {
		t.Fatalf("it came back as %v", back)
	}
	if !s.runTask(back) || s.files(volume) != 2 {
		t.Errorf("it has %d files", s.files(volume))
	}
}

func TestASupersededVolumeNeverExpiresAndNoTaskGetsIt(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.namedWithData()
	s.request(volume, naming.Hold{Reason: naming.Superseded})
	s.emptyStore()
	s.rest().wait(time.Hour)
	if s.holdOn(volume) != naming.Superseded || s.runTask(s.volume(volume.VolumeID())) || s.files(volume) != 1 {
		t.Errorf("it is held as %q, with %d files", s.holdOn(volume), s.files(volume))
	}
}

func TestAPurgeWalksTheFilesOnlyIfDeletingDoesNotErase(t *testing.T) {
	for erases, wipes := range map[bool]int{true: 0, false: 1} {
		setup := usual()
		setup.can.DeleteErases = erases
		s := newScenario(t, setup).rest()
		s.request(s.namedWithData(), naming.Hold{Reason: naming.Purge})
		if s.plugin.calls["Wipe"] != wipes || len(s.plugin.volumes) != 0 {
			t.Errorf("where deleting erases is %v: %d wipes, and %d volumes left",
				erases, s.plugin.calls["Wipe"], len(s.plugin.volumes))
		}
	}
}

func TestAKillAtEveryPointOfAPurgeStillEndsIt(t *testing.T) {
	quiet := usual()
	quiet.interval = 0
	for point, crashed := 1, true; crashed; point++ {
		t.Run(fmt.Sprint("at ", point), func(t *testing.T) {
			crashed = false
			s := newScenario(t, quiet).rest()
			volume := s.namedWithData()
			s.crashIn, s.crashAs = point, errCrash
			s.request(volume, naming.Hold{Reason: naming.Purge})
			if s.mesos.offered(volume.VolumeID()) != nil || len(s.plugin.volumes) != 0 ||
				len(s.plugin.hostIdentities[volume.VolumeID()]) != 0 {
				t.Error("something of the volume is left")
			}
			if crashed = s.crashIn <= 0; !crashed && point < 20 {
				t.Errorf("a purge has only %d points to crash at", point)
			}
		})
	}
}

func TestADiskThatThePluginKeepsIsEmptyWhenItIsOfferedAgain(t *testing.T) {
	purge := func(s scenario, disk *mesos.Resource) { s.request(disk, naming.Hold{Reason: naming.Purge}) }
	destroy := func(s scenario, disk *mesos.Resource) { s.expect(s.mesos.destroyDisk(disk), finished) }
	for name, test := range map[string]struct {
		profile string
		kind    mesos.Resource_DiskInfo_Source_Type
		remove  func(scenario, *mesos.Resource)
	}{
		"a destroyed BLOCK disk": {"block", mesos.Resource_DiskInfo_Source_BLOCK, destroy},
		"a purged BLOCK disk":    {"block", mesos.Resource_DiskInfo_Source_BLOCK, purge},
		"a purged MOUNT disk":    {"fast", mountDisk, purge},
	} {
		t.Run(name, func(t *testing.T) {
			setup := usual()
			setup.can.CreateDelete = false
			s := newScenario(t, setup)
			s.murky = true
			s.setProfiles(test.profile)
			v := s.plugin.add("by hand", 32*megabyte)
			disk := s.expect(s.mesos.createDisk(s.rest().volume(v.id), test.kind, test.profile), finished)
			v.data = []*write{{persistenceID: "its user", inherited: true}}
			test.remove(s, disk)
			if again := s.rest().
				volume(v.id); len(v.data) != 0 || naming.Held(again) ||
				again.Source().GetType() != mesos.Resource_DiskInfo_Source_RAW {
				t.Errorf("it is offered as %s, with %d files", again.Describe(), len(v.data))
			}
		})
	}
}
