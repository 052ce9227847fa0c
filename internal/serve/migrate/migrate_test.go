package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/launcher"
	"github.com/stowage/stowage/internal/serve/migrate/builtinpb"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

func same(t *testing.T, what string, want, got any) {
	t.Helper()
	byKind := protocmp.SortRepeated(func(a, b *mesos.Resource) bool { return a.Kind() < b.Kind() })
	if diff := cmp.Diff(want, got, protocmp.Transform(), byKind); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestTakeOverOfRecordedFiles(t *testing.T) {
	const mb = 1 << 20
	h := unpack(t, pendingCreate)
	before := h.files()
	planned, err := h.PlanTakeOver()
	must(t, err)
	same(t, "files after planning", before, h.files())

	plan := h.takeOver(ActionTakeOver)
	same(t, "IDs", "caf72fb8-1b29-4e76-b09a-791549adc247-S0 41027dd7-8995-4c75-af39-e047681ef7a6",
		plan.AgentID+" "+plan.ProviderID)
	same(t, "disks", []PlanDisk{
		{Type: "POOL", Profile: "fast", Size: 860 * mb},
		{Type: "RAW", ID: "old", Size: 200 * mb},
		{
			Type:     "MOUNT",
			ID:       "vg0/data 1",
			Name:     "p1798176628635950682",
			Profile:  "fast",
			Size:     64 * mb,
			CSIState: "PUBLISHED",
		},
		{Type: "MOUNT", ID: "vol-2", Profile: "fast", Size: 100 * mb, CSIState: "CREATED"},
	}, plan.Disks)
	same(t, "planned disks", plan.Disks, planned.Disks)
	same(t, "warnings", []string{}, plan.Warnings)

	l := h.ledger()
	if op := l.operations[0]; len(l.operations) != 1 || op.Status != nil || !op.GetBegun() ||
		op.GetClass().GetParameters()["tier"] != "fast" {
		t.Errorf("the operations are %v", l.operations)
	}
	if v := l.volumes[0]; v.GetId() != "vg0/data 1" || !v.GetPublishRequired() || v.GetBootId() == "" ||
		len(v.GetPublishContext()) != 1 ||
		!l.volumes[1].GetMayHoldData() {
		t.Errorf("the volumes are %v", l.volumes)
	}
	state := announced(t, h.storePath())
	source := state.Operations[0].GetInfo().GetCreateDisk().GetSource()
	for _, r := range append(state.Resources, source) {
		if last := r.LastReservation(); r.Role != nil || r.Reservation != nil || last.GetRole() != "storage" ||
			last.GetType() != mesos.Resource_ReservationInfo_DYNAMIC {
			t.Errorf("%v is not in the current reservation format", r)
		}
	}
	if source.GetAllocationInfo().GetRole() != "storage" || state.Operations[0].FrameworkId == nil {
		t.Errorf("the pending operation is %v", state.Operations[0])
	}

	after := slices.Collect(maps.Values(h.files()))
	for path, content := range before {
		if !slices.Contains(after, content) {
			t.Errorf("the content of %s is gone", path)
		}
	}
	if !absent(h.state()) {
		t.Error("the built-in would replay its state")
	}
	h.takeOver(ActionNone)
}

func (h *host) updatesFile() string {
	return filepath.Join(h.operations(), h.builtinFile().Operations[0].GetUuid().Text(), "operation.updates")
}

func TestTakeOverOfAStatus(t *testing.T) {
	for name, test := range map[string]struct {
		// cut is how many bytes the acknowledgement lacks; -1 leaves it out.
		cut  int
		owed bool
	}{"unacknowledged": {-1, true}, "acknowledged": {0, false}, "torn acknowledgement": {3, true}} {
		t.Run(name, func(t *testing.T) {
			h := unpack(t, unacknowledged)
			status, path := h.builtinFile().Operations[0].GetLatestStatus(), h.updatesFile()
			if test.cut >= 0 {
				ack, err := record.BuiltinFile(
					&builtinpb.StatusRecord{Type: builtinpb.StatusRecord_ACK.Enum(), Uuid: status.Uuid})
				must(t, err)
				must(t, os.WriteFile(path, append([]byte(h.files()[path]), ack[:len(ack)-test.cut]...), 0o600))
			}
			plan := h.takeOver(ActionTakeOver)
			if len(plan.Containers) != 1 || !strings.HasSuffix(plan.Containers[0], "CONTROLLER_SERVICE-NODE_SERVICE") ||
				!absent(h.operations()) {
				t.Errorf("the plan is %+v", plan)
			}
			if listed := announced(t, h.storePath()).Operations; len(listed) == 1 != test.owed {
				t.Errorf("the operations are %v", listed)
			} else if test.owed {
				same(t, "statuses", []*mesos.OperationStatus{status}, listed[0].Statuses)
			}
		})
	}
}

func TestRecordedPluginContainerIsAdopted(t *testing.T) {
	h := unpack(t, unacknowledged)
	id := h.takeOver(ActionTakeOver).Containers[0]
	dir, socketDir := filepath.Join(h.pluginDir("containers"), id), t.TempDir()
	must(
		t,
		errors.Join(os.Remove(dir+"/endpoint"), os.Symlink(socketDir, dir+"/endpoint"),
			os.WriteFile(socketDir+"/endpoint.sock", nil, 0o600)),
	)
	recorded, configured := &mesos.CSIPluginContainerInfo{}, h.Config.Info.Storage.Plugin.Containers[0]
	must(t, decodeSingle([]byte(h.files()[dir+"/container.info"]), recorded))
	configured.Command, configured.Resources = recorded.Command, []*mesos.Resource{
		mesos.Scalar("cpus", 0.1),
		mesos.Scalar("mem", 128),
	}

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	verdict := make(chan agentpb.Call_Type, 1)
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := &agentpb.Call{}
		body, _ := io.ReadAll(r.Body)
		switch _ = proto.Unmarshal(body, call); call.GetType() {
		case agentpb.Call_LAUNCH_CONTAINER:
			w.WriteHeader(http.StatusAccepted)
		case agentpb.Call_WAIT_CONTAINER, agentpb.Call_KILL_CONTAINER:
			select {
			case verdict <- call.GetType():
			default:
			}
			stop()
		default:
			reply, _ := proto.Marshal(&agentpb.Response{
				GetAgent: &agentpb.Response_GetAgent{
					AgentInfo: &mesos.AgentInfo{Hostname: new("host"), Id: &mesos.AgentID{Value: &h.agentID}},
				},
				GetContainers: &agentpb.Response_GetContainers{Containers: []*agentpb.Response_GetContainers_Container{
					{
						ContainerId:     &mesos.ContainerID{Value: &id},
						ContainerStatus: &mesos.ContainerStatus{ExecutorPid: new(uint32(2))},
					},
				}},
			})
			_, _ = w.Write(reply)
		}
	}))
	defer agent.Close()
	client, err := mesos.NewClient(agent.URL, nil)
	must(t, err)
	launcher.New(launcher.Options{Agent: client, WorkDir: h.WorkDir, Info: h.Config.Info}).Run(ctx)
	if len(verdict) == 0 || <-verdict != agentpb.Call_WAIT_CONTAINER || absent(socketDir+"/endpoint.sock") {
		t.Error("the container was replaced, or never watched")
	}
}

