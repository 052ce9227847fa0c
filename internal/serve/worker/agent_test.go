package worker

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

// agentAnswering gives one reply to every call.
func agentAnswering(t *testing.T, reply *agentpb.Response) *agent {
	body, err := proto.MarshalOptions{AllowPartial: true}.Marshal(reply)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }))
	t.Cleanup(server.Close)
	client, err := mesos.NewClient(server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	return &agent{operator: client, workDir: workdir.At(t.TempDir())}
}

func TestAnotherAgentIsNotTakenForANewID(t *testing.T) {
	for linked, good := range map[string]bool{"": true, "S1": true, "S0": false} {
		a := agentAnswering(
			t,
			&agentpb.Response{
				GetAgent: &agentpb.Response_GetAgent{AgentInfo: &mesos.AgentInfo{Id: &mesos.AgentID{Value: new("S1")}}},
			},
		)
		if link := a.workDir.AgentLink(); linked != "" {
			if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.Symlink(filepath.Join(filepath.Dir(link), linked), link); err != nil {
				t.Fatal(err)
			}
		}
		id, err := a.ID(t.Context())
		if good && (err != nil || id != "S1") || !good && (err == nil || !strings.Contains(err.Error(), "check --agent")) {
			t.Errorf("with a link to %q: got %q, %v", linked, id, err)
		}
	}
}

func TestAnExecutorsVolumeIsInUse(t *testing.T) {
	executor := func(id, vendor string) *agentpb.Response_GetExecutors_Executor {
		disk := mesos.Scalar("disk", 64)
		disk.Disk = &mesos.Resource_DiskInfo{Source: &mesos.Resource_DiskInfo_Source{Vendor: &vendor}}
		return &agentpb.Response_GetExecutors_Executor{ExecutorInfo: &agentpb.Response_GetExecutors_ExecutorInfo{
			ExecutorId: &mesos.ExecutorID{Value: &id}, Resources: []*mesos.Resource{disk},
		}}
	}
	a := agentAnswering(t, &agentpb.Response{GetExecutors: &agentpb.Response_GetExecutors{
		Executors: []*agentpb.Response_GetExecutors_Executor{
			executor("pod", "our.plugin"),
			executor("stranger", "other.plugin"),
		},
	}})
	if users, err := a.usersOf(t.Context(), "our.plugin"); err != nil || !slices.Equal(users, []string{"pod"}) {
		t.Errorf("got %v, %v", users, err)
	}
}
