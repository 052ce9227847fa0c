package core

import (
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/mesos"
)

func (w *world) order(run func(schedulerapi.Target) (schedulerapi.Outcome, error), name string) {
	w.t.Helper()
	_, err := w.command(run, schedulerapi.Target{Name: name})
	w.must(err)
}

func TestAStoppedMemberStaysDownAndLeavesTheOthersAlone(t *testing.T) {
	w := settled(t, 2, db+"persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}\n")
	w.order(w.core.Stop, "db-0")
	w.settle()
	w.restartScheduler()
	w.settle()
	w.wantLog("kill db-0")
	w.wantReason("db-0", schedulerapi.Stopped, "stowage start db-0")

	w.endTask(w.taskOf("db-2"), mesos.TaskState_TASK_FAILED)
	w.settle()
	w.wantLog("launch db-2")
	for _, name := range []string{"db", "db-0"} {
		_, err := w.command(w.core.Restart, schedulerapi.Target{Name: name})
		if err == nil || !strings.Contains(err.Error(), "stowage start db-0") {
			t.Errorf("restart %s: %v", name, err)
		}
	}
	w.order(w.core.Start, "db-0")
	w.settle()
	w.wantLog("launch db-0")
}

func TestAWholeSetStopsDownwardsAndStartsUpwards(t *testing.T) {
	w := settled(t, 2, db)
	w.order(w.core.Stop, "db")
	w.wantLog("kill db-2")
	w.settle()
	w.wantLog("kill db-1, kill db-0")
	w.apply(edit(db, "serve", "next"))
	w.settle()
	w.wantTrouble("db-1", "", "")
	w.order(w.core.Start, "db")
	w.settle()
	w.wantLog("launch db-0, launch db-1, launch db-2")
	w.wantCommands("next", "db-0", "db-1", "db-2")
}

func TestAnUpdateWaitsForAStoppedMember(t *testing.T) {
	w := settled(t, 2, db)
	w.order(w.core.Stop, "db-1")
	w.settle()
	w.apply(edit(db, "serve", "next"))
	w.run(100)
	w.wantLog("kill db-1")
	w.wantTrouble("db-1", schedulerapi.StuckUpdate, "stowage start db-1")
	w.order(w.core.Start, "db-1")
	w.settle()
	w.wantLog("launch db-1, kill db-2, launch db-2, kill db-0, launch db-0")
}