func TestHandBackWritesWhatMesosWrote(t *testing.T) {
	for _, r := range []recording{pendingCreate, unacknowledged} {
		h := unpack(t, r)
		original := h.builtinFile()
		volumes, err := h.readVolumes()
		must(t, err)
		h.takeOver(ActionTakeOver)
		first := announced(t, h.storePath())
		must(t, os.RemoveAll(h.pluginDir("volumes")))
		must(t, os.RemoveAll(h.parent))

		before := h.files()
		_, err = h.PlanHandBack()
		must(t, err)
		same(t, "files after planning", before, h.files())
		same(t, "warnings", []string{}, h.handBack(ActionHandBack).Warnings)
		same(t, "the state", original, h.builtinFile())
		written, err := h.readVolumes()
		must(t, err)
		same(t, "the volumes", volumes, written)
		if retired, _ := filepath.Glob(h.WorkDir.State() + "/retired/*/state.db"); len(retired) != 1 ||
			!absent(h.storePath()) {
			t.Errorf("the retired stores are %q", retired)
		}
		h.handBack(ActionNone)
		h.takeOver(ActionTakeOver)
		same(t, "the second take-over", first, announced(t, h.storePath()))
	}
}

func TestKillAfterEachStep(t *testing.T) {
	interrupt := func(t *testing.T, plan func() (*Plan, error), steps int) (last bool) {
		p, err := plan()
		must(t, err)
		last, p.steps = steps == len(p.steps), p.steps[:steps]
		must(t, p.apply())
		return last
	}
	clean := unpack(t, unacknowledged)
	original := clean.builtinFile()
	clean.takeOver(ActionTakeOver)
	want := announced(t, clean.storePath())
	for _, first := range []Action{ActionTakeOver, ActionHandBack} {
		for _, then := range []Action{ActionTakeOver, ActionHandBack} {
			for steps, last := 0, false; !last && !t.Failed(); steps++ {
				t.Run(fmt.Sprintf("%d steps of %s, then %s", steps, first, then), func(t *testing.T) {
					h := unpack(t, unacknowledged)
					if first == ActionTakeOver {
						last = interrupt(t, h.PlanTakeOver, steps)
					} else {
						h.takeOver(ActionTakeOver)
						last = interrupt(t, h.PlanHandBack, steps)
					}
					if then == ActionHandBack {
						h.handBack("")
						same(t, "the built-in's state", original, h.builtinFile())
						same(t, "Stowage's store is absent", true, absent(h.storePath()))
						return
					}
					h.takeOver("")
					same(t, "Stowage's state", want, announced(t, h.storePath()))
					same(t, "the built-in's files are absent", true,
						absent(h.state()) && absent(h.operations()) && absent(h.draft()))
				})
			}
		}
	}
}

