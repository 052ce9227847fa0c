package engine

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const publishOK = resourceprovider.Call_UpdatePublishResourcesStatus_OK

func command(id, script string, resources ...*mesos.Resource) *mesos.TaskInfo {
	return &mesos.TaskInfo{
		Name:      &id,
		TaskId:    &mesos.TaskID{Value: &id},
		Command:   &mesos.CommandInfo{Value: &script},
		Resources: append(resources, mesos.Scalar("cpus", 1)),
	}
}

func (s *scheduler) launch(o *mesos.Offer, tasks ...*mesos.TaskInfo) {
	for _, task := range tasks {
		task.AgentId = cmp.Or(task.AgentId, o.AgentId)
	}
	s.accept(
		o,
		&mesos.Offer_Operation{
			Type:   mesos.Offer_Operation_LAUNCH.Enum(),
			Launch: &mesos.Offer_Operation_Launch{TaskInfos: tasks},
		},
	)
}

// taskStatus acknowledges statuses until one comes that is more than progress towards want.
func (s *scheduler) taskStatus(want mesos.TaskState) *mesos.TaskStatus {
	s.t.Helper()
	for {
		status := s.next(schedulerpb.Event_UPDATE).GetUpdate().GetStatus()
		if status.Uuid != nil {
			s.call(
				schedulerpb.Call_ACKNOWLEDGE,
				&schedulerpb.Call{
					Acknowledge: &schedulerpb.Call_Acknowledge{
						AgentId: status.AgentId,
						TaskId:  status.TaskId,
						Uuid:    status.Uuid,
					},
				},
			)
		}
		if status.GetState() == want {
			return status
		} else if status.GetState().Terminal() {
			s.t.Fatalf("got %v, want %s", status, want)
		}
	}
}

func (s *scheduler) kill(id string, grace time.Duration) {
	s.call(schedulerpb.Call_KILL, &schedulerpb.Call{Kill: &schedulerpb.Call_Kill{
		TaskId: &mesos.TaskID{
			Value: &id,
		},
		KillPolicy: &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(grace))}},
	}})
}

func (s *scheduler) path(task, name string) string {
	return fmt.Sprintf("/frameworks/%s/executors/%s/runs/latest/%s", s.info.Id.GetValue(), task, name)
}

func (s *scheduler) file(task, name string) string {
	_, data, _ := s.r.readFile(s.path(task, name), 0, nil)
	return string(data)
}

// withVolume offers a framework a persistent volume, and returns it with the directory behind it.
func (r *rig) withVolume() (p *testProvider, s *scheduler, volume *mesos.Resource, target string) {
	p = r.provider()
	volume, target = p.volume("a/b"), filepath.Join(r.WorkDir, "mounts", "a%2Fb", "target")
	must(r.t, os.MkdirAll(target, 0o755))
	must(r.t, p.state(list(volume)))
	return p, r.scheduler(frameworkInfo(role)), volume, target
}

func TestTaskRunsOnItsVolume(t *testing.T) {
	r := newRig(t)
	p, s, volume, target := r.withVolume()
	task := command("t",
		`echo $GREETING > data/f; test "$MESOS_SANDBOX" = "$PWD" && echo out; echo err >&2; ln -s /etc/passwd link; exit 3`,
		volume, ports(31000, 31000))
	task.Command.Environment = &mesos.Environment{
		Variables: []*mesos.Environment_Variable{{Name: new("GREETING"), Value: new("hello")}},
	}
	s.launch(s.offer(), task)
	if rest := s.offer(); has(rest, volume) || has(rest, ports(31000, 31000)) || !has(rest, ports(31001, 32000)) {
		t.Errorf("the rest is %v", rest)
	}
	if state := r.view(masterpb.Call_GET_TASKS).GetTasks.Tasks[0].GetState(); state != mesos.TaskState_TASK_STAGING {
		t.Errorf("before its volume is published, the task is %s", state)
	}
	if asked, err := p.answerPublish(publishOK); err != nil || len(asked) != 1 ||
		!proto.Equal(asked[0], volume.AllocatedTo(role)) {
		t.Fatal(asked, err)
	}
	s.taskStatus(mesos.TaskState_TASK_STARTING)
	s.taskStatus(mesos.TaskState_TASK_RUNNING)
	message := s.taskStatus(mesos.TaskState_TASK_FAILED).GetMessage()
	written, _ := os.ReadFile(filepath.Join(target, "f"))
	if got := string(written) + s.file("t",
		"stdout") + s.file("t", "stderr") + message; got != "hello\nout\nerr\nCommand exited with status 3" {
		t.Errorf("got %q", got)
	}
	if freed := s.offer(); !has(freed, volume, ports(31000, 31000)) {
		t.Errorf("the task freed %v", freed)
	}
	if size, data, err := r.readFile(s.path("t", "stdout"), 1, new(uint64(2))); size != 4 || string(data) != "ut" ||
		err != nil {
		t.Errorf("a part of stdout: %d %q %v", size, data, err)
	}
	for _, name := range []string{"absent", "link", "data/f", "../../../../../../../../state.db"} {
		_, _, err := r.readFile(s.path("t", name), 0, nil)
		wantStatus(t, err, http.StatusNotFound)
	}
}

