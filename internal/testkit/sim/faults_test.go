package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
	"github.com/stowage/stowage/volume"
)

func (s scenario) described(id string) (described volume.Description) {
	s.ask(func(p *provider.Provider) {
		all := p.Volumes(false)
		described = all[slices.IndexFunc(all, func(v volume.Description) bool { return v.ID == id })]
	})
	s.wait(0)
	return described
}

func TestAnUnknownOutcomeIsRepeatedAndMakesOneVolume(t *testing.T) {
	for _, f := range []fault{
		{kind: hangBefore}, {kind: hangAfter}, {kind: lateEffect},
		{kind: failAfter, code: codes.Unavailable, times: 12}, {kind: failAfter, code: codes.Aborted, times: 12},
		{kind: failAfter, code: codes.Internal, times: 2},
	} {
		t.Run(fmt.Sprint(f.kind, " ", f.code), func(t *testing.T) {
			s := newScenario(t, usual()).rest()
			f.method = "CreateVolume"
			s.inject(f)
			disk := s.newDisk()
			s.rest()
			f.method = "DeleteVolume"
			s.inject(f)
			s.expect(s.mesos.destroyDisk(disk), finished)
			if s.rest(); s.plugin.made != 1 || len(s.plugin.volumes) != 0 {
				t.Errorf("%d volumes were made, and %d are left", s.plugin.made, len(s.plugin.volumes))
			}
		})
	}
}

func TestAVolumeMadeByAFailedCreateIsNotLeaked(t *testing.T) {
	noTimer := usual()
	noTimer.interval = 0
	s := newScenario(t, noTimer).rest()
	s.inject(fault{method: "CreateVolume", kind: failAfter, code: codes.Internal, times: 100})
	s.expect(s.mesos.createDisk(s.pool("fast", 64), mountDisk, ""), failed)
	if s.rest(); s.volume("vol-1").Source().GetType() != mesos.Resource_DiskInfo_Source_RAW || s.poolMB("fast") != 960 {
		t.Errorf("the total is %v", resourceList(s.mesos.total.List()))
	}
}

// A failing call leaves the volume in that call's state, whether or not it had its effect.
func TestAVolumeCanBeUsedOrDestroyedFromEachState(t *testing.T) {
	states := map[string]string{
		"ControllerPublish": "CONTROLLER_PUBLISH", "NodeStage": "NODE_STAGE", "NodePublish": "NODE_PUBLISH",
		"NodeUnpublish": "NODE_UNPUBLISH", "NodeUnstage": "NODE_UNSTAGE", "ControllerUnpublish": "CONTROLLER_UNPUBLISH",
		"DeleteVolume": "CREATED",
	}
	for method, state := range states {
		for variant := range 8 {
			kind, reboot, useAgain := faultKind(variant&1), variant&2 != 0, variant&4 != 0
			if method == "DeleteVolume" && kind == failAfter && useAgain {
				continue
			}
			t.Run(fmt.Sprint(method, " ", kind, ", reboot ", reboot, ", use again ", useAgain), func(t *testing.T) {
				s := newScenario(t, usual()).rest()
				s.inject(fault{method: method, kind: kind, code: codes.FailedPrecondition})
				volume := s.expect(s.mesos.persist(s.newDisk()), finished)
				published := s.runTask(volume)
				disk := s.expect(s.mesos.unpersist(volume), finished)
				if published {
					s.expect(s.mesos.destroyDisk(disk), failed)
				}
				if got := s.described(disk.VolumeID()).State; got != state {
					t.Fatalf("the state is %s, want %s", got, state)
				}
				if reboot {
					s.reboot()
				}
				if s.rest(); useAgain {
					volume = s.expect(s.mesos.persist(disk), finished)
					if !s.runTask(volume) {
						t.Fatal("no task can use the volume")
					}
					s.expect(s.mesos.unpersist(volume), finished)
				}
				s.expect(s.mesos.destroyDisk(disk), finished)
				if s.rest(); s.poolMB("fast") != 1024 {
					t.Errorf("the pool has %v MB", s.poolMB("fast"))
				}
			})
		}
	}
}

func TestALyingListingChangesNothing(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume, disk := s.withData(), s.newDisk()
	updates := s.rest().mesos.updates
	s.plugin.volumes[volume.VolumeID()].context = map[string]string{"moved": "yes"}
	s.plugin.volumes[disk.VolumeID()].bytes *= 2
	s.wait(time.Minute)
	s.inject(fault{method: "ListVolumes", kind: lie, times: 5})
	s.wait(time.Minute)
	if s.mesos.updates != updates || !s.volume(volume.VolumeID()).Same(volume) || !s.volume(disk.VolumeID()).Same(disk) {
		t.Errorf("the total became %v", resourceList(s.mesos.total.List()))
	}
}