func TestNothingMovesUnlessTheBuiltinIsKnownToBeStopped(t *testing.T) {
	h := unpack(t, pendingCreate)
	running := map[string]float64{"resource_providers/" + h.Config.Key() + "/csi_plugin/rpcs_failed": 0}
	before := h.files()
	for want, metrics := range map[string]map[string]float64{
		"--resource_provider_config_dir": running, "has not registered": {"slave/registered": 0}, "no telling": {},
	} {
		h.metrics.Store(&metrics)
		_, err := h.TakeOver(t.Context())
		wantError(t, err, want)
	}
	h.startAgent("another-agent")
	_, err := h.TakeOver(t.Context())
	wantError(t, err, "another-agent")
	same(t, "files", before, h.files())

	h.startAgent(h.agentID)
	h.takeOver(ActionTakeOver)
	h.metrics.Store(&running)
	if _, err := h.HandBack(t.Context()); !errors.Is(err, ErrBuiltinRunning) || absent(h.storePath()) {
		t.Errorf("handing back: %v", err)
	}
}

func TestDamageStopsATakeOver(t *testing.T) {
	cut := func(path string) string {
		must(t, os.Truncate(path, 9))
		return path
	}
	for name, damage := range map[string]func(h *host) (path string){
		"short state": func(h *host) string { return cut(h.state()) },
		"short volume": func(h *host) string {
			paths, _ := filepath.Glob(h.volumeFile("*"))
			return cut(paths[0])
		},
		"two records": func(h *host) string { h.write(h.state(), h.builtinFile(), h.builtinFile()); return h.state() },
		"unknown volume state": func(h *host) string {
			h.write(h.volumeFile("v"), &record.BuiltinVolume{BootId: "b"})
			return h.volumeFile("v")
		},
		"garbled status": func(h *host) string { h.write(h.updatesFile(), &record.BuiltinVolume{}); return h.updatesFile() },
		"foreign disk": func(h *host) string {
			h.changeState(func(s *builtinpb.ProviderState) { s.Resources[0].ProviderId = nil })
			return h.state()
		},
		"dangling link": func(h *host) string {
			must(t, os.Rename(h.dir(), h.dir()+"-moved"))
			return filepath.Join(h.parent, latestLink)
		},
		"other plugin": func(h *host) string { h.Config.Info.Storage.Plugin.Name = new("typo"); return h.Config.Path },
	} {
		t.Run(name, func(t *testing.T) {
			h := unpack(t, unacknowledged)
			path := damage(h)
			before := h.files()
			_, err := h.TakeOver(t.Context())
			wantError(t, err, path)
			same(t, "files", before, h.files())
		})
	}
}