func TestTaskDoesNotStartWithoutItsVolume(t *testing.T) {
	for name, fail := range map[string]func(*testProvider){
		"publishing fails": func(p *testProvider) {
			_, _ = p.answerPublish(resourceprovider.Call_UpdatePublishResourcesStatus_FAILED)
		},
		"the provider leaves": func(p *testProvider) { p.stream.Close() },
		"nothing is there": func(p *testProvider) {
			must(p.t, os.RemoveAll(p.r.WorkDir+"/mounts"))
			_, _ = p.answerPublish(publishOK)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, s, volume, _ := newRig(t).withVolume()
			s.launch(s.offer(), command("t", "true", volume))
			fail(p)
			if status := s.taskStatus(mesos.TaskState_TASK_FAILED); status.GetReason() != mesos.TaskStatus_REASON_CONTAINER_LAUNCH_FAILED {
				t.Error(status)
			}
		})
	}
}

func TestVolumeInUseIsNeverOffered(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		p, s, volume, _ := r.withVolume()
		s.launch(s.offer(), command("t", "true", volume))
		relabelled := volume.Clone()
		relabelled.Source().Metadata = mesos.LabelsOf(map[string]string{"new": "context"})
		must(t, p.state(list(relabelled)))
		if o := s.offer(); has(o, relabelled) {
			t.Fatalf("the offer is %v", o)
		}
		s.kill("t", 0)
		s.taskStatus(mesos.TaskState_TASK_KILLED)
		if o := s.offer(); !has(o, relabelled) || has(o, volume) {
			t.Errorf("the task freed %v", o)
		}
	})
}

func TestInvalidTasks(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		s := r.scheduler(frameworkInfo(role))
		for want, spoil := range map[string]func(*mesos.TaskInfo){
			"has a slash":           func(task *mesos.TaskInfo) { task.TaskId.Value = new("../t") },
			"more than was offered": func(task *mesos.TaskInfo) { task.Resources = list(ports(80, 80)) },
			"no resources":          func(task *mesos.TaskInfo) { task.Resources = nil },
			"no command":            func(task *mesos.TaskInfo) { task.Command = nil },
			"names agent":           func(task *mesos.TaskInfo) { task.AgentId = &mesos.AgentID{Value: new("other")} },
			"health check":          func(task *mesos.TaskInfo) { task.HealthCheck = &mesos.HealthCheck{} },
		} {
			task := command("t", "true")
			spoil(task)
			s.launch(s.offer(), task)
			if message := s.taskStatus(mesos.TaskState_TASK_ERROR).GetMessage(); !strings.Contains(message, want) {
				t.Errorf("got %q, want %q", message, want)
			}
		}
	})
}

