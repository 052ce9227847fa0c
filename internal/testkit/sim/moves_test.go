package sim

import (
	"testing"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/provider"
)

func TestAMoveWhoseTargetIsLostInTheSwitchEndsOnlyByForce(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.namedWithData()
	s.plugin.volumes[volume.VolumeID()].lostTarget = true
	s.startJob(&record.Job{Id: "a-move", Kind: record.Job_MOVE, VolumeIds: []string{volume.VolumeID()}})
	s.wait(time.Second)
	s.expect(s.mesos.hold(s.volume(volume.VolumeID()), naming.Hold{Reason: naming.Move, Job: "a-move"}), finished)
	s.wait(time.Hour)

	var refusal error
	s.ask(func(p *provider.Provider) { refusal = p.CancelJob("a-move") })
	if s.wait(time.Minute); refusal == nil || s.holdOn(volume) != naming.Move {
		t.Fatalf("a cancel gave %v, and left the hold %q", refusal, s.holdOn(volume))
	}
	s.ask(func(p *provider.Provider) { refusal = p.AbandonJob("a-move") })
	if s.wait(time.Hour); refusal != nil || s.holdOn(volume) != naming.Superseded {
		t.Fatalf("a forced cancel gave %v, and left the hold %q", refusal, s.holdOn(volume))
	}
	s.request(volume, naming.Hold{Reason: naming.Undelete, Name: naming.Of(volume)})
	if !s.runTask(s.volume(volume.VolumeID())) || s.files(volume) != 2 {
		t.Errorf("it has %d files", s.files(volume))
	}
}

func TestAHoldForNoMoveIsEnded(t *testing.T) {
	s := newScenario(t, usual()).rest()
	volume := s.namedWithData()
	if hold := s.request(volume, naming.Hold{Reason: naming.Move, Job: "gone"}).holdOn(volume); hold != "" {
		t.Errorf("its hold is %q", hold)
	}
}
