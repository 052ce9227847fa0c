package api

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/standalone/engine"
	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

var must = testenv.Must

func newEngine(t testing.TB) *engine.Engine {
	dir, log := t.TempDir(), logrus.New()
	log.SetOutput(io.Discard)
	store, err := checkpoint.Open(filepath.Join(dir, "state.db"))
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	runner, err := process.Recover(store, 0, log)
	must(t, err)
	ports := &mesos.Resource{Name: new("ports"), Type: mesos.Value_RANGES.Enum(), Ranges: &mesos.Value_Ranges{
		Range: []*mesos.Value_Range{{Begin: new(uint64(31000)), End: new(uint64(32000))}},
	}}
	e, err := engine.New(engine.Config{
		WorkDir:   dir,
		Address:   netip.MustParseAddrPort("127.0.0.1:5050"),
		Resources: []*mesos.Resource{mesos.Scalar("cpus", 1), ports},
		Store:     store,
		Runner:    runner,
		Log:       log,
	})
	must(t, err)
	t.Cleanup(e.Close)
	return e
}

func request(ctx context.Context, method, url, body string, headers ...string) *http.Request {
	r := httptest.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	r.RequestURI = ""
	r.Header.Set("Content-Type", jsonType)
	for pair := range slices.Chunk(headers, 2) {
		if r.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			r.Host = pair[1]
		}
	}
	return r
}

func TestStatuses(t *testing.T) {
	const (
		health    = `{"type": "GET_HEALTH"}`
		subscribe = `{"type": "SUBSCRIBE", "subscribe": {"resource_provider_info": {"type": "t", "name": "n"}}}`
		provider  = string(mesos.ProviderAPI)
		operator  = string(mesos.OperatorAPI)
	)
	handler := Handler(newEngine(t))
	for _, test := range []struct {
		want        int
		route, body string
		headers     []string
	}{
		{200, operator, health, nil},
		{200, "/master" + operator, health, []string{"Host", "LocalHost:5050"}},
		{200, "/slave(1)" + operator, health, []string{"Host", "[::1]:5050"}},
		{403, operator, health, []string{"Host", "rebound.example:5050"}},
		{403, operator, health, []string{"Host", "127.0.0.1.example"}},
		{403, operator, health, []string{"Origin", "http://127.0.0.1:5050"}},
		{403, operator, health, []string{"Origin", "null"}},
		{403, operator, health, []string{"Sec-Fetch-Site", "cross-site"}},
		{415, operator, health, []string{"Content-Type", "text/plain"}},
		{415, operator, health, []string{"Content-Type", "application/x-www-form-urlencoded"}},
		{415, provider, subscribe, []string{"Content-Type", jsonType + "; charset=utf-8"}},
		{400, operator, health, []string{"Content-Type", ""}},
		{406, provider, subscribe, []string{"Accept", "application/recordio"}},
		{406, operator, health, []string{"Accept", "*/*;q=0"}},
		{400, provider, subscribe, []string{streamIDHeader, "early"}},
		{400, provider, `{"type": "SUBSCRIBE"}`, nil},
		{400, provider, `{"type": "UPDATE_STATE", "resource_provider_id": {"value": "absent"}}`, nil},
		{400, string(mesos.SchedulerAPI), `{"type": "REVIVE"}`, nil},
		{400, operator, `{"type": "RESERVE_RESOURCES"}`, nil},
		{400, operator, `{`, nil},
		{400, operator, `{}`, nil},
		{404, operator, `{"type": "WAIT_CONTAINER", "wait_container": {"container_id": {"value": "absent"}}}`, nil},
		{501, operator, `{"type": "ADD_RESOURCE_PROVIDER_CONFIG"}`, nil},
		{413, operator, strings.Repeat(" ", maxCallBytes+1), nil},
	} {
		w := httptest.NewRecorder()
		if handler.ServeHTTP(w,
			request(t.Context(), http.MethodPost, "http://127.0.0.1:5050"+test.route, test.body, test.headers...)); w.Code != test.want {
			t.Errorf("%s %.80s %q: got %d %s, want %d", test.route, test.body, test.headers, w.Code, w.Body, test.want)
		}
	}
	w := httptest.NewRecorder()
	if handler.ServeHTTP(w,
		request(t.Context(), http.MethodGet, "http://127.0.0.1"+provider, "")); w.Code != http.StatusMethodNotAllowed {
		t.Errorf("GET: %d", w.Code)
	}
}