func TestQuirksOfTheBuiltin(t *testing.T) {
	h := unpack(t, pendingCreate)
	h.changeState(func(s *builtinpb.ProviderState) {
		twin := s.Resources[slices.IndexFunc(s.Resources, (*mesos.Resource).IsPersistent)].WithQuantity(
			mesos.QuantityOf(128))
		twin.Disk = &mesos.Resource_DiskInfo{
			Source: &mesos.Resource_DiskInfo_Source{Type: mesos.Resource_DiskInfo_Source_RAW.Enum(), Id: twin.Source().Id},
		}
		s.Resources = slices.Concat([]*mesos.Resource{twin}, s.Resources, []*mesos.Resource{twin})
		dropped := proto.CloneOf(s.Operations[0])
		dropped.Uuid, dropped.Statuses = mesos.NewUUID(), nil
		dropped.LatestStatus = &mesos.OperationStatus{
			State: mesos.OperationState_OPERATION_DROPPED.Enum(),
			Uuid:  mesos.NewUUID(),
		}
		s.Operations = append(s.Operations, dropped)
	})
	h.write(
		h.volumeFile("just-made"),
		&record.BuiltinVolume{
			State:            record.State_CREATED,
			VolumeCapability: h.builtinFile().Storage.Profiles["fast"].Capability,
		},
	)
	plan := h.takeOver(ActionTakeOver)
	state := announced(t, h.storePath())
	if len(state.Resources) != 4 || !slices.ContainsFunc(state.Resources, (*mesos.Resource).IsPersistent) ||
		len(plan.Warnings) != 2 {
		t.Errorf("a RAW twin is kept: %v, with the warnings %q", state.Resources, plan.Warnings)
	}
	if dropped := state.Operations[1]; len(dropped.Statuses) != 1 || dropped.LatestStatus.ResourceProviderId == nil {
		t.Errorf("the dropped operation is listed as %v", dropped)
	}
	if volumes := h.ledger().volumes; len(volumes) != 2 {
		t.Errorf("the volume of the pending CREATE_DISK would be taken for another: %v", volumes)
	}
}

func TestBuiltinRanAfterStowage(t *testing.T) {
	h := unpack(t, pendingCreate)
	state := h.builtinFile()
	h.takeOver(ActionTakeOver)
	want := announced(t, h.storePath())

	state.Operations = nil
	h.write(h.state(), state)
	_, err := h.TakeOver(t.Context())
	wantError(t, err, h.state(), filepath.Dir(h.storePath()))

	state.Resources = slices.DeleteFunc(state.Resources, func(r *mesos.Resource) bool { return r.Source().Mount != nil })
	h.write(h.state(), state)
	h.takeOver(ActionTidy)
	same(t, "Stowage's state", want, announced(t, h.storePath()))
}

func TestVolumesOutlastANewAgentID(t *testing.T) {
	h := unpack(t, pendingCreate)
	moveAgent := func(id string) {
		agents := filepath.Join(h.WorkDir.Work(), "meta", "slaves")
		must(
			t,
			errors.Join(os.Mkdir(filepath.Join(agents, id), 0o755), os.Remove(agents+"/latest"),
				os.Symlink(id, agents+"/latest")),
		)
		h.startAgent(id)
	}
	h.takeOver(ActionTakeOver)
	moveAgent("second")
	for _, plan := range []*Plan{h.handBack(ActionHandBack), h.takeOver(ActionTakeOver)} {
		if plan.ProviderID != "" || len(plan.Disks) != 2 || len(plan.Warnings) != 1 {
			t.Errorf("the plan is %+v", plan)
		}
	}
}

func TestHandBackLeavesOutWhatWouldAbortTheAgent(t *testing.T) {
	h := unpack(t, unacknowledged)
	h.takeOver(ActionTakeOver)
	plugin := h.Config.Info.Storage.Plugin
	containers := plugin.Containers
	plugin.Containers = nil
	_, err := h.HandBack(t.Context())
	wantError(t, err, "CONTROLLER_SERVICE")

	plugin.Containers = containers
	must(t, h.Profiles.Define("test", nil))
	plan := h.handBack(ActionHandBack)
	if total := h.builtinFile().Resources; len(total) != 1 || total[0].IsPool() || len(plan.Warnings) == 0 {
		t.Errorf("without profiles the total is %v, and the warnings %q", total, plan.Warnings)
	}
}

// FuzzBuiltinFiles holds that any file is refused, or gives a store from which a provider starts.
func FuzzBuiltinFiles(f *testing.F) {
	for _, r := range []recording{pendingCreate, unacknowledged} {
		for _, content := range unpack(f, r).files() {
			f.Add([]byte(content))
		}
	}
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, content []byte) {
		_, _ = acknowledges(content, mesos.NewUUID())
		if v, err := decodeVolume("a%2Fb", content); err == nil &&
			(v.GetId() != "a/b" || v.GetState() == record.State_UNKNOWN) {
			t.Errorf("read the volume %v", v)
		}
		state, err := decodeState(content)
		if err != nil || len(state.Resources) == 0 {
			return
		}
		l, err := convert(&Plan{}, &record.Head{ProviderId: state.Resources[0].GetProviderId().GetValue()}, state, nil)
		if path := filepath.Join(t.TempDir(), "state.db"); err == nil && l.save(path) == nil {
			announced(t, path)
		}
	})
}
