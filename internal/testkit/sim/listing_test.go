package sim

import (
	"testing"
	"time"
)

// In each of these, the plugin repeats itself for several listings before anything changes.

func (s scenario) listAgain() { s.wait(3 * s.interval) }

func TestEachChangeInALongUnchangedListingIsSeen(t *testing.T) {
	s := newScenario(t, usual())
	id := s.preExisting(64 * megabyte)
	v := s.rest().plugin.volumes[id]
	for _, context := range []map[string]string{{"a": "b"}, {"a": "c"}, {"c": "a"}, {"c": "a", "d": "e"}, {"c": "e", "d": "a"}, {"ce": "", "d": "a"}} {
		v.context = context
		s.listAgain()
		for key, want := range context {
			if got := s.volume(id).Source().GetMetadata(); got.Get(key) != want || len(got.GetLabels()) != len(context) {
				t.Fatalf("the metadata is %v, want %v", got, context)
			}
		}
	}
	v.bytes = 32 * megabyte
	if s.listAgain(); s.volume(id).Bytes() != v.bytes {
		t.Fatalf("the volume is still %s", s.volume(id).Describe())
	}

	delete(s.plugin.volumes, id)
	other := s.plugin.add("", v.bytes).id
	if s.listAgain(); s.mesos.offered(id) != nil || s.mesos.offered(other) == nil {
		t.Fatalf("after one volume replaced another, the total is %s", resourceList(s.mesos.total.List()))
	}
	s.plugin.volumes[id] = v
	s.listAgain()
	s.wantRaw(id)
}

func TestASizeThatAReservationHeldBackFollowsItsEnd(t *testing.T) {
	s := newScenario(t, usual())
	id := s.preExisting(64 * megabyte)
	s.expect(s.rest().mesos.reserve(s.volume(id)), finished)
	s.plugin.volumes[id].bytes = 32 * megabyte
	if s.listAgain(); s.volume(id).Bytes() != 64*megabyte {
		t.Fatalf("the reserved volume became %s", s.volume(id).Describe())
	}
	s.expect(s.mesos.unreserve(s.volume(id)), finished)
	if s.listAgain(); s.volume(id).Bytes() != 32*megabyte {
		t.Fatalf("the volume is still %s", s.volume(id).Describe())
	}
}

func TestAContextThatAPersistentVolumeHeldBackFollowsItsEnd(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.withData()
	s.plugin.volumes[volume.VolumeID()].context = map[string]string{"slot": "moved"}
	s.listAgain()
	s.expect(s.mesos.unpersist(volume), finished)
	if s.listAgain(); s.volume(volume.VolumeID()).Source().GetMetadata().Get("slot") != "moved" {
		t.Fatalf("the disk is still %v", s.volume(volume.VolumeID()))
	}
}

func TestASizeThatADiskHeldBackFollowsANewAgentID(t *testing.T) {
	s := newScenario(t, usual()).rest()
	id := s.newDisk().VolumeID()
	s.plugin.volumes[id].bytes = 32 * megabyte
	s.listAgain()
	s.mesos.agentID = "another"
	s.mesos.forgetProvider()
	if s.wait(time.Minute); s.volume(id).Bytes() != 32*megabyte {
		t.Fatalf("the volume is still %s", s.volume(id).Describe())
	}
}