func TestStatusIsRepeatedUntilAcknowledgedEvenAcrossARestart(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		s, task := r.scheduler(frameworkInfo(role)), command("t", "true")
		task.Command.Uris = []*mesos.CommandInfo_URI{{Value: new("file:///absent")}}
		s.launch(s.offer(), task)
		first, start := s.next(schedulerpb.Event_UPDATE), time.Now()
		for _, after := range []time.Duration{10 * time.Second, 30 * time.Second} {
			if again := s.next(schedulerpb.Event_UPDATE); !proto.Equal(again, first) || time.Since(start) != after {
				t.Errorf("after %v: %v", time.Since(start), again)
			}
		}
		r.restart()
		s = r.scheduler(s.info)
		if status := s.taskStatus(mesos.TaskState_TASK_FAILED); !proto.Equal(status, first.Update.Status) {
			t.Errorf("after a restart: %v", status)
		}
		s.none(schedulerpb.Event_UPDATE, time.Hour)
		must(
			t,
			r.Store.Scan(taskBucket, func(key string, _ []byte) error {
				return fmt.Errorf("the record of %s is left", key)
			}),
		)
		s.call(schedulerpb.Call_RECONCILE, &schedulerpb.Call{Reconcile: &schedulerpb.Call_Reconcile{
			Tasks: []*schedulerpb.Call_Reconcile_Task{{TaskId: task.TaskId, AgentId: r.agentID}, {TaskId: task.TaskId}},
		}})
		s.taskStatus(mesos.TaskState_TASK_GONE)
		s.taskStatus(mesos.TaskState_TASK_UNKNOWN)
	})
}

func TestKillGivesGraceAndThenForce(t *testing.T) {
	r := newRig(t)
	s := r.scheduler(frameworkInfo(role))
	polite := `(trap 'sleep 0.1; echo bye; exit' TERM; echo up; while :; do sleep 0.05; done) & wait`
	s.launch(s.offer(), command("polite", polite), command("deaf", `trap '' TERM; echo up; sleep 600`))
	testenv.Eventually(t, "both tasks", func() bool {
		return s.file("polite", "stdout")+s.file("deaf", "stdout") == "up\nup\n"
	})
	s.kill("deaf", time.Hour)
	s.kill("polite", time.Hour)
	if status := s.taskStatus(mesos.TaskState_TASK_KILLED); status.TaskId.GetValue() != "polite" ||
		s.file("polite", "stdout") != "up\nbye\n" {
		t.Errorf("%v, with the output %q", status, s.file("polite", "stdout"))
	}
	s.kill("deaf", 0)
	if message := s.taskStatus(mesos.TaskState_TASK_KILLED).
		GetMessage(); message != "Command terminated with signal Killed" {
		t.Error(message)
	}
}

func TestTasksEndWithTheirFramework(t *testing.T) {
	r := newRig(t)
	s := r.scheduler(frameworkInfo(role))
	s.launch(s.offer(), command("t", "sleep 600"))
	s.taskStatus(mesos.TaskState_TASK_RUNNING)
	s.stream.Close()
	testenv.Eventually(t, "the task's end", func() bool {
		return len(r.view(masterpb.Call_GET_TASKS).GetTasks.CompletedTasks) == 1
	})
	if o := r.scheduler(frameworkInfo(role)).offer(); !has(o, mesos.Scalar("cpus", 4)) {
		t.Errorf("the offer is %v", o)
	}
}

func TestHealthChecks(t *testing.T) {
	for _, kind := range []mesos.HealthCheck_Type{mesos.HealthCheck_COMMAND, mesos.HealthCheck_HTTP, mesos.HealthCheck_TCP} {
		t.Run(kind.String(), func(t *testing.T) {
			r, server := newRig(t), httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			defer server.Close()
			s, port := r.scheduler(frameworkInfo(role)), new(uint32(server.Listener.Addr().(*net.TCPAddr).Port))
			task := command("t", "sleep 600")
			task.HealthCheck = &mesos.HealthCheck{
				Type:                &kind,
				DelaySeconds:        new(0.0),
				IntervalSeconds:     new(0.01),
				ConsecutiveFailures: new(uint32(2)),
				Command: &mesos.CommandInfo{
					Shell:     new(false),
					Value:     new("test"),
					Arguments: []string{"test", "!", "-e", "sick"},
				},
				Http: &mesos.HealthCheck_HTTPCheckInfo{Port: port},
				Tcp:  &mesos.HealthCheck_TCPCheckInfo{Port: port},
			}
			s.launch(s.offer(), task)
			health := func(state mesos.TaskState) string {
				if status := s.taskStatus(state); status.Healthy != nil {
					return fmt.Sprint(status.GetHealthy(), " ")
				}
				return "unknown "
			}
			got := health(mesos.TaskState_TASK_RUNNING) + health(mesos.TaskState_TASK_RUNNING)
			server.Close()
			must(t, os.WriteFile(r.agentDir()+s.path("t", "sick"), nil, 0o644))
			got += health(
				mesos.TaskState_TASK_RUNNING) + health(mesos.TaskState_TASK_RUNNING) + health(mesos.TaskState_TASK_KILLED)
			if got != "unknown true false false false " {
				t.Errorf("the task's health went: %s", got)
			}
		})
	}
}

