package core

import (
	"testing"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
)

const gated = checked + "ports: [sql]\nreadinessCheck: {tcp: {port: sql}}\n"

func (w *world) setReady(ready bool, members ...string) {
	for _, member := range members {
		task := w.taskOf(member)
		task.unready = !ready
		w.sendTaskStatus(task.GetTaskId(), task.state, true)
	}
	w.round()
}

func TestAMemberThatIsNotReadyHoldsUpTheOthersAndIsLeftRunning(t *testing.T) {
	w := newWorld(t, 2, 4, 1024)
	w.apply(edit(gated, "serve", "unready"))
	w.run(200)
	w.restartScheduler()
	w.run(10)
	w.wantLog("launch db-0")
	w.wantReason("db-0", schedulerapi.Starting, "yet to pass its readiness check")
	if got := w.member("db-0").FailingCheck; *got != (schedulerapi.FailingCheck{Kind: spec.Readiness, Detail: "the port takes no connection"}) {
		t.Errorf("the failing check is %+v", got)
	}
	w.apply(gated)
	w.settle()
	w.log = nil
	w.apply(edit(gated, "serve", "unready"))
	w.run(200)
	w.wantLog("kill db-2, launch db-2")
	w.wantTrouble("db-2", schedulerapi.StuckUpdate, "readiness check")
}

func TestAnUpdateDoesNotRestartTogetherMembersThatAreBrieflyUnready(t *testing.T) {
	w := settled(t, 2, gated+"podManagementPolicy: Parallel\n")
	w.setReady(false, "db-0", "db-1", "db-2")
	w.wantReason("db-1", schedulerapi.Unready, "fails its readiness check")
	w.apply(edit(gated, "serve", "next") + "podManagementPolicy: Parallel\n")
	w.run(10)
	w.wantLog("")
	w.setReady(true, "db-0", "db-1", "db-2")
	w.settle()
	w.wantLog("kill db-2, launch db-2, kill db-1, launch db-1, kill db-0, launch db-0")

	// Those that stay so are mended by the next revision.
	w.setReady(false, "db-0", "db-1", "db-2")
	w.apply(edit(gated, "serve", "mended") + "podManagementPolicy: Parallel\n")
	w.settle()
	w.wantCommands("mended", "db-0", "db-1", "db-2")
}
