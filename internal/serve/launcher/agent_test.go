package launcher

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

// fakeAgent is a transport that plays the agent's container calls, with no socket, so that tests can fake time.
type fakeAgent struct {
	workDir string

	mu       sync.Mutex
	running  map[string]*fakeContainer
	launches []*agentpb.Call_LaunchContainer
	signals  []syscall.Signal
	// refusal is the status with which every call is answered, if it is not 0.
	refusal int
	away    chan struct{}
	// behave is what a container does once it is launched.
	behave      func(*fakeContainer)
	ignoresTerm bool
	isolation   string
}

type fakeContainer struct {
	socket, sandbox string
	status          int32
	ended           chan struct{}
	// undestroyed is a container whose isolators could not be cleaned up.
	undestroyed bool
}

func listens(c *fakeContainer) { _ = os.WriteFile(c.socket, nil, 0o600) }

func (c *fakeContainer) log(text string) {
	_ = os.MkdirAll(c.sandbox, 0o755)
	before, _ := os.ReadFile(c.sandbox + "/stderr")
	_ = os.WriteFile(c.sandbox+"/stderr", append(before, text...), 0o600)
}

func (a *fakeAgent) with(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

// end needs the lock.
func (a *fakeAgent) end(id string, status int32) {
	a.running[id].status = status
	close(a.running[id].ended)
	delete(a.running, id)
}

func variable(launch *agentpb.Call_LaunchContainer, name string) (values string) {
	for _, v := range launch.GetCommand().GetEnvironment().GetVariables() {
		if v.GetName() == name {
			values += v.GetValue()
		}
	}
	return values
}

func (a *fakeAgent) RoundTrip(r *http.Request) (*http.Response, error) {
	var call agentpb.Call
	body, _ := io.ReadAll(r.Body)
	if err := proto.Unmarshal(body, &call); err != nil {
		return nil, err
	}
	a.mu.Lock()
	reply, code, awaited := a.answer(&call)
	away := a.away
	a.mu.Unlock()
	if awaited != nil {
		select {
		case <-awaited.ended:
			reply.WaitContainer = &agentpb.Response_WaitContainer{ExitStatus: &awaited.status}
		case <-away:
			return nil, errors.New("connection reset")
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
	}
	body, err := proto.Marshal(reply)
	recorder := httptest.NewRecorder()
	recorder.Code, recorder.Body = code, bytes.NewBuffer(body)
	return recorder.Result(), err
}

func (a *fakeAgent) answer(call *agentpb.Call) (reply *agentpb.Response, code int, awaited *fakeContainer) {
	reply, code = &agentpb.Response{}, http.StatusOK
	if a.refusal != 0 {
		return reply, a.refusal, nil
	}
	switch call.GetType() {
	case agentpb.Call_GET_AGENT:
		reply.GetAgent = &agentpb.Response_GetAgent{
			AgentInfo: &mesos.AgentInfo{Hostname: new("h"), Id: &mesos.AgentID{Value: new("S0")}},
		}
	case agentpb.Call_GET_FLAGS:
		reply.GetFlags = &agentpb.Response_GetFlags{Flags: []*mesos.Flag{{Name: new("isolation"), Value: new(a.isolation)}}}
	case agentpb.Call_GET_CONTAINERS:
		reply.GetContainers = &agentpb.Response_GetContainers{}
		for id := range a.running {
			reply.GetContainers.Containers = append(reply.GetContainers.Containers,
				&agentpb.Response_GetContainers_Container{ContainerId: &mesos.ContainerID{Value: &id}})
		}
	case agentpb.Call_LAUNCH_CONTAINER:
		launch := call.LaunchContainer
		id := launch.ContainerId.GetValue()
		if a.running[id] != nil {
			return reply, http.StatusAccepted, nil
		}
		a.launches = append(a.launches, launch)
		a.running[id] = &fakeContainer{
			socket:  strings.TrimPrefix(variable(launch, "CSI_ENDPOINT"), "unix://"),
			sandbox: filepath.Join(a.workDir, "containers", id),
			ended:   make(chan struct{}),
		}
		a.behave(a.running[id])
	case agentpb.Call_WAIT_CONTAINER:
		if awaited = a.running[call.WaitContainer.ContainerId.GetValue()]; awaited == nil {
			code = http.StatusNotFound
		} else if awaited.undestroyed {
			return reply, http.StatusInternalServerError, nil
		}
	case agentpb.Call_KILL_CONTAINER:
		id, signal := call.KillContainer.ContainerId.GetValue(), syscall.Signal(call.KillContainer.GetSignal())
		a.signals = append(a.signals, signal)
		if a.running[id] == nil {
			code = http.StatusNotFound
		} else if signal == syscall.SIGKILL || !a.ignoresTerm {
			a.end(id, int32(signal))
		}
	default:
		code = http.StatusNotImplemented
	}
	return reply, code, awaited
}
