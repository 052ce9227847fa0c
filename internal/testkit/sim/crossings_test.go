package sim

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/stowage/stowage/provider"
)

// overtaken sends an operation that crossed an UPDATE_STATE. The agent has applied it, and the master has undone it.
func (s scenario) overtaken(send func() *operation) *operation {
	current := s.mesos.version
	s.mesos.version = s.mesos.newUUID()
	defer func() { s.mesos.version = current }()
	return send()
}

func TestNoDiskOperationFinishesOnASourceThatTheAgentHasConverted(t *testing.T) {
	for _, crash := range []bool{false, true} {
		t.Run(fmt.Sprint("crash ", crash), func(t *testing.T) {
			s := newScenario(t, untimed()).rest()
			disk := s.newDisk()
			pool := s.pool("fast", 960)
			s.overtaken(func() *operation { return s.mesos.persist(disk) })
			s.overtaken(func() *operation { return s.mesos.reserve(pool) })
			if s.wait(time.Millisecond); crash {
				s.crash(errCrash)
				s.start()
			}
			destroy, create := s.mesos.destroyDisk(disk), s.mesos.createDisk(pool, mountDisk, "")
			s.expect(destroy, finished)
			s.expect(create, finished)
			s.rest()
		})
	}
}

func TestADroppedOperationDelaysNoOtherVolume(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	disk, other := s.newDisk(), s.newDisk()
	s.overtaken(func() *operation { return s.mesos.persist(disk) })
	op := s.mesos.destroyDisk(other)
	if s.wait(time.Millisecond); op.state() != finished {
		t.Errorf("the operation is %s", op.state())
	}
}

func TestANewVolumeMayTakeTheIDOfOneThatIsBeingDeleted(t *testing.T) {
	for name, test := range map[string]struct {
		deletion, creation fault
		crash              bool
	}{
		"the deletion's answer is lost": {deletion: fault{kind: hangAfter}},
		"a crash":                       {deletion: fault{kind: hangAfter}, creation: fault{kind: hangAfter}, crash: true},
		"the creation answers last":     {deletion: fault{kind: failAfter, code: codes.Unavailable}, creation: fault{kind: slowReply}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, untimed()).rest()
			s.plugin.reusesIDs = true
			old := s.newDisk()
			test.deletion.method = "DeleteVolume"
			s.inject(test.deletion)
			destroy := s.mesos.destroyDisk(old)
			s.wait(time.Millisecond)
			if test.creation.kind != failBefore {
				test.creation.method = "CreateVolume"
				s.inject(test.creation)
			}
			create := s.mesos.createDisk(s.pool("fast", 32), mountDisk, "")
			if s.wait(time.Millisecond); test.crash {
				s.crash(errCrash)
				s.start()
			}
			s.expect(destroy, finished)
			if !s.runTask(s.expect(s.mesos.persist(s.expect(create, finished)), finished)) ||
				len(s.rest().plugin.volumes) != 1 {
				t.Errorf("the new disk is of no use, or the plugin has %d volumes", len(s.plugin.volumes))
			}
		})
	}
}

func TestAReusedIDIsNotOfferedWhileItsNewVolumeIsBeingMade(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	s.plugin.reusesIDs, s.murky = true, true
	v := s.plugin.add("by hand", 32*megabyte)
	s.ask((*provider.Provider).Reconcile)
	s.rest()
	// The listing that follows the deletion comes after the next creation has had its effect.
	s.inject(fault{method: "ListVolumes", kind: hangBefore})
	s.expect(s.mesos.destroyDisk(s.volume(v.id)), finished)
	s.inject(fault{method: "CreateVolume", kind: hangAfter, times: 3})
	s.expect(s.mesos.createDisk(s.pool("fast", 64), mountDisk, ""), finished)
	s.rest()
}

func TestOnePluginsResourcesNeverReachAnother(t *testing.T) {
	s := newScenario(t, usual())
	v := s.plugin.add("by hand", 32*megabyte)
	s.murky = true
	s.rest().crash(errCrash)
	s.pluginType = "other.plugin"
	s.start()
	destroy, create := s.mesos.destroyDisk(s.volume(v.id)), s.mesos.createDisk(s.pool("fast", 64), mountDisk, "")
	s.expect(destroy, dropped)
	s.expect(create, dropped)
	if vendor := s.rest().newDisk().Source().GetVendor(); vendor != "other.plugin.default" {
		t.Errorf("a new disk is of %s", vendor)
	}
}

func TestAProviderThatRetiresAsItStartsStillWaitsForQuiet(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	s.crash(errCrash)
	s.mesos.resumeLatency = 10 * time.Millisecond
	s.start()
	retired := false
	s.ask(func(p *provider.Provider) {
		p.Retire()
		retired = true
		s.require(s.mesos.stream == nil || s.mesos.stream.closing, "Retire returned with the subscription open")
	})
	if s.wait(time.Minute); !retired {
		t.Error("Retire never returned")
	}
}

func TestNoTaskStartsOnAProviderThatIsRetiring(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	volume := s.withData()
	s.ask((*provider.Provider).Retire)
	if s.wait(time.Millisecond); s.runTask(volume) {
		t.Error("a task started on a volume whose plugin is about to be stopped")
	}
}

func TestADiskThatATaskHoldsKeepsItsMetadata(t *testing.T) {
	s := newScenario(t, usual()).rest()
	disk, other := s.newDisk(), s.withData()
	s.mesos.launch(disk)
	s.rest().plugin.volumes[disk.VolumeID()].context = map[string]string{"moved": "yes"}
	s.wait(time.Minute)
	if !s.volume(disk.VolumeID()).Same(disk) || !s.runTask(other) {
		t.Error("the disk is offered again under its task, or no other task can start")
	}
}

// The master offers the disk again at once, and a second operation on it would abort the agent until the correction.
func TestACrossedOperationIsCorrectedBeforeItsFrameworkCanRepeatIt(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	disk := s.newDisk()
	s.overtaken(func() *operation { return s.mesos.persist(disk) })
	before := s.mesos.updates
	if s.wait(10 * time.Millisecond); s.mesos.updates != before+1 {
		t.Errorf("%d updates followed", s.mesos.updates-before)
	}
}
