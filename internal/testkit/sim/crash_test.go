package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/stowage/stowage/mesos"
)

// insist sends an operation again for as long as it is dropped, as a framework would.
func (s scenario) insist(send func() *operation) *mesos.Resource {
	s.t.Helper()
	for {
		op := send()
		if s.rest(); op.state() != dropped {
			return s.expect(op, finished)
		}
	}
}

func (s scenario) liveAWholeLife() {
	s.t.Helper()
	s.rest()
	id := s.insist(func() *operation { return s.mesos.createDisk(s.pool("fast", 64), mountDisk, "") }).VolumeID()
	volume := s.insist(func() *operation { return s.mesos.persist(s.volume(id)) })
	for s.files(volume) < 2 {
		s.runTask(volume)
		s.rest()
	}
	s.insist(func() *operation { return s.mesos.unpersist(s.volume(id)) })
	if n := s.files(volume); n != 0 {
		s.t.Fatalf("DESTROY left %d files", n)
	}
	s.insist(func() *operation { return s.mesos.destroyDisk(s.volume(id)) })
	if len(s.plugin.volumes) != 0 || s.plugin.made != 1 || s.poolMB("fast") != 1024 {
		s.t.Fatalf("%d volumes were made, %d are left, and the pool has %v MB",
			s.plugin.made, len(s.plugin.volumes), s.poolMB("fast"))
	}
}

// The provider is killed just before and just after each commit, call and message of a volume's life, in turn.
func TestAKillAtEveryPointLosesAndLeaksNothing(t *testing.T) {
	quiet := usual()
	quiet.interval = 0
	undisturbed := newScenario(t, quiet)
	undisturbed.liveAWholeLife()
	if undisturbed.boundaries < 60 {
		t.Fatalf("a whole life has only %d points to crash at", undisturbed.boundaries)
	}
	for _, cause := range []error{errCrash, errPowerCut} {
		for point := 1; point <= undisturbed.boundaries; point++ {
			t.Run(fmt.Sprint(cause, " at ", point), func(t *testing.T) {
				s := newScenario(t, quiet)
				s.crashIn, s.crashAs = point, cause
				s.liveAWholeLife()
				if s.crashIn > 0 {
					t.Error("the crash never came")
				}
			})
		}
	}
}

func TestAWorkersRestartSendsNoStateAndDropsNothing(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.withData()
	s.rest()
	updates := s.mesos.updates
	s.crash(errCrash)
	create, task := s.mesos.createDisk(s.pool("fast", 64), mountDisk, ""), s.mesos.launch(volume)
	s.wait(5 * time.Second)
	s.rest()
	if create.state() != finished || !task.running || s.mesos.updates != updates {
		t.Errorf("the operation is %s, the task runs: %v, and %d UPDATE_STATEs were sent",
			create.state(), task.running, s.mesos.updates-updates)
	}
}

func TestATerminalStatusIsTheSameAfterAReboot(t *testing.T) {
	s := newScenario(t, usual()).rest()
	s.mesos.loseAcknowledgements = 1
	op := s.mesos.createDisk(s.pool("fast", 64), mountDisk, "")
	s.expect(op, finished)
	s.reboot()
	s.rest()
	// The model compares each repeat with the first.
	if op.reported != 2 {
		t.Errorf("the status was sent %d times, want 2", op.reported)
	}
}

func TestANewAgentIDWithOperationsPendingKeepsEveryVolume(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.withData()
	s.mesos.loseAcknowledgements = 1
	unacknowledged := s.newDisk()
	s.inject(fault{method: "CreateVolume", kind: hangAfter})
	s.mesos.createDisk(s.pool("fast", 64), mountDisk, "")
	s.wait(time.Second)

	s.mesos.agentID = "another"
	s.mesos.forgetProvider()
	s.rest()
	for _, id := range []string{volume.VolumeID(), unacknowledged.VolumeID(), "vol-3"} {
		if kind := s.volume(id).Source().GetType(); kind != mesos.Resource_DiskInfo_Source_RAW {
			t.Errorf("%s came back as %s", id, kind)
		}
	}
	if s.files(volume) != 1 || s.poolMB("fast") != 1024-3*64 {
		t.Errorf("%d files are left, and %v MB of pool", s.files(volume), s.poolMB("fast"))
	}
}
