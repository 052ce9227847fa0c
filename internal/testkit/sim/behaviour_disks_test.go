package sim

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/stowage/stowage/mesos"
)

// The tests in the behaviour files are those that e2e/mesos-behaviours.md names.

// untimed is usual without periodic reconciliation, so that no timer can make up for a missing trigger.
func untimed() setup {
	s := usual()
	s.interval = 0
	return s
}

// afterEachRestart runs a test for each way in which the agent and the provider can start again.
func afterEachRestart(t *testing.T, test func(s scenario, restart func())) {
	for name, restart := range map[string]func(*world){
		"agent":    func(w *world) { w.mesos.disconnect() },
		"provider": func(w *world) { w.crash(errCrash) },
		"both":     func(w *world) { w.crash(errPowerCut) },
		"reboot":   (*world).reboot,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, untimed())
			test(s, func() {
				restart(s.world)
				s.rest()
			})
		})
	}
}

// preExisting gives the plugin a volume of its own, out of its free space.
func (s scenario) preExisting(bytes int64) string {
	s.plugin.free -= bytes
	return s.plugin.add("", bytes).id
}

func (s scenario) wantRaw(id string) {
	s.t.Helper()
	if source := s.volume(id).Source(); source.GetType() != mesos.Resource_DiskInfo_Source_RAW || source.Profile != nil {
		s.t.Fatalf("%s is %v, want a RAW disk without a profile", id, source)
	}
}

// wantOnlyPool checks that no volume is left, and that all the space is one pool.
func (s scenario) wantOnlyPool(profile string) {
	s.t.Helper()
	if s.rest(); len(s.plugin.volumes) > 0 || s.mesos.total.Len() != 1 || s.poolMB(profile) != float64(s.capacityMB) {
		s.t.Fatalf("the plugin has %d volumes, and the total is %s",
			len(s.plugin.volumes), resourceList(s.mesos.total.List()))
	}
}

// destroyAtOnce sends all that undoes a refined MOUNT disk, without waiting in between.
func (s scenario) destroyAtOnce(disk *mesos.Resource) {
	s.t.Helper()
	create := s.mesos.persist(disk)
	destroy := s.mesos.unpersist(create.info.Converted()...)
	unreserve := s.mesos.unreserve(destroy.info.Converted()...)
	for _, op := range []*operation{create, destroy, unreserve, s.mesos.destroyDisk(unreserve.info.Converted()[0])} {
		s.expect(op, finished)
	}
	s.wantOnlyPool("fast")
}

func (s scenario) refinedDisk() *mesos.Resource {
	s.t.Helper()
	reserve := s.mesos.reserve(s.pool("fast", 64))
	return s.expect(s.mesos.createDisk(reserve.info.Converted()[0], mountDisk, ""), finished)
}

func TestAProviderWithNothingSubscribesWithAnEmptyTotal(t *testing.T) {
	afterEachRestart(t, func(s scenario, restart func()) {
		s.plugin.free = 0
		s.preExisting(0)
		// The model takes a listed volume that is not offered for a leak, so it is not asked to rest with one.
		s.start()
		if s.wait(time.Minute); !s.mesos.connected() || s.mesos.total.Len() > 0 || s.plugin.calls["ListVolumes"] == 0 {
			s.t.Fatalf("connected is %t, and the total %s", s.mesos.connected(), resourceList(s.mesos.total.List()))
		}
		clear(s.plugin.volumes)
		if restart(); s.mesos.total.Len() > 0 || s.mesos.registrations != 1 {
			s.t.Fatalf("%d provider IDs, and the total %s", s.mesos.registrations, resourceList(s.mesos.total.List()))
		}
	})
}

func TestSizesBelowAMegabyteAreExact(t *testing.T) {
	const half = 512 << 10
	s := newScenario(t, untimed())
	s.plugin.free = 2 * half
	id := s.preExisting(half)
	s.rest()
	made := s.expect(s.mesos.createDisk(s.pool("fast", s.poolMB("fast")), mountDisk, ""), finished)
	if offered, asked := s.volume(id).Bytes(), s.plugin.volumes[made.VolumeID()].bytes; offered != half || asked != half {
		t.Errorf("the volume is offered as %d bytes, and the pool made one of %d", offered, asked)
	}
}

func TestAPoolAppearsWithItsProfile(t *testing.T) {
	s := newScenario(t, untimed())
	if s.setProfiles(); s.rest().mesos.total.Len() > 0 {
		t.Fatalf("without a profile the total is %s", resourceList(s.mesos.total.List()))
	}
	s.setProfiles("new")
	s.wantOnlyPool("new")
}

