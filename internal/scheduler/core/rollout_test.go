package core

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/mesos"
)

const checked = db + "healthCheck: {command: ok}\n"

func (w *world) taskOf(member string) *simTask {
	w.t.Helper()
	tasks := w.liveTasks()
	i := slices.IndexFunc(tasks, func(task *simTask) bool { return task.GetName() == member })
	if i < 0 {
		w.t.Fatalf("%s has no task", member)
	}
	return tasks[i]
}

// runDying lets time pass, in which each task with the command "dies" fails once it has run for a lifetime.
func (w *world) runDying(span, lifetime time.Duration) {
	for end := w.now.Add(span); w.now.Before(end); w.round() {
		for _, task := range w.liveTasks() {
			m := w.core.byTask[task.GetTaskId().GetValue()]
			if task.GetCommand().GetValue() == "dies" && m != nil && m.Task.running() &&
				w.now.Sub(m.Task.Started) >= lifetime {
				w.endTask(task, mesos.TaskState_TASK_FAILED)
			}
		}
	}
}

func (w *world) wantCommands(command string, members ...string) {
	w.t.Helper()
	for _, member := range members {
		if got := w.taskOf(member).GetCommand().GetValue(); got != command {
			w.t.Fatalf("%s runs %q, not %q, after %v", member, got, command, w.log)
		}
	}
}

func (w *world) wantTrouble(member string, trouble schedulerapi.Trouble, reason string) {
	w.t.Helper()
	if got := w.member(member); got.Trouble != trouble || !strings.Contains(got.Reason, reason) ||
		trouble != "" && got.Settled {
		w.t.Fatalf("got %+v, want the trouble %q with %q", got, trouble, reason)
	}
}

func TestARevisionThatDiesAfterItsCheckStopsAtTheFirstMember(t *testing.T) {
	for name, good := range map[string]string{"checked": checked, "unchecked": db, "parallel": checked + "podManagementPolicy: Parallel\n"} {
		t.Run(name, func(t *testing.T) {
			w := settled(t, 2, good)
			w.apply(edit(good, "serve", "dies"))
			w.runDying(9*time.Second, 7*time.Second)
			w.wantTrouble("db-2", schedulerapi.StuckUpdate, "its task failed")
			for range 20 {
				w.restartScheduler()
				w.runDying(13*time.Second, 7*time.Second)
				w.wantTrouble("db-0", "", "")
			}
			w.wantTrouble("db-2", schedulerapi.CrashLoop, "times in a row")
			w.wantCommands("serve", "db-0", "db-1")

			w.apply(edit(good, "serve", "mended"))
			w.wantTrouble("db-2", "", "")
			w.settle()
			w.wantCommands("mended", "db-0", "db-1", "db-2")
		})
	}
}

func TestAnUpdatedMemberMustStayReadyWithoutABreak(t *testing.T) {
	w := settled(t, 1, checked)
	w.apply(checked + "minReadySeconds: 20\n")
	w.run(10)
	w.wantLog("")
	w.apply(edit(checked, "serve", "next") + "minReadySeconds: 20\n")
	w.run(36)
	w.wantReason("db-2", schedulerapi.Running, "stay ready for 20s")
	task := w.taskOf("db-2")
	for _, healthy := range []bool{false, true} {
		w.sendTaskStatus(task.GetTaskId(), task.state, false)
		w.events[len(w.events)-1].Update.Status.Healthy = &healthy
	}
	w.run(36)
	w.wantLog("kill db-2, launch db-2")
	w.run(10)
	w.wantLog("kill db-1, launch db-1")
}

func TestARevisionThatOutlivesItsTrialHoldsUpTheRestOnceItDies(t *testing.T) {
	w := settled(t, 1, checked)
	w.apply(edit(checked, "serve", "dies"))
	w.runDying(10*time.Minute, 15*time.Second)
	w.wantCommands("serve", "db-0")
}