func TestOperatorCallsAreToldApart(t *testing.T) {
	agentID, container := &mesos.AgentID{Value: new("a")}, &mesos.ContainerID{Value: new("c")}
	master, agent := &masterpb.Call{
		ReadFile:           &masterpb.Call_ReadFile{Path: new("p"), Offset: new(uint64(0))},
		ReserveResources:   &masterpb.Call_ReserveResources{AgentId: agentID},
		UnreserveResources: &masterpb.Call_UnreserveResources{AgentId: agentID},
		CreateVolumes:      &masterpb.Call_CreateVolumes{AgentId: agentID},
		DestroyVolumes:     &masterpb.Call_DestroyVolumes{AgentId: agentID},
		Teardown:           &masterpb.Call_Teardown{FrameworkId: &mesos.FrameworkID{Value: new("f")}},
		MarkAgentGone:      &masterpb.Call_MarkAgentGone{AgentId: agentID},
		DeactivateAgent:    &masterpb.Call_DeactivateAgent{AgentId: agentID},
		ReactivateAgent:    &masterpb.Call_ReactivateAgent{AgentId: agentID},
	}, &agentpb.Call{
		GetContainers:                &agentpb.Call_GetContainers{},
		LaunchNestedContainerSession: &agentpb.Call_LaunchNestedContainerSession{ContainerId: container},
		LaunchContainer:              &agentpb.Call_LaunchContainer{ContainerId: container},
		WaitContainer:                &agentpb.Call_WaitContainer{ContainerId: container},
		KillContainer:                &agentpb.Call_KillContainer{ContainerId: container},
		RemoveContainer:              &agentpb.Call_RemoveContainer{ContainerId: container},
		MarkResourceProviderGone: &agentpb.Call_MarkResourceProviderGone{
			ResourceProviderId: &mesos.ResourceProviderID{Value: new("p")},
		},
	}
	for _, payloads := range []proto.Message{master, agent} {
		fields := payloads.ProtoReflect().Descriptor().Fields()
		types := fields.ByName("type").Enum().Values()
		for i := 1; i < types.Len(); i++ {
			name, call := string(types.Get(i).Name()), payloads.ProtoReflect().New().Interface()
			must(t, mesos.UnmarshalJSON(fmt.Appendf(nil, `{"type": %q}`, name), call))
			if field := fields.ByTextName(strings.ToLower(name)); field != nil && payloads.ProtoReflect().Has(field) {
				call.ProtoReflect().Set(field, payloads.ProtoReflect().Get(field))
			}
			number, shared := masterpb.Call_Type_value[name]
			for _, format := range codecs {
				body, err := format.marshal(call)
				must(t, err)
				x := &exchange{request: &http.Request{Header: http.Header{}}, format: format, body: body}
				sameBytes := shared && (format.mediaType == jsonType || number == int32(types.Get(i).Number()))
				if want := payloads == agent && !sameBytes; x.forAgent() != want {
					t.Errorf("unmarked %T %s in %s: for the agent is %v", call, name, format.mediaType, !want)
				}
				if x.request.Header.Set(messageHeader,
					string(proto.MessageName(call))); x.forAgent() != (payloads == agent) {
					t.Errorf("marked %T %s in %s went to the wrong API", call, name, format.mediaType)
				}
			}
		}
	}
}

// shapeOf lists each path through a JSON value, with the type at its end.
func shapeOf(t *testing.T, text []byte) []string {
	var root any
	must(t, json.Unmarshal(text, &root))
	paths := map[string]bool{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				walk(path+"."+key, inner)
			}
		case []any:
			for _, inner := range value {
				walk(path, inner)
			}
		default:
			paths[fmt.Sprintf("%s %T", path, value)] = true
		}
	}
	walk("", root)
	return slices.Sorted(maps.Keys(paths))
}

func TestEventsHaveTheShapeOfMesos(t *testing.T) {
	recorded, err := os.ReadFile("testdata/mesos-events.jsonl")
	must(t, err)
	server := httptest.NewServer(Handler(newEngine(t)))
	defer server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	url := server.URL + string(mesos.SchedulerAPI)
	stream, err := server.Client().
		Do(request(ctx, http.MethodPost, url, `{"type": "SUBSCRIBE", "subscribe": {"framework_info": {"user": "", "name": "n",
		"roles": ["storage"], "capabilities": [{"type": "MULTI_ROLE"}, {"type": "RESERVATION_REFINEMENT"}]}}}`, "Accept", "*/*"))
	must(t, err)
	defer stream.Body.Close()
	var frameworkID string
	streamID := stream.Header.Get(streamIDHeader)
	send := func(kind, payload string) {
		body := fmt.Sprintf(`{"type": %q, "framework_id": {"value": %q}, %q: %s}`, kind, frameworkID,
			strings.ToLower(kind), payload)
		reply, err := server.Client().Do(request(ctx, http.MethodPost, url, body, streamIDHeader, streamID))
		must(t, err)
		if must(t, reply.Body.Close()); reply.StatusCode != http.StatusAccepted {
			t.Fatalf("%s: %s", kind, reply.Status)
		}
	}
	records := bufio.NewReader(stream.Body)
	for want := range bytes.Lines(recorded) {
		got, err := mesos.ReadRecord(records)
		must(t, err)
		if diff := cmp.Diff(shapeOf(t, want), shapeOf(t, got)); diff != "" {
			t.Fatalf("%s\n(-Mesos +standalone):\n%s", got, diff)
		}
		event := &schedulerpb.Event{}
		must(t, mesos.UnmarshalJSON(got, event))
		switch event.GetType() {
		case schedulerpb.Event_SUBSCRIBED:
			frameworkID = event.Subscribed.FrameworkId.GetValue()
		case schedulerpb.Event_OFFERS:
			offer := event.Offers.Offers[0]
			send("SUPPRESS", "{}")
			send(
				"ACCEPT",
				fmt.Sprintf(
					`{"offer_ids": [{"value": %q}], "operations": [{"type": "LAUNCH", "launch": {"task_infos": [{"name": "t",
				"task_id": {"value": "t"}, "agent_id": {"value": %q}, "command": {"value": "true"},
				"resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 1}}]}]}}]}`,
					offer.Id.GetValue(),
					offer.AgentId.GetValue(),
				),
			)
		case schedulerpb.Event_UPDATE:
			status := event.Update.Status
			ack, err := mesos.MarshalJSON(
				&schedulerpb.Call_Acknowledge{AgentId: status.AgentId, TaskId: status.TaskId, Uuid: status.Uuid})
			must(t, err)
			send("ACKNOWLEDGE", string(ack))
		}
	}
}

func FuzzAcceptHeader(f *testing.F) {
	for _, seed := range []string{"*/*", "application/json;q=0, application/*", "text/html,;q=", protobufType} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, accept string) {
		if accepts(accept, jsonType) && !strings.Contains(accept, "*") &&
			!strings.Contains(strings.ToLower(accept), jsonType) {
			t.Errorf("%q allows JSON", accept)
		}
	})
}