func TestPipelinedOperationsMakeAndUnmakeADisk(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	disk := s.volume(s.refinedDisk().VolumeID())
	source := disk.Source()
	if source.GetType() != mountDisk || source.GetVendor() != "test.plugin.default" || source.GetProfile() != "fast" ||
		source.GetMount().GetRoot() != "./csi/test.plugin/default/mounts" || source.GetMetadata().Get("slot") != "1" ||
		disk.LastReservation().GetRole() != role+"/child" || s.plugin.volumes[source.GetId()] == nil {
		t.Fatalf("the disk is %v", disk)
	}
	s.destroyAtOnce(disk)
}

func TestADiskOutlastsARestartThatBringsMoreCapacity(t *testing.T) {
	afterEachRestart(t, func(s scenario, restart func()) {
		disk := s.rest().refinedDisk()
		s.rest()
		s.capacityMB, s.plugin.free = s.capacityMB+100, s.plugin.free+100*megabyte
		if restart(); !s.volume(disk.VolumeID()).Same(disk) || s.poolMB("fast") != 1124-64 {
			s.t.Fatalf("the total is %s", resourceList(s.mesos.total.List()))
		}
		s.destroyAtOnce(disk)
	})
}

func TestAChangedContextReachesADiskButNotAPersistentVolume(t *testing.T) {
	afterEachRestart(t, func(s scenario, restart func()) {
		disk, volume := s.rest().newDisk(), s.withData()
		s.rest()
		for _, v := range s.plugin.volumes {
			v.context = map[string]string{"slot": "moved"}
		}
		restart()
		now := s.volume(disk.VolumeID()).Source()
		if now.GetType() != mountDisk || now.GetMetadata().Get("slot") != "moved" ||
			!s.volume(volume.VolumeID()).Same(volume) ||
			s.mesos.total.Len() != 3 {
			s.t.Fatalf("the total is %v", s.mesos.total.List())
		}
	})
}

func TestAVolumeListedTwiceIsOfferedOnce(t *testing.T) {
	afterEachRestart(t, func(s scenario, restart func()) {
		id := s.preExisting(1024 * megabyte)
		s.inject(fault{method: "ListVolumes", kind: lie, times: 100})
		s.rest()
		if restart(); s.mesos.total.Len() != 1 || s.volume(id).Bytes() != 1024*megabyte {
			s.t.Fatalf("the total is %s", resourceList(s.mesos.total.List()))
		}
	})
}

func TestAReplacedProfileKeepsItsDisksAndLosesItsPool(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	disk := s.expect(s.mesos.createDisk(s.pool("fast", 512), mountDisk, ""), finished)
	if disk.Bytes() != 512*megabyte || s.poolMB("fast") != 512 {
		t.Fatalf("the total is %s", resourceList(s.mesos.total.List()))
	}
	oldPool, oldVersion := s.pool("fast", 512), s.mesos.version
	s.setProfiles("next")
	s.rest()
	oldVersion, s.mesos.version = s.mesos.version, oldVersion
	late := s.mesos.createDisk(oldPool, mountDisk, "")
	s.mesos.version = oldVersion
	s.expect(late, dropped)
	if s.rest(); !s.volume(disk.VolumeID()).Same(disk) || s.poolMB("fast") != 0 || s.poolMB("next") != 512 {
		t.Fatalf("the total is %s", resourceList(s.mesos.total.List()))
	}
	if converted := s.expect(s.mesos.destroyDisk(disk), finished); converted != nil {
		t.Fatalf("the disk became %s", converted.Describe())
	}
	s.wantOnlyPool("next")
}

func TestAnOperationThatOutrunsTheNewsOfAWithdrawnProfileFails(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	// An UPDATE_STATE waits for a lull in speculative operations, and the version stands until then.
	s.mesos.reserve(s.pool("fast", 1))
	s.wait(time.Millisecond)
	s.setProfiles("next")
	s.wait(time.Millisecond)
	op := s.mesos.createDisk(s.pool("fast", 64), mountDisk, "")
	if s.expect(op, failed); !strings.Contains(op.status.GetMessage(), `no profile "fast"`) || s.plugin.made > 0 {
		t.Fatalf("%d volumes were made, and the status says: %s", s.plugin.made, op.status.GetMessage())
	}
}