func TestAMemberKeepsItsRevisionUntilItsTurn(t *testing.T) {
	for name, test := range map[string]struct{ good, bad string }{
		"never healthy": {checked, edit(checked, "serve", "sick")},
		"fits nowhere":  {db, edit(db, "serve", "next") + "cpus: 100\n"},
		"other volumes": {db, edit(db, "serve", "next", "name: data, size: 64MiB", "name: log, size: 64MiB, profile: fast")},
		"no host":       {web + "replicas: 3\n", edit(web, "serve", "next") + "replicas: 3\nplacement: {label: ssd}\n"},
	} {
		t.Run(name, func(t *testing.T) {
			w := settled(t, 2, edit(test.good, "name: web", "name: db"))
			w.apply(edit(test.bad, "name: web", "name: db"))
			w.run(70)
			w.wantTrouble("db-2", schedulerapi.StuckUpdate, "held up the update")
			w.unchecked = true // the model knows only the newest spec
			w.endTask(w.taskOf("db-0"), mesos.TaskState_TASK_FAILED)
			w.deliverAndFlush()
			w.restartScheduler()
			w.run(20)
			_, err := w.command(w.core.Restart, schedulerapi.Target{Name: "db-1"})
			w.must(err)
			w.run(20)
			w.wantCommands("serve", "db-0", "db-1")

			w.apply(edit(test.good, "name: web", "name: db", "serve", "mended"))
			w.settle()
			w.wantCommands("mended", "db-0", "db-1", "db-2")
			if earlier := w.core.services["db"].Earlier; len(earlier) > 0 {
				t.Errorf("the store still holds %v", earlier)
			}
		})
	}
}

func TestAGoodRevisionHealsASetThatWasBadFromTheStart(t *testing.T) {
	for _, command := range []string{"fail", "sick", "dies"} {
		for _, policy := range []string{"OrderedReady", "Parallel"} {
			w, good := newWorld(t, 2, 4, 1024), checked+"podManagementPolicy: "+policy+"\n"
			w.unchecked = true
			w.apply(edit(good, "serve", command))
			w.runDying(2*time.Minute, 5*time.Second)
			w.apply(good)
			w.runDying(time.Minute, 5*time.Second)
			w.wantCommands("serve", "db-0", "db-1", "db-2")
			w.wantTrouble("db-0", "", "")
		}
	}
}

func TestACrashLoopIsReportedUntilTheMemberStaysUp(t *testing.T) {
	for member, text := range map[string]string{"web-0": web, "shared-0": shared} {
		w := settled(t, 1, text)
		for range crashLoopAfter {
			w.wantTrouble(member, "", "")
			w.endTask(w.taskOf(member), mesos.TaskState_TASK_FAILED)
			w.run(8)
		}
		w.wantTrouble(member, schedulerapi.CrashLoop, "failed 3 times in a row")
		w.settle()
		w.wantTrouble(member, "", "")
	}
}

func TestAMemberThatCouldNotStartAgainIsNotStopped(t *testing.T) {
	w := settled(t, 1, web+"replicas: 2\nhealthCheck: {command: ok}\n")
	first := w.taskOf("web-0")
	w.sendTaskStatus(first.GetTaskId(), first.state, false)
	w.events[len(w.events)-1].Update.Status.Healthy = new(false)
	w.run(2)
	_, replaceErr := w.replace("web-1")
	_, restartErr := w.command(w.core.Restart, schedulerapi.Target{Name: "web-1"})
	for _, err := range []error{replaceErr, restartErr} {
		if err == nil || !strings.Contains(err.Error(), "would wait for web-0") {
			t.Errorf("got %v", err)
		}
	}
	w.wantLog("")
	_, err := w.command(w.core.Restart, schedulerapi.Target{Name: "web-1", Force: true})
	w.must(err)
	w.wantLog("kill web-1")

	w = settled(t, 1, web)
	w.freshSurvey()
	w.core.Hosts[0].Drained = true
	if _, err := w.core.Replace(schedulerapi.Target{Name: "web-0", Force: true}); err == nil ||
		!strings.Contains(err.Error(), "no available host") {
		t.Errorf("on a drained host, got %v", err)
	}
	if _, err := w.core.Restart(schedulerapi.Target{Name: "web"}); err == nil {
		t.Error("the whole set restarts on a drained host")
	}
}
