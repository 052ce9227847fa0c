package sim

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/stowage/stowage/internal/core/naming"
)

func TestABadVolumeInUseFailsOnlyTheLaunchesThatNeedIt(t *testing.T) {
	for name, trouble := range map[string]fault{
		"it fails": {method: "NodeUnpublish", code: codes.Internal, times: 1000},
		"it hangs": {method: "NodeUnpublish", kind: hangBefore, times: 1000},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, usual()).rest()
			bad, good := s.withData(), s.withData()
			user := s.mesos.launch(bad)
			s.rest()
			s.plugin.volumes[bad.VolumeID()].atTarget = false
			s.inject(trouble)

			task := s.mesos.launch(good)
			if s.wait(3 * time.Second); !task.running {
				t.Error("the task on the good volume has not started")
			}
			s.mesos.endTask(task)
			s.inject(fault{method: "Launches"})
			if s.runTask(good) {
				t.Error("a task started although the agent could not say what it needs")
			}
			if s.mesos.endTask(user); s.runTask(bad) {
				t.Error("a task started on the bad volume")
			}
		})
	}
}

func TestAFailedFilesystemIsMountedAfreshOnlyOnceItIsIdle(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume, other := s.withData(), s.withData()
	user := s.mesos.launch(volume)
	s.rest()
	v := s.plugin.volumes[volume.VolumeID()]
	v.failed = true
	if !s.runTask(other) || !v.failed {
		t.Fatalf("another launch failed, or the volume was unmounted under its task: %v", !v.failed)
	}
	if s.mesos.endTask(user); !s.runTask(volume) || s.files(volume) != 3 {
		t.Errorf("the next task did not start, and there are %d files", s.files(volume))
	}
}

func TestAPurgeDeletesAVolumeThatCannotBeErasedAndOffersItToNobodyIfItReturns(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.namedWithData()
	v := s.plugin.volumes[volume.VolumeID()]
	s.inject(fault{method: "Wipe", code: codes.Internal, times: 1000})
	if s.request(volume, naming.Hold{Reason: naming.Purge}); len(s.plugin.volumes) != 0 || s.poolMB("fast") != 1024 {
		t.Fatalf("%d volumes are left, and the pool has %v MB", len(s.plugin.volumes), s.poolMB("fast"))
	}
	s.murky, s.plugin.volumes[v.id] = true, v
	if hold := s.rest().holdOn(volume); hold != naming.Unconfirmed {
		t.Errorf("it came back with the hold %q", hold)
	}
}
