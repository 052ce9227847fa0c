package sim

import (
	"maps"
	"testing"
	"time"

	"github.com/stowage/stowage/mesos"
)

// crowded has so many persistent volumes, each of which a task has used.
func crowded(t testing.TB, volumes int) (scenario, []*mesos.Resource) {
	roomy := usual()
	roomy.capacityMB = 1 << 20
	s := newScenario(t, roomy).rest()
	s.tracing = false
	var used []*mesos.Resource
	for range volumes {
		used = append(used, s.withData())
	}
	return s.rest(), used
}

func TestACreateIsTwoCommitsAndItsAcknowledgementAThird(t *testing.T) {
	for _, volumes := range []int{1, 50} {
		s, _ := crowded(t, volumes)
		commits, writes := s.store.commits, s.store.writes
		s.newDisk()
		reported := s.store.commits - commits
		if s.rest(); reported != 2 || s.store.commits-commits != 3 || s.store.writes-writes != 8 {
			t.Errorf("among %d volumes: %d commits before the status, %d in all, with %d writes",
				volumes, reported, s.store.commits-commits, s.store.writes-writes)
		}
	}
}

func TestABurstSharesCommits(t *testing.T) {
	slowDisk := usual()
	slowDisk.commitLatency = time.Millisecond
	s := newScenario(t, slowDisk).rest()
	commits, piece := s.store.commits, s.pool("fast", 8)
	for range 100 {
		s.mesos.createDisk(piece, mountDisk, "")
	}
	if s.rest(); len(s.plugin.volumes) != 100 || s.store.commits-commits > 10 {
		t.Errorf("%d volumes took %d commits", len(s.plugin.volumes), s.store.commits-commits)
	}
}

func TestAnIdleProviderWritesAndSendsNothing(t *testing.T) {
	s, _ := crowded(t, 3)
	commits, updates, listings := s.store.commits, s.mesos.updates, s.plugin.calls["ListVolumes"]
	s.wait(10 * time.Minute)
	if s.store.commits != commits || s.mesos.updates != updates || s.plugin.calls["ListVolumes"]-listings != 60 {
		t.Errorf("%d commits, %d updates, %d listings",
			s.store.commits-commits, s.mesos.updates-updates, s.plugin.calls["ListVolumes"]-listings)
	}
}

func TestRepeatingPublishedVolumesMakesNoCommitAndNoCall(t *testing.T) {
	s, used := crowded(t, 200)
	for _, volume := range used[1:] {
		s.mesos.tasks = append(s.mesos.tasks, &launch{volume: volume, running: true})
	}
	commits, want := s.store.commits, maps.Clone(s.plugin.calls)
	want["Inspect"] += len(used)
	task := s.mesos.launch(used[0])
	if s.wait(0); !task.running || s.store.commits != commits || !maps.Equal(s.plugin.calls, want) {
		t.Errorf("%d commits; the calls are %v, want %v", s.store.commits-commits, s.plugin.calls, want)
	}
}

// The times are the simulation's own, and the same on every machine.
func TestAfterARebootOffersAndWantedVolumesDoNotWait(t *testing.T) {
	const volumes, callsEach, latency = 100, 2, 50 * time.Millisecond
	s, used := crowded(t, volumes)
	back := func() (n int) {
		for _, v := range s.plugin.volumes {
			if v.atTarget {
				n++
			}
		}
		return n
	}
	s.callLatency = latency
	s.reboot()
	s.start()
	if s.wait(0); !s.mesos.connected() || back() > 0 {
		t.Fatal("the first offer waited for the plugin")
	}
	// Volumes come back in the order of their IDs, in which this one is last.
	task := s.mesos.launch(used[98])
	if s.wait(callsEach * latency); !task.running || back() > volumes/2 {
		t.Errorf("the wanted volume was not among the first: %d are back", back())
	}
	if s.wait(volumes*callsEach*latency/10 - callsEach*latency); back() != volumes {
		t.Errorf("in a tenth of the time that they take one by one, %d of %d are back", back(), volumes)
	}
}

func TestATrickleOfOperationsSharesCommitsOnceManyAreInFlight(t *testing.T) {
	s := newScenario(t, usual()).rest()
	s.agentLatency = 3 * time.Millisecond
	commits, piece := s.store.commits, s.pool("fast", 1)
	for range 400 {
		s.mesos.createDisk(piece, mountDisk, "")
		s.wait(time.Millisecond)
	}
	if s.rest(); len(s.plugin.volumes) != 400 || s.store.commits-commits > 100 {
		t.Errorf("%d volumes took %d commits", len(s.plugin.volumes), s.store.commits-commits)
	}
}
