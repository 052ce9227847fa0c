package core

import (
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const web = "kind: StatefulSet\nname: web\ncommand: serve\n"

func TestAfterATeardownAMemberStartsOnlyOnceItsTaskHasEnded(t *testing.T) {
	for name, then := range map[string]func(*world){
		"store kept": func(w *world) { w.restartScheduler() },
		"store lost": func(w *world) { w.loseStore(); w.apply(single, web) },
	} {
		t.Run(name, func(t *testing.T) {
			w := settled(t, 1, single, web)
			w.tearDown()
			then(w)
			w.run(2000)
			w.wantWait("db-0", "is still stopping on host0")
			w.wantWait("web-0", "is still stopping on host0")
			w.wantNoReplacement("db-0", "is still stopping")
			w.endOrphans()
			w.settle()
			w.wantLog("launch db-0, launch web-0")
		})
	}
}

func TestAnAgentThatCannotBeAskedIsNoEvidence(t *testing.T) {
	w := settled(t, 1, single)
	w.agentsRefuse = true
	w.tearDown()
	w.endOrphans()
	w.wantWait("db-0", "whose agent cannot be asked (401 Unauthorized)")
	w.mustReplace("db-0")
	w.replaceable["data-db-0"] = false
	w.settle()
	w.wantLog("launch db-0")

	w.tearDown()
	w.loseStore()
	w.apply(single)
	w.wantWait("db-0", "from before a teardown may still be stopping on host0")
	w.agentsRefuse = false
	w.wantWait("db-0", "is still stopping on host0")
}

func TestAfterALostStoreAMemberWithoutVolumesIsNotDoubled(t *testing.T) {
	w := settled(t, 1, web)
	w.addHost(4, 1024)
	w.forgetful = true
	w.setReachable(w.hosts[0], false)
	w.loseStore()
	w.apply(web)
	w.wantWait("web-0", "may have a task or newer data out of sight: the agent host0 is unreachable")
	w.setReachable(w.hosts[0], true)
	w.settle()
	w.wantLog("")
}

func TestARestoredStoreStopsDeletesAndRollsBackNothingUntilTheNextApply(t *testing.T) {
	w := settled(t, 2, single+deleting, shared)
	backup, current := w.backUp(), edit(db, "serve", "serve2")+deleting
	w.apply(current, edit(shared, "rw", "ro"))
	w.settle()
	w.log, w.pushError = nil, nil
	w.restore(backup)
	w.run(50)
	w.restartScheduler()
	w.run(200)
	w.wantLog("")
	w.wantHeld(naming.Trash)
	for _, member := range []string{"db-0", "db-2", "shared-0"} {
		w.wantReason(member, schedulerapi.Running, "comes from a backup")
	}
	if _, err := w.command(w.core.Scale, schedulerapi.Target{Name: "db", Replicas: 2}); err == nil ||
		!strings.Contains(err.Error(), "stowage apply") {
		t.Errorf("scale gave %v", err)
	}
	for _, member := range []string{"db-0", "shared-0"} {
		w.endTask(w.task(&mesos.TaskID{Value: new(w.member(member).TaskID)}), mesos.TaskState_TASK_FAILED)
		w.wantWait(member, "does not start until you apply the spec again")
	}
	w.apply(current)
	w.run(50)
	w.wantLog("launch db-0")
	w.apply(edit(shared, "rw", "ro"))
	w.settle()
	w.wantLog("launch shared-0")
}

func TestARestoredSetThatHasNotChangedKeepsRunning(t *testing.T) {
	w := settled(t, 1, single+deleting)
	w.restore(w.backUp())
	w.endTask(w.liveTasks()[0], mesos.TaskState_TASK_FAILED)
	w.settle()
	w.wantLog("launch db-0")
	w.remove("db")
	w.settle()
	w.wantHeld(naming.Trash)
}

func TestARestoredStoreDoesNotBringBackWhatWasRemovedOrReplaced(t *testing.T) {
	w := settled(t, 2, single, web)
	backup, old := w.backUp(), w.hostOf("db-0")
	w.remove("web")
	w.settle()
	w.setReachable(old, false)
	w.mustReplace("db-0")
	w.settle()
	w.log = nil
	w.newAgentID(old, true)
	w.endOrphans()
	w.restore(backup)
	w.wantWait("web-0", "comes from a backup")
	w.wantHeld(naming.Superseded, "data-db-0")
	if w.hostOf("db-0") == old {
		t.Errorf("db-0 is %+v", w.member("db-0"))
	}
}

func TestAVolumeThatWasHalfMadeInTheBackupIsFinishedIfATaskHasIt(t *testing.T) {
	w := newWorld(t, 1, 4, 1024)
	w.apply(single)
	var halfMade backup
	w.handle = func(event *schedulerpb.Event) {
		if claim := w.core.claims["data-db-0"]; claim != nil && claim.Operation != "" && claim.Step == mesos.Offer_Operation_CREATE {
			halfMade = w.backUp()
		}
		w.core.Handle(event)
	}
	w.settle()
	w.restore(halfMade)
	w.apply(single)
	w.settle()
	w.wantLog("launch db-0")
}