func TestTaskRunsAsItsUser(t *testing.T) {
	testenv.NeedRoot(t)
	p, s, volume, _ := newRig(t).withVolume()
	task := command("t", "touch data/f own && id -un", volume)
	task.Command.User = new("nobody")
	s.launch(s.offer(), task)
	_, err := p.answerPublish(publishOK)
	must(t, err)
	if s.taskStatus(mesos.TaskState_TASK_FINISHED); s.file("t", "stdout") != "nobody\n" {
		t.Errorf("the task ran as %q", s.file("t", "stdout"))
	}
}

func TestOldSandboxesGoAndTheirVolumesStay(t *testing.T) {
	r := newRig(t)
	runs := func(task string) string {
		return filepath.Join(r.agentDir(), "frameworks", "f", "executors", task, "runs")
	}
	kept, longAgo := filepath.Join(r.WorkDir, "volume", "file"), time.Now().Add(-sandboxLifetime-time.Hour)
	for _, dir := range []string{runs("old"), runs("new"), kept} {
		must(t, os.MkdirAll(dir, 0o755))
	}
	must(t, os.Symlink(filepath.Dir(kept), filepath.Join(runs("old"), "data")))
	must(t, os.Chtimes(runs("old"), longAgo, longAgo))
	r.restart()
	r.working.Wait()
	for path, want := range map[string]bool{runs("old"): false, runs("new"): true, kept: true} {
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestStandaloneContainer(t *testing.T) {
	r, id := newRig(t), &mesos.ContainerID{Value: new("plugin")}
	launch := func(want int) {
		_, status, err := r.AgentCall(
			t.Context(),
			&agentpb.Call{Type: agentpb.Call_LAUNCH_CONTAINER.Enum(), LaunchContainer: &agentpb.Call_LaunchContainer{
				ContainerId: id,
				Command:     &mesos.CommandInfo{Value: new("exec sleep 600")},
				Resources:   list(mesos.Scalar("cpus", 0.1)),
			}},
		)
		if status != want || err != nil {
			t.Fatal(status, err)
		}
	}
	launch(http.StatusOK)
	launch(http.StatusAccepted)
	if shown := r.describeContainers(true); len(shown) != 1 || shown[0].ContainerStatus.GetExecutorPid() == 0 ||
		len(r.describeContainers(false)) != 0 {
		t.Errorf("the containers are %v", shown)
	}
	wantStatus(t, r.removeContainer(id), http.StatusInternalServerError)
	c, err := r.runningContainer(id)
	must(t, err)
	must(t, r.killContainer(&agentpb.Call_KillContainer{ContainerId: id}))
	if <-c.gone; c.process.Wait() != 9 {
		t.Errorf("the exit status is %d", c.process.Wait())
	}
	_, err = r.waitContainer(t.Context(), id)
	wantStatus(t, err, http.StatusNotFound)
	must(t, r.removeContainer(id))
	launch(http.StatusOK)
	wantStatus(t, r.removeContainer(&mesos.ContainerID{Value: new("..")}), http.StatusBadRequest)
}

func TestStateThatIsNotOursIsRefused(t *testing.T) {
	for want, record := range map[string][]byte{"format 2": []byte(`{"format": 2}`), "invalid character": []byte("x"), "does not hold agent": nil} {
		r := newRig(t)
		r.Close()
		must(t, r.Store.Commit(checkpoint.Write{Bucket: agentBucket, Key: agentKey, Value: record}))
		if _, err := New(r.Config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
