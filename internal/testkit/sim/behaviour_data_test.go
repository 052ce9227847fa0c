package sim

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/stowage/stowage/mesos"
)

// destroyInTurn checks that DESTROY takes the files and leaves the volume, and DESTROY_DISK takes that.
func (s scenario) destroyInTurn(volume *mesos.Resource) {
	s.t.Helper()
	disk := s.expect(s.mesos.unpersist(s.volume(volume.VolumeID())), finished)
	if s.plugin.volumes[volume.VolumeID()] == nil || s.files(volume) > 0 {
		s.t.Fatal("DESTROY deleted the volume, or left a file")
	}
	s.expect(s.mesos.destroyDisk(disk), finished)
	s.wantOnlyPool("fast")
}

func TestATaskMayComeWithItsCreate(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	volume := s.mesos.persist(s.newDisk()).info.Converted()[0]
	if !s.runTask(volume) || s.files(volume) != 1 {
		t.Fatal("the task wrote no file")
	}
	s.destroyInTurn(volume)
}

func TestAFileOutlastsRestartsUntilItsVolumeIsDestroyed(t *testing.T) {
	afterEachRestart(t, func(s scenario, restart func()) {
		volume := s.rest().withData()
		if restart(); !s.runTask(s.volume(volume.VolumeID())) || s.files(volume) != 2 {
			s.t.Fatalf("after a second task the volume has %d files", s.files(volume))
		}
		restart()
		s.destroyInTurn(volume)
	})
}

func TestAVolumeThatCouldNeverBePublishedCanBeDestroyed(t *testing.T) {
	test := func(s scenario, restart func()) {
		s.inject(fault{method: "NodePublish", kind: failBefore, code: codes.Unimplemented, times: 1000})
		volume := s.expect(s.mesos.persist(s.rest().newDisk()), finished)
		if s.runTask(volume) || !s.rest().volume(volume.VolumeID()).Same(volume) {
			s.t.Fatal("the task started, or the volume changed")
		}
		restart()
		s.destroyInTurn(volume)
	}
	test(newScenario(t, untimed()), func() {})
	afterEachRestart(t, test)
}

func TestAFailedWipeKeepsTheVolumeAndDropsWhatFollows(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	volume := s.withData()
	s.inject(fault{method: "Wipe", kind: failBefore, code: codes.PermissionDenied})
	destroy := s.mesos.unpersist(volume)
	destroyDisk := s.mesos.destroyDisk(destroy.info.Converted()[0])
	s.expect(destroy, failed)
	s.expect(destroyDisk, dropped)
	if !s.rest().volume(volume.VolumeID()).Same(volume) || s.files(volume) != 1 {
		t.Fatalf("%d files are left, and the total is %s", s.files(volume), resourceList(s.mesos.total.List()))
	}
}