func TestAPublishThatMountsNothingFails(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.expect(s.mesos.persist(s.newDisk()), finished)
	s.inject(fault{method: "NodePublish", kind: lie, times: 2})
	if s.runTask(volume) || !strings.Contains(s.described(volume.VolumeID()).Problem, "not mounted") {
		t.Errorf("the task ran, or the volume's problem is %q", s.described(volume.VolumeID()).Problem)
	}
	if !s.runTask(volume) {
		t.Error("the volume stayed unusable after the plugin was mended")
	}
}

func TestAPublishThatHangsIsAnswered(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.expect(s.mesos.persist(s.newDisk()), finished)
	s.inject(fault{method: "NodeStage", kind: hangBefore, times: 1000})
	began := s.now
	if s.runTask(volume) || s.now.Sub(began) > time.Minute {
		t.Errorf("the answer came after %v, or was OK", s.now.Sub(began))
	}
}

func TestAFailedWipeDropsWhatDependedOnItAndNothingElse(t *testing.T) {
	s := newScenario(t, usual()).rest()
	bad, good := s.withData(), s.withData()
	s.inject(fault{method: "Wipe", kind: hangBefore})
	destroy := s.mesos.unpersist(bad)
	s.wait(time.Second)
	reuse := s.mesos.persist(destroy.info.Converted()[0])
	task := s.mesos.launch(reuse.info.Converted()[0])
	other := s.mesos.destroyDisk(s.mesos.unpersist(good).info.Converted()[0])
	s.expect(other, finished)
	if destroy.state() != pending {
		t.Error("another volume waited for the wipe")
	}
	s.expect(destroy, failed)
	s.expect(reuse, dropped)
	if s.rest(); task.running || s.files(bad) != 1 || !s.volume(bad.VolumeID()).Same(bad) {
		t.Errorf("the next user's task ran, or the volume changed: %v", s.volume(bad.VolumeID()))
	}
}

func TestAnUpdateWaitsForALullInSpeculativeOperations(t *testing.T) {
	quick := usual()
	quick.interval = time.Second
	s := newScenario(t, quick).rest()
	disk, updates := s.newDisk(), s.mesos.updates
	churn := func(duration time.Duration) {
		for end := s.now.Add(duration); s.now.Before(end) && s.mesos.updates == updates; {
			s.mesos.unpersist(s.mesos.persist(disk).info.Converted()[0])
			s.wait(100 * time.Millisecond)
		}
	}
	s.murky = true
	s.plugin.free += 100 * megabyte
	if churn(10 * time.Second); s.mesos.updates != updates {
		t.Fatal("UPDATE_STATE was sent amid speculative operations")
	}
	if s.wait(time.Second); s.poolMB("fast") != 1060 {
		t.Fatalf("after the lull the pool has %v MB", s.poolMB("fast"))
	}
	updates = s.mesos.updates
	s.plugin.free += 100 * megabyte
	if churn(time.Minute); s.poolMB("fast") != 1160 {
		t.Error("operations that never pause held the update back for good")
	}
}

func TestAStuckCreateHidesItsVolumeButDoesNotFreezeCapacity(t *testing.T) {
	s := newScenario(t, usual()).rest()
	s.inject(fault{method: "CreateVolume", kind: hangAfter, times: 1000})
	op := s.mesos.createDisk(s.pool("fast", 64), mountDisk, "")
	s.wait(time.Second)
	s.plugin.free = 0
	s.wait(time.Minute)
	if s.poolMB("fast") != 64 || s.mesos.offered("vol-1") != nil {
		t.Errorf("while the create is stuck the total is %v", resourceList(s.mesos.total.List()))
	}
	s.plugin.faults = nil
	s.expect(op, finished)
	s.rest()
}

func TestHundredsOfStuckCreatesBlockNoOther(t *testing.T) {
	s := newScenario(t, usual()).rest()
	const stuck = 300
	s.inject(fault{method: "CreateVolume", kind: hangBefore, times: stuck})
	piece := s.pool("fast", 1)
	for range stuck {
		s.mesos.createDisk(piece, mountDisk, "")
	}
	s.wait(time.Second)
	op := s.mesos.createDisk(piece, mountDisk, "")
	if s.wait(time.Second); op.state() != finished {
		t.Errorf("the operation is %s", op.state())
	}
}