func TestVolumesOutlastTheAgentsID(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	var ids []string
	for _, op := range []*operation{s.mesos.createDisk(s.pool("fast", 400), mountDisk, ""), s.mesos.createDisk(s.pool("fast", 624), mountDisk, "")} {
		volume := s.expect(s.mesos.persist(s.expect(op, finished)), finished)
		if ids = append(ids, volume.VolumeID()); !s.runTask(volume) {
			t.Fatal("the task did not start")
		}
	}
	oldID := s.rest().mesos.providerID
	s.mesos.agentID = "another"
	s.mesos.forgetProvider()
	s.setProfiles("fast", "other")
	if s.rest(); s.mesos.providerID == oldID {
		t.Fatal("the provider kept its ID")
	}
	s.wantRaw(ids[1])

	s.expect(s.mesos.createDisk(s.volume(ids[0]), mountDisk, "other"), failed)
	s.rest().wantRaw(ids[0])
	volume := s.expect(s.mesos.persist(s.expect(s.mesos.createDisk(s.volume(ids[0]), mountDisk, "fast"), finished)),
		finished)
	if !s.runTask(volume) || s.files(volume) != 2 {
		t.Fatalf("after a second task the volume has %d files", s.files(volume))
	}

	s.expect(s.rest().mesos.destroyDisk(s.volume(ids[1])), finished)
	if s.rest(); s.plugin.volumes[ids[1]] != nil || s.poolMB("fast") != 624 {
		t.Fatalf("the total is %s", resourceList(s.mesos.total.List()))
	}
}

func TestABlockDiskCannotBePersistent(t *testing.T) {
	s := newScenario(t, untimed())
	s.setProfiles("block")
	disk := s.expect(s.mesos.createDisk(s.rest().pool("block", 64), mesos.Resource_DiskInfo_Source_BLOCK, ""), finished)
	if source := disk.Source(); source.GetType() != mesos.Resource_DiskInfo_Source_BLOCK || source.GetId() == "" ||
		source.GetProfile() != "block" {
		t.Fatalf("the disk is %v", disk)
	}
	s.expect(s.mesos.persist(disk), failed)
	if now := s.rest().volume(disk.VolumeID()); !now.Same(disk) {
		t.Fatalf("the disk is offered as %s", now.Describe())
	}
}

func TestPreExistingVolumesAreImportedAndDestroyed(t *testing.T) {
	s := newScenario(t, untimed())
	first, second := s.preExisting(100*megabyte), s.preExisting(200*megabyte)
	s.rest().wantRaw(first)
	s.expect(s.mesos.createDisk(s.volume(second), mountDisk, "unknown"), failed)
	s.rest().wantRaw(second)
	disk := s.expect(s.mesos.createDisk(s.volume(first), mountDisk, "fast"), finished)
	if source := disk.Source(); source.GetType() != mountDisk || source.GetProfile() != "fast" || source.GetId() != first {
		t.Fatalf("imported as %v", disk)
	}
	for _, op := range []*operation{s.mesos.destroyDisk(disk), s.mesos.destroyDisk(s.volume(second))} {
		s.expect(op, finished)
	}
	s.wantOnlyPool("fast")
}

func TestADiskThatCannotBeDeletedIsOfferedAgain(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	disk := s.newDisk()
	s.inject(fault{method: "DeleteVolume", kind: failBefore, code: codes.FailedPrecondition})
	s.expect(s.mesos.destroyDisk(disk), failed)
	if now := s.rest().volume(disk.VolumeID()); !now.Same(disk) {
		t.Fatalf("the disk is offered as %s", now.Describe())
	}
	// A plugin that no longer has the volume has done what was asked.
	s.inject(fault{method: "DeleteVolume", kind: failAfter, code: codes.NotFound})
	s.expect(s.mesos.destroyDisk(disk), finished)
	s.wantOnlyPool("fast")
}

func TestThePluginIsAskedAgainAtEachInterval(t *testing.T) {
	timed := usual()
	timed.interval = 15 * time.Second
	s := newScenario(t, timed).rest()
	listings, capacities := s.plugin.calls["ListVolumes"], s.plugin.calls["GetCapacity"]
	s.wait(4 * timed.interval)
	if l, c := s.plugin.calls["ListVolumes"]-listings, s.plugin.calls["GetCapacity"]-capacities; l != 4 || c != 4 {
		t.Fatalf("four intervals saw %d listings and %d capacities", l, c)
	}
}
