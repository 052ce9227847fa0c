package core

import (
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// The world fails each of these tests if a member is launched beside an old writer, or on another volume than it had.

const deleting = "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete, whenDeleted: Delete}\n"

var single = edit(db, "replicas: 3", "replicas: 1")

func (w *world) wantHeld(reason naming.Reason, names ...string) {
	w.t.Helper()
	if got := w.heldFor(reason); !slices.Equal(got, names) {
		w.t.Fatalf("held for %s are %v, want %v", reason, got, names)
	}
}

func (w *world) wantWait(member, reason string) {
	w.t.Helper()
	w.run(100)
	w.wantLog("")
	w.wantReason(member, schedulerapi.Waiting, reason)
}

func (w *world) wantNoReplacement(member, refusal string) {
	w.t.Helper()
	if _, err := w.replace(member); err == nil || !strings.Contains(err.Error(), refusal) {
		w.t.Fatalf("got %v, want a refusal with %q", err, refusal)
	}
}

func (w *world) runUntilAHoldIsSent() {
	w.t.Helper()
	for range 100 {
		if w.freshSurvey(); len(w.holds) > 0 {
			return
		}
		w.roundWithoutSurvey()
	}
	w.t.Fatalf("no hold is sent: %+v", w.core.Services())
}

func (w *world) mustReplace(member string) {
	w.t.Helper()
	_, err := w.replace(member)
	w.must(err)
}

func TestAMemberReturnsUnderANewAgentIDOnceItsOldTaskHasEnded(t *testing.T) {
	for name, prepare := range map[string]func(*world){
		"unreachable for ever": func(w *world) { w.newAgentID(w.hosts[0], false) },
		"unknown for ever":     func(w *world) { w.forgetful = true; w.newAgentID(w.hosts[0], false) },
		"declared gone":        func(w *world) { w.newAgentID(w.hosts[0], true) },
		"store lost too":       func(w *world) { w.newAgentID(w.hosts[0], false); w.loseStore(); w.apply(single, shared) },
	} {
		t.Run(name, func(t *testing.T) {
			w := settled(t, 1, single, shared)
			w.addHost(4, 1024)
			prepare(w)
			for _, member := range []string{"db-0", "shared-0"} {
				if w.wantWait(member,
					"stowage doctor names that process"); strings.Contains(w.member(member).Reason, "replace") {
					t.Errorf("the advice is: %s", w.member(member).Reason)
				}
				w.wantNoReplacement(member, "its data is in reach")
			}
			w.endOrphans()
			w.settle()
			w.wantLog("launch db-0, launch shared-0")
		})
	}
}

func TestAMemberFollowsItsVolumeToANewProviderIDOrHost(t *testing.T) {
	w := settled(t, 1, single)
	h := w.hosts[0]
	w.newProviderID(h)
	w.run(200)
	w.wantLog("")
	w.endTask(h.tasks[0], mesos.TaskState_TASK_FAILED)
	w.settle()
	w.wantLog("launch db-0")

	w.setProviderUp(h, false)
	w.movePool(h)
	w.run(100)
	w.wantLog("")
	w.setProviderUp(h, true)
	w.settle()
	if w.wantLog("launch db-0"); w.member("db-0").Host != h.name {
		t.Errorf("db-0 is %+v", w.member("db-0"))
	}
}

func TestOfTwoCopiesOfAPoolTheOneThatRunsIsKept(t *testing.T) {
	for _, pulled := range []bool{false, true} {
		w := settled(t, 1, single)
		w.addHost(4, 1024)
		first, second := w.hosts[0], w.hosts[1]
		w.forced["db-0"] = true
		for _, disk := range first.disks.List() {
			if disk = disk.Clone(); disk.IsPersistent() {
				disk.ProviderId = second.disks.List()[0].ProviderId
				second.disks.Add(disk)
			}
		}
		w.updateState(second)
		if first.diskPulled = pulled; pulled {
			w.endTask(first.tasks[0], mesos.TaskState_TASK_FAILED)
		}
		w.replaceable["data-db-0"] = true
		for range 200 {
			w.round()
			w.replaceable["data-db-0"] = true
		}
		w.wantHeld(naming.Superseded, "data-db-0")
		if home := w.hostOf("db-0"); (home == second) != pulled || slices.ContainsFunc(home.disks.List(), naming.Held) || !w.core.Idle() {
			t.Errorf("with the disk pulled (%v), db-0 is %+v", pulled, w.member("db-0"))
		}
	}
}

func TestAVolumeThatWasGivenUpIsSupersededAndNeverChosen(t *testing.T) {
	for name, forget := range map[string]func(*world){
		"store kept": func(*world) {},
		"store lost": func(w *world) { w.loseStore(); w.apply(single) },
	} {
		t.Run(name, func(t *testing.T) {
			w := settled(t, 2, single)
			old := w.hostOf("db-0")
			w.setReachable(old, false)
			w.mustReplace("db-0")
			w.settle()
			w.wantLog("launch db-0")
			current := w.hostOf("db-0")
			w.endTask(current.tasks[0], mesos.TaskState_TASK_FAILED)
			w.setReachable(current, false)
			w.newAgentID(old, false)
			w.endOrphans()
			forget(w)
			w.wantWait("db-0", "out of reach")
			w.wantHeld(naming.Superseded, "data-db-0")
			w.setReachable(current, true)
			w.settle()
			w.wantLog("launch db-0")
		})
	}
}

func TestDataThatReturnsBeforeItsReplacementIsMadeIsTaken(t *testing.T) {
	w := settled(t, 1, single)
	w.setReachable(w.hosts[0], false)
	w.mustReplace("db-0")
	w.run(20)
	before := w.volumeIDs["data-db-0"]
	w.setReachable(w.hosts[0], true)
	w.settle()
	if w.wantHeld(naming.Superseded); w.volumeIDs["data-db-0"] != before {
		t.Error("db-0 got an empty volume")
	}
}

func TestReplaceRefusesWhileTheDataIsInReach(t *testing.T) {
	w := settled(t, 2, db, "kind: StatefulSet\nname: web\ncommand: serve\n")
	w.wantNoReplacement("db-1", "stowage restart db-1")
	w.setProviderUp(w.hostOf("db-1"), false)
	w.wantNoReplacement("db-1", "its data is in reach")
	w.mustReplace("web-0")
	w.settle()
	w.wantLog("kill web-0, launch web-0")
}

func TestADeletePolicyUsesTheTrashAndSaysWhatGoes(t *testing.T) {
	w := settled(t, 1, db+deleting)
	before := w.volumeIDs["data-db-2"]
	preview := w.core.Apply(schedulerapi.Apply{Specs: []spec.Service{w.decode(single + deleting)}, DryRun: true}).Changes[0]
	if !slices.Equal(preview.Deletes, []string{"data-db-1", "data-db-2"}) ||
		!strings.Contains(preview.Notes[0], "trash: data-db-1, data-db-2") {
		t.Errorf("the preview is %+v", preview)
	}
	w.apply(single + deleting)
	w.settle()
	w.wantHeld(naming.Trash, "data-db-1", "data-db-2")

	w.undelete("data-db-2")
	w.run(200)
	w.apply(db + deleting)
	w.settle()
	if w.wantHeld(naming.Trash, "data-db-1"); w.volumeIDs["data-db-2"] != before {
		t.Error("db-2 did not take up its undeleted volume")
	}
	if deletes := w.core.Services()[0].RemovalDeletes; !slices.Equal(deletes,
		[]string{"data-db-0", "data-db-1", "data-db-2"}) {
		t.Errorf("removal would delete %v", deletes)
	}
	w.remove("db")
	w.settle()
	w.wantHeld(naming.Trash, "data-db-0", "data-db-1", "data-db-1", "data-db-2")
}

func TestAnUndeleteThatTheSchedulerMissedIsNotUndone(t *testing.T) {
	w := settled(t, 1, single+deleting)
	w.remove("db")
	w.runUntilAHoldIsSent()
	w.receiveHold()
	w.carryOutHolds(w.hosts[0])
	w.undelete("data-db-0")
	w.restartScheduler()
	w.settle()
	w.run(100)
	w.wantHeld(naming.Trash)
}

func TestAnAcceptedHoldIsNotSentAgainTooSoon(t *testing.T) {
	w := settled(t, 1, single+deleting)
	w.remove("db")
	w.runUntilAHoldIsSent()
	// The master takes the hold, and does not show it.
	w.core.Held(w.holds[0], false, nil)
	accepted := w.now
	w.holds = nil
	w.runUntilAHoldIsSent()
	if waited := w.now.Sub(accepted); waited < framework.HoldRetry {
		t.Errorf("it was sent again after %s", waited)
	}
}

func TestAFullHostNamesItsTrashAndPurgesNothing(t *testing.T) {
	w := newWorld(t, 1, 4, 100)
	w.apply(single + deleting)
	w.settle()
	w.remove("db")
	w.settle()
	w.log = nil
	w.apply(single)
	w.wantWait("db-0",
		"the trash holds 64 MiB of it: see stowage volume ls --trash, and free it with stowage volume rm --purge")
	w.wantHeld(naming.Trash, "data-db-0")
}

func TestAWantedMemberWaitsForAVolumeThatWasTakenFromIt(t *testing.T) {
	w := settled(t, 2, single)
	w.endTask(w.liveTasks()[0], mesos.TaskState_TASK_FAILED)
	w.trash("data-db-0")
	w.wantWait("db-0", "stowage volume undelete data-db-0")
	w.undelete("data-db-0")
	w.settle()
	w.wantLog("launch db-0")

	w.endTask(w.liveTasks()[0], mesos.TaskState_TASK_FAILED)
	w.changeVolume("data-db-0", func(*mesos.Resource) *mesos.Resource { return nil })
	w.wantWait("db-0", "its pool is missing")
	w.mustReplace("db-0")
	w.settle()
	w.wantLog("launch db-0")
}

func TestAScaledDownMemberWhoseVolumeWasRemovedGetsANewOne(t *testing.T) {
	w := settled(t, 1, db)
	w.apply(single)
	w.settle()
	w.trash("data-db-1")
	w.changeVolume("data-db-2", func(*mesos.Resource) *mesos.Resource { return nil })
	w.allowDeleting(w.specs["db"], 1)
	w.apply(db)
	w.settle()
	w.wantLog("kill db-2, kill db-1, launch db-1, launch db-2")
}

func TestNoVolumeIsMadeWhileItMayExistOutOfSight(t *testing.T) {
	for reason, hide := range map[string]func(*world, *simHost, bool){
		"the agent host0 is unreachable":      (*world).setReachable,
		"the provider local on host0 is down": (*world).setProviderUp,
	} {
		t.Run(reason, func(t *testing.T) {
			w := settled(t, 1, single)
			w.addHost(4, 1024)
			w.endTask(w.liveTasks()[0], mesos.TaskState_TASK_FAILED)
			hide(w, w.hosts[0], false)
			w.historyLost = true
			w.loseStore()
			w.apply(single)
			w.wantWait("db-0", reason+"; if you know that it does not, stowage apply --force")

			w.must(w.tryRequest(schedulerapi.Apply{Force: true}, edit(single, "db", "new")))
			w.run(20)
			w.wantLog("launch new-0")
			hide(w, w.hosts[0], true)
			w.settle()
			w.wantLog("launch db-0")
		})
	}
}

func TestAForcedRemovalKeepsTheClaimOnDataOutOfReach(t *testing.T) {
	w := settled(t, 1, single+deleting)
	w.addHost(4, 1024)
	w.setReachable(w.hosts[0], false)
	outcome, err := w.command(w.core.Remove, schedulerapi.Target{Name: "db", Force: true})
	if err != nil || !strings.Contains(outcome.Message, "volumes are kept") {
		t.Fatalf("got %+v and %v", outcome, err)
	}
	w.must(w.tryRequest(schedulerapi.Apply{Force: true}, single))
	w.wantWait("db-0", "the volume data-db-0 is on host0")
}

func TestAHalfMadeVolumeDoesNotWaitForAnAgentIDThatIsGone(t *testing.T) {
	for steps := range 4 {
		w := newWorld(t, 1, 4, 1024)
		w.apply(single)
		w.run(steps)
		w.allocate()
		w.deliverAndFlush()
		w.newAgentID(w.hosts[0], false)
		w.endOrphans()
		w.settle()
	}
}

func TestAfterADroppedReservationNoMemberTouchesThePoolForAWhile(t *testing.T) {
	w := newWorld(t, 1, 4, 1024)
	h := w.hosts[0]
	w.apply(single)
	w.freshSurvey()
	w.allocate()
	w.deliverAndFlush()
	w.finishOperation(h, mesos.OperationState_OPERATION_DROPPED)
	w.deliverAndFlush()
	dropped := w.now
	w.apply(edit(single, "db", "other"))
	for w.now.Sub(dropped) < framework.HoldRetry {
		if w.round(); len(w.namedDisks()) > 0 {
			t.Fatalf("after %s there is %v", w.now.Sub(dropped), w.namedDisks())
		}
	}
	w.settle()
}
