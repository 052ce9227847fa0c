package core

import (
	"errors"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

func (w *world) putSecret(value string) schedulerapi.SecretChange {
	w.t.Helper()
	change, err := w.core.PutSecret(schedulerapi.PutSecret{Name: "pw", Value: []byte(value)})
	w.must(err)
	w.flush()
	return change
}

// deliveryTo lets a member's task run, and returns what the scheduler then wants to send it.
func (w *world) deliveryTo(member string) Delivery {
	w.t.Helper()
	w.run(20)
	task := w.taskOf(member)
	w.core.Handle(&schedulerpb.Event{Type: schedulerpb.Event_UPDATE.Enum(), Update: &schedulerpb.Event_Update{Status: &mesos.TaskStatus{
		TaskId: task.TaskId, State: mesos.TaskState_TASK_RUNNING.Enum(),
		ContainerStatus: &mesos.ContainerStatus{ContainerId: &mesos.ContainerID{Value: &member}},
	}}})
	w.core.planAll()
	if len(w.core.out.Deliveries) != 1 {
		w.t.Fatalf("%s gets the deliveries %+v", member, w.core.out.Deliveries)
	}
	defer w.flush()
	return w.core.out.Deliveries[0]
}

func (w *world) wantDelivered(member, value string) {
	w.t.Helper()
	delivery := w.deliveryTo(member)
	if got := string(delivery.Provisions[0].Data); got != value {
		w.t.Fatalf("%s gets %q, want %q", member, got, value)
	}
	w.core.Delivered(delivery.Task, nil)
	w.flush()
}

func TestAMemberGetsTheSecretOfItsOwnRevision(t *testing.T) {
	w := newWorld(t, 2, 4, 1024)
	w.settle()
	w.putSecret("old")
	w.apply(db + "secrets: [{name: pw, env: PW}]\n")

	// A member is not ready without its secrets, and a delivery outlasts a failure and a restart.
	w.core.Delivered(w.deliveryTo("db-0").Task, errors.New("the agent refuses"))
	w.wantReason("db-0", schedulerapi.Starting, "cannot be given its secrets and files: the agent refuses")
	w.flush()
	w.restartScheduler()
	w.wantDelivered("db-0", "old")
	w.wantLog("launch db-0")
	w.wantDelivered("db-1", "old")
	w.wantDelivered("db-2", "old")
	w.settle()
	w.wantLog("launch db-1, launch db-2")

	if change := w.putSecret("old"); change.Action != schedulerapi.Unchanged {
		t.Errorf("the same value gave %+v", change)
	}
	w.putSecret("new")
	w.run(20)
	w.wantLog("kill db-2, launch db-2")
	w.restartScheduler()
	w.run(20)
	w.endTask(w.taskOf("db-0"), mesos.TaskState_TASK_FAILED)
	w.wantDelivered("db-0", "old")
	for _, member := range []string{"db-2", "db-1", "db-0"} {
		w.wantDelivered(member, "new")
		w.run(40)
	}
	w.settle()
	if stored := string(w.store[secretBucket]["pw"]); strings.Contains(stored, `"b2xk"`) || !strings.Contains(stored, `"bmV3"`) {
		t.Errorf("the store has %s", stored)
	}
}
