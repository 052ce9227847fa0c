package api

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

func TestSessionsThatLeadNowhereAreRefused(t *testing.T) {
	server := httptest.NewServer(Handler(newEngine(t)))
	defer server.Close()
	agent, err := mesos.NewClient(server.URL, nil)
	must(t, err)
	nested := &mesos.ContainerID{Value: new("session"), Parent: &mesos.ContainerID{Value: new("no-task")}}
	attach := func(kind agentpb.Call_AttachContainerInput_Type) proto.Message {
		return &agentpb.Call{
			Type:                 agentpb.Call_ATTACH_CONTAINER_INPUT.Enum(),
			AttachContainerInput: &agentpb.Call_AttachContainerInput{Type: &kind, ContainerId: nested},
		}
	}
	launch := &agentpb.Call{
		Type: agentpb.Call_LAUNCH_NESTED_CONTAINER_SESSION.Enum(),
		LaunchNestedContainerSession: &agentpb.Call_LaunchNestedContainerSession{
			ContainerId: nested,
			Command:     &mesos.CommandInfo{Value: new("true")},
		},
	}
	for what, c := range map[string]struct {
		err  error
		want int
	}{
		"a session without a task":      {agent.Call(t.Context(), launch, nil), http.StatusBadRequest},
		"input for no session":          {agent.CallWithRecords(t.Context(), attach(agentpb.Call_AttachContainerInput_CONTAINER_ID)), http.StatusNotFound},
		"input that names no container": {agent.CallWithRecords(t.Context(), attach(agentpb.Call_AttachContainerInput_PROCESS_IO)), http.StatusBadRequest},
		"a stream without records":      {agent.CallWithRecords(t.Context()), http.StatusBadRequest},
		"another call as a stream":      {agent.CallWithRecords(t.Context(), launch), http.StatusBadRequest},
		"input that is not a stream":    {agent.Call(t.Context(), attach(agentpb.Call_AttachContainerInput_CONTAINER_ID), nil), http.StatusUnsupportedMediaType},
	} {
		if refusal, ok := errors.AsType[*mesos.StatusError](c.err); !ok || refusal.Code != c.want {
			t.Errorf("%s: got %v, want status %d", what, c.err, c.want)
		}
	}
}
