package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/provider"
)

// namedWithData makes a volume as Stowage's commands do, with one file on it.
func (s scenario) namedWithData() *mesos.Resource {
	s.t.Helper()
	volume := s.expect(s.mesos.persist(s.expect(s.mesos.name(s.newDisk()), finished)), finished)
	if !s.runTask(volume) {
		s.t.Fatal("the task did not start")
	}
	s.rest()
	return volume
}

func (s scenario) holdOn(volume *mesos.Resource) naming.Reason {
	s.t.Helper()
	return naming.HoldOf(s.volume(volume.VolumeID())).Reason
}

// isBack fails unless the volume is on offer just as it was, but for the provider's ID.
func (s scenario) isBack(volume *mesos.Resource) {
	s.t.Helper()
	now := s.volume(volume.VolumeID())
	if now.ProviderId = volume.ProviderId; !now.Same(volume) {
		s.t.Fatalf("%s came back as %s", volume.Describe(), now.Describe())
	}
}

func (s scenario) warnings() (text string) {
	s.ask(func(p *provider.Provider) { text = strings.Join(p.Status().Warnings, "\n") })
	s.wait(time.Millisecond)
	return text
}

// withEachKeeper runs a test on a plugin that keeps identities, and on one that leaves them to the host.
func withEachKeeper(t *testing.T, test func(*testing.T, scenario)) {
	for _, keeps := range []bool{true, false} {
		t.Run(fmt.Sprint("plugin keeps identities: ", keeps), func(t *testing.T) {
			setup := usual()
			setup.can.KeepsIdentity = keeps
			test(t, newScenario(t, setup).rest())
		})
	}
}

var waysToLoseAnID = map[string]func(scenario){
	"a new agent ID": func(s scenario) {
		s.mesos.agentID = "another"
		s.mesos.forgetProvider()
	},
	"marked as gone": func(s scenario) {
		s.mesos.emit(&resourceprovider.Event{Type: resourceprovider.Event_TEARDOWN.Enum()})
		s.wait(time.Millisecond)
		s.mesos.forgetProvider()
	},
	"a lost store": func(s scenario) { s.emptyStore() },
}

func TestEachVolumeReturnsToItsOwnerOnceNothingHasItOpen(t *testing.T) {
	for way, lose := range waysToLoseAnID {
		t.Run(way, func(t *testing.T) {
			withEachKeeper(t, func(t *testing.T, s scenario) {
				idle, busy := s.namedWithData(), s.namedWithData()
				labelled := s.newDisk()
				labelled.Reservations = append(labelled.Reservations, &mesos.Resource_ReservationInfo{
					Type:   mesos.Resource_ReservationInfo_DYNAMIC.Enum(),
					Role:   new("storage/other"),
					Labels: mesos.LabelsOf(map[string]string{"task": "1"}),
				})
				s.mesos.apply(
					&mesos.Offer_Operation{
						Type:    mesos.Offer_Operation_RESERVE.Enum(),
						Reserve: &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{labelled}},
					},
				)
				foreign := s.expect(s.mesos.persist(labelled), finished)
				s.runTask(foreign)
				s.mesos.launch(busy)
				s.rest()

				lose(s)
				updates := s.mesos.updates
				for s.start(); s.mesos.updates == updates; {
					s.wait(time.Millisecond)
				}
				// A client would take a name that is missing from the first update for a free one.
				s.isBack(idle)
				s.rest()
				raw := s.volume(foreign.VolumeID())
				if last := raw.LastReservation(); raw.Source().GetType() != mesos.Resource_DiskInfo_Source_RAW ||
					last.GetRole() != "storage/other" ||
					last.Labels != nil {
					t.Errorf("another framework's volume came back as %v", raw)
				}
				if s.holdOn(busy) != naming.Withheld || !strings.Contains(s.warnings(), "process 42") {
					t.Errorf("the open volume has the hold %q, and the warnings are %q", s.holdOn(busy), s.warnings())
				}

				s.endOrphans()
				s.rest()
				s.isBack(busy)
				if !s.runTask(s.volume(busy.VolumeID())) || s.files(busy) != 3 || s.warnings() != "" {
					t.Errorf("the volume has %d files, and the warnings are %q", s.files(busy), s.warnings())
				}
			})
		})
	}
}

func TestAVolumeStaysWithheldWhileItsUsersCannotBeFound(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.namedWithData()
	s.inject(fault{method: "Users", times: 1000})
	waysToLoseAnID["a new agent ID"](s)
	s.wait(time.Minute)
	if hold := s.holdOn(volume); hold != naming.Withheld {
		t.Errorf("its hold is %q", hold)
	}
	s.plugin.faults = nil
	s.rest().isBack(volume)
}

