package core

import (
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/node/moveapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

// moveOf is a move of a member to the host that it is not on, of two.
func (w *world) moveOf(member string) (move schedulerapi.Move, from, to *simHost) {
	from = w.hostOf(member)
	to = w.hosts[1-slices.Index(w.hosts, from)]
	return schedulerapi.Move{Member: member, From: from.agent, To: to.agent, Order: moveapi.Order{ID: "move-" + member}}, from, to
}

func (w *world) beginMove(move schedulerapi.Move) error {
	w.freshSurvey()
	_, err := w.core.BeginMove(move)
	w.flush()
	return err
}

// pause asks until the member is idle, or for a while.
func (w *world) pause(move schedulerapi.Move) bool {
	if task := w.core.memberNamed(move.Member).Task; task != nil {
		w.upset[task.ID] = true
	}
	for range 50 {
		if w.core.Pause(move) {
			return true
		}
		w.round()
	}
	return false
}

func TestAMemberFollowsItsMovedVolumeEvenIfTheSourceThenDies(t *testing.T) {
	for _, sourceDies := range []bool{false, true} {
		w := settled(t, 2, db)
		move, from, to := w.moveOf("db-1")
		if w.must(w.beginMove(move)); !w.pause(move) {
			t.Fatal("it has not stopped")
		}
		w.flush()
		w.restartScheduler()
		w.run(10)
		w.wantReason("db-1", schedulerapi.Stopped, "once its volumes have moved")
		w.wantLog("kill db-1")

		var heir *mesos.Resource
		w.changeVolume("data-db-1", func(r *mesos.Resource) *mesos.Resource {
			heir = naming.Inherited(r, "data-db-1", w.core.Now(), r.VolumeID())
			heir.ProviderId.Value, heir.Disk.Source.Id = new("provider-"+to.name), new("heir")
			return naming.Hold{Reason: naming.Move, Job: move.Order.ID}.On(r, 1)
		})
		w.unchecked = true
		to.disks.Add(heir)
		w.updateState(to)
		w.setProviderUp(from, !sourceDies)
		w.core.Unpause(move, true)
		w.run(100)
		if w.hostOf("db-1") != to || len(w.heldFor(naming.Superseded)) > 0 || len(w.core.Moves()) > 0 {
			t.Errorf("db-1 is %+v, and these are superseded: %v", w.member("db-1"), w.heldFor(naming.Superseded))
		}
	}
}

func TestMovesTakeDownOneMemberAtATime(t *testing.T) {
	w := settled(t, 2, db)
	first, _, _ := w.moveOf("db-2")
	second, _, _ := w.moveOf("db-1")
	w.must(w.beginMove(first))
	w.must(w.beginMove(second))
	if !w.pause(first) || w.pause(second) {
		t.Fatal("want only the first to stop")
	}
	w.wantReason("db-1", schedulerapi.Running, "db-2 is not ready")
	w.core.Unpause(first, true)
	if !w.pause(second) {
		t.Fatal("the second has not stopped")
	}
	w.wantLog("kill db-2, launch db-2, kill db-1")

	// A user's stop outlasts the move.
	w.order(w.core.Stop, "db-1")
	w.core.Unpause(second, true)
	w.settle()
	w.wantReason("db-1", schedulerapi.Stopped, "stowage start db-1")
	if err := w.beginMove(first); err == nil || !strings.Contains(err.Error(), "db-1 is down") {
		t.Errorf("a move beside a stopped member: %v", err)
	}
}

func TestAMemberMovesOnlyWhereItCouldRun(t *testing.T) {
	for obstacle, text := range map[string]string{
		"does not match the placement": db + "placement: {hosts: [host0]}\n",
		"count_per_host":               edit(db, "replicas: 3", "replicas: 2") + "placement: {count_per_host: 1}\n",
	} {
		w := settled(t, 2, text)
		move, _, _ := w.moveOf("db-0")
		if err := w.beginMove(move); err == nil || !strings.Contains(err.Error(), obstacle) {
			t.Errorf("got %v, want %q", err, obstacle)
		}
	}
}
