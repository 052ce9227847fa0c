package sim

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

func TestOnlyDataLossLetsADeletionStandInForTheWipe(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.withData()
	s.inject(fault{method: "NodeStage", kind: failBefore, code: codes.NotFound, times: 1000})
	s.reboot()
	s.expect(s.rest().mesos.unpersist(volume), failed)
	if s.rest(); s.files(volume) != 1 {
		t.Fatal("a plugin that had mislaid the volume was made to delete it")
	}

	s.plugin.faults[0].code, s.murky = codes.DataLoss, true
	s.plugin.volumes[volume.VolumeID()].lost = true
	disk := s.expect(s.mesos.unpersist(volume), finished)
	if len(s.plugin.volumes) > 0 {
		t.Error("DESTROY finished, and the volume is still there")
	}
	s.expect(s.rest().mesos.destroyDisk(disk), finished)
}

func TestAVanishedVolumeGoesOnceItsPublishHasEnded(t *testing.T) {
	noTimer := usual()
	noTimer.interval = 0
	s := newScenario(t, noTimer).rest()
	volume := s.expect(s.mesos.persist(s.newDisk()), finished)
	s.inject(fault{method: "ControllerPublish", kind: hangBefore})
	s.mesos.launch(volume)
	s.wait(time.Second)
	delete(s.plugin.volumes, volume.VolumeID())
	s.mesos.forgetProvider()
	if s.rest(); s.mesos.offered(volume.VolumeID()) != nil {
		t.Error("the volume is still offered")
	}
}

// behindAPublish returns a disk whose lane a hanging publish holds, though its task is gone.
func behindAPublish(t *testing.T) (scenario, *mesos.Resource) {
	s := newScenario(t, usual()).rest()
	disk := s.newDisk()
	s.inject(fault{method: "ControllerPublish", kind: hangBefore})
	task := s.mesos.launch(disk)
	s.wait(time.Second)
	s.mesos.endTask(task)
	return s, disk
}

func TestAQueuedOperationWithoutItsSourceIsNotListedAsPending(t *testing.T) {
	s, disk := behindAPublish(t)
	current := s.mesos.version
	s.mesos.version = s.mesos.newUUID()
	reserve := s.mesos.reserve(disk)
	s.mesos.version = current
	s.expect(s.mesos.destroyDisk(reserve.info.Converted()[0]), dropped)
	if !s.rest().volume(disk.VolumeID()).Same(disk) {
		t.Error("the disk changed")
	}
}

func TestAQueuedOperationDoesNotOutliveTheProvidersID(t *testing.T) {
	s, disk := behindAPublish(t)
	s.mesos.destroyDisk(disk)
	s.wait(time.Second)
	s.mesos.forgetProvider()
	s.wait(5 * time.Second)
	s.ask(func(p *provider.Provider) {
		if n := p.Status().PendingOperations; n > 0 {
			t.Errorf("%d operations may still act on a volume that is on offer again", n)
		}
	})
	s.rest().volume(disk.VolumeID())
}