func TestNoTaskGetsAVolumeWhoseOwnerCannotBeRecorded(t *testing.T) {
	setup := usual()
	setup.can.KeepsIdentity = true
	s := newScenario(t, setup).rest()
	s.inject(fault{method: "SetIdentity", code: codes.Internal, times: 1000})
	volume := s.expect(s.mesos.persist(s.newDisk()), finished)
	if s.runTask(volume) {
		t.Error("a task started")
	}
	if s.plugin.faults = nil; !s.runTask(volume) {
		t.Error("no task can start although the plugin is well again")
	}
}

func TestAVolumeWithADamagedIdentityIsOfferedToNobody(t *testing.T) {
	withEachKeeper(t, func(t *testing.T, s scenario) {
		damaged, sound := s.namedWithData(), s.namedWithData()
		v := s.plugin.volumes[damaged.VolumeID()]
		v.data[0].role = ""
		v.identity, s.plugin.hostIdentities[v.id] = []byte("noise"), []byte("noise")
		s.emptyStore()
		s.rest().isBack(sound)
		if hold := s.holdOn(damaged); hold != naming.Unconfirmed {
			t.Errorf("its hold is %q", hold)
		}
	})
}

// handOver gives a volume another name and other data, as its owner's DESTROY and another's CREATE would.
func (s scenario) handOver(volume *mesos.Resource) *mesos.Resource {
	s.t.Helper()
	bare := s.expect(s.mesos.unreserve(s.expect(s.mesos.unpersist(volume), finished)), finished)
	next := s.expect(s.mesos.persist(s.expect(s.mesos.name(bare), finished)), finished)
	s.runTask(next)
	s.rest()
	return next
}

func TestARestoreGivesNoVolumeToAnEarlierOwner(t *testing.T) {
	withEachKeeper(t, func(t *testing.T, s scenario) {
		unchanged, foreign, first, deleted := s.namedWithData(), s.withData(), s.namedWithData(), s.namedWithData()
		s.backUpStore()
		second, later := s.handOver(first), s.namedWithData()
		s.mesos.hold(deleted, naming.Hold{Reason: naming.Purge})
		s.rest()
		provider := s.mesos.providerID

		s.restoreStore()
		s.start()
		s.wait(time.Minute)
		for _, volume := range []*mesos.Resource{unchanged, foreign, second, later} {
			s.isBack(volume)
		}
		if s.mesos.providerID != provider {
			t.Error("the provider has another ID")
		}
		if slices.ContainsFunc(s.mesos.offer(), func(r *mesos.Resource) bool {
			return r.VolumeID() == deleted.VolumeID()
		}) {
			t.Error("a deleted volume is on offer")
		}
	})
}

func TestARestoreHoldsBackAVolumeThatItCannotConfirm(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.namedWithData()
	s.backUpStore()
	clear(s.plugin.hostIdentities)
	s.restoreStore()
	if hold := s.rest().holdOn(volume); hold != naming.Unconfirmed {
		t.Fatalf("its hold is %q", hold)
	}
	s.mesos.hold(s.volume(volume.VolumeID()), naming.Hold{Reason: naming.Undelete, Name: naming.Of(volume)})
	if !s.rest().runTask(s.volume(volume.VolumeID())) || s.files(volume) != 2 {
		t.Errorf("after the undelete it has %d files", s.files(volume))
	}
}

func TestADiskThatChangedHandsInAnotherHostIsNotGivenToItsOldOwner(t *testing.T) {
	setup := usual()
	setup.can.KeepsIdentity = true
	s := newScenario(t, setup).rest()
	first := s.namedWithData()
	// The store from before stands in for that of a host which the disk has left, and comes back to.
	s.backUpStore()
	second := s.handOver(first)
	s.reboot()
	s.store.buckets = copyOfBuckets(s.backup)
	s.plugin.volumes[first.VolumeID()].data[0].role = ""
	s.rest()
	if s.runTask(first) {
		t.Error("the old owner's task started")
	}
	s.rest().isBack(second)
}

func TestIdentitiesMoveToAPluginThatLearnsToKeepThem(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.namedWithData()
	s.plugin.can.KeepsIdentity = true
	s.wait(time.Minute)
	if len(s.plugin.hostIdentities[volume.VolumeID()]) > 0 {
		t.Error("the host still has a copy, which would go stale")
	}
	s.emptyStore()
	s.rest().isBack(volume)
}

func TestARestoredVolumeIsAttachedAfterARemovalThatFailed(t *testing.T) {
	s := newScenario(t, usual()).rest()
	id := s.newDisk().VolumeID()
	s.rest().backUpStore()
	s.restoreStore()
	s.rest().inject(fault{method: "NodeUnpublish", code: codes.Internal})
	s.expect(s.mesos.destroyDisk(s.volume(id)), failed)
	if !s.runTask(s.expect(s.mesos.persist(s.rest().volume(id)), finished)) {
		t.Error("the task did not start")
	}
}
