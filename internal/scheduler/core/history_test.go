package core

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/mesos"
)

func (w *world) rollBack(to string) (schedulerapi.RolledBack, error) {
	w.freshSurvey()
	w.excuse()
	reply, err := w.core.Rollback(schedulerapi.Rollback{Name: "db", To: to})
	if err == nil {
		w.specs["db"] = reply.After
	}
	w.flush()
	return reply, err
}

func (w *world) wantHistory(want ...string) {
	w.t.Helper()
	revisions, err := w.core.History("db")
	w.must(err)
	var got []string
	for _, r := range revisions {
		got = append(got, fmt.Sprintf("%d %s complete=%t members=%d %v to=%d",
			r.Number, r.Spec.StatefulSet.Command, r.Complete, r.Members, r.Changed, r.RollbackTo))
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("got %q, want %q", got, want)
	}
}

func TestARollbackReturnsToTheLastRevisionThatWorked(t *testing.T) {
	w := settled(t, 2, checked)
	if _, err := w.rollBack(""); err == nil || !strings.Contains(err.Error(), "no earlier revision") {
		t.Fatalf("a rollback of the first revision: %v", err)
	}
	for _, bad := range []string{"fail", "sick"} {
		w.apply(edit(checked, "serve", bad))
		w.run(40)
	}
	w.restartScheduler()
	w.run(4)
	w.wantHistory("1 serve complete=true members=2 [] to=0", "2 fail complete=false members=0 [command] to=0",
		"3 sick complete=false members=1 [command] to=0")

	w.log = nil
	_, err := w.rollBack("")
	w.must(err)
	w.settle()
	w.wantLog("kill db-2, launch db-2")
	w.wantHistory("1 serve complete=true members=0 [] to=0", "2 fail complete=false members=0 [command] to=0",
		"3 sick complete=false members=0 [command] to=0", "4 serve complete=true members=3 [command] to=1")
	for to, refusal := range map[string]string{"": "no earlier revision", "9": `no revision "9"`} {
		if _, err := w.rollBack(to); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Errorf("a rollback to %q: %v", to, err)
		}
	}
	if reply, err := w.rollBack(w.member("db-0").Version); err != nil || reply.Action != schedulerapi.Unchanged {
		t.Errorf("a rollback to the current version: %+v, %v", reply, err)
	}
}

func TestARollbackRemovesNoMemberAndBringsBackNoPolicy(t *testing.T) {
	w := settled(t, 2, edit(db, "replicas: 3", "replicas: 1")+"persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}\n")
	first := w.member("db-0").Version
	w.apply(edit(db, "serve", "next"))
	w.settle()
	w.apply(edit(db, "serve", "next", "64MiB", "128MiB"))
	reply, err := w.rollBack("")
	w.must(err)
	set := reply.After.StatefulSet
	if set.Command != "serve" || set.Replicas != 3 || set.Templates[0].Size != 128<<20 || set.Retention.WhenDeleted != "" ||
		reply.Revision[:8] != first {
		t.Errorf("the rollback to %s gives %+v with the revision %s", first, set, reply.Revision)
	}
}

func TestTheRevisionThatWorkedOutlastsAnyNumberThatFail(t *testing.T) {
	w := settled(t, 1, checked)
	for i := range 2 * revisionsKept {
		w.apply(edit(checked, "serve", "sick") + fmt.Sprintf("env: {TRY: %d}\n", i))
	}
	revisions, _ := w.core.History("db")
	if reply, err := w.rollBack(""); err != nil || reply.To != 1 || len(revisions) != revisionsKept {
		t.Errorf("with %d revisions: %+v, %v", len(revisions), reply, err)
	}
	w.remove("db")
	w.settle()
	if left := w.store[historyBucket]; len(left) > 0 {
		t.Errorf("rm leaves %s", left)
	}
}

func TestRestartsAndEventsOutlastTheScheduler(t *testing.T) {
	w := settled(t, 2, db)
	w.order(w.core.Restart, "db-1")
	w.settle()
	failed := w.taskOf("db-1")
	w.endTask(failed, mesos.TaskState_TASK_FAILED)
	w.settle()
	for range eventsKept {
		w.order(w.core.Restart, "db-2")
		w.settle()
	}
	w.restartScheduler()
	w.settle()
	if m := w.member("db-1"); m.Restarts != 1 || m.LastExit.TaskID != failed.GetTaskId().GetValue() || w.member("db-2").Restarts != 0 {
		t.Errorf("db-1 is %+v", m)
	}
	messages := func(filter schedulerapi.EventFilter) (all []string) {
		for _, event := range w.core.Events(filter) {
			all = append(all, event.Message)
		}
		return all
	}
	want := []string{
		"made the volume data-db-1 on host1", "db-1 is running on host1", "stopping db-1, because a restart was asked for",
		"db-1 has stopped", "db-1 is running on host1", "db-1: its task failed", "db-1 is running on host1",
	}
	for _, filter := range []schedulerapi.EventFilter{{Member: "db-1"}, {Host: "host1"}} {
		if got := messages(filter); !slices.Equal(got, want) {
			t.Errorf("%+v: got %q", filter, got)
		}
	}
	if got := messages(schedulerapi.EventFilter{Volume: "data-db-1"}); !slices.Equal(got, want[:1]) {
		t.Errorf("the volume's events are %q", got)
	}
	if got := messages(schedulerapi.EventFilter{Member: "db-2"}); len(got) != eventsKept {
		t.Errorf("db-2 keeps %q", got)
	}
}
