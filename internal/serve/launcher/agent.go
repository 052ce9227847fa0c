package launcher

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

const (
	callTimeout = 30 * time.Second
	// launchTimeout leaves time to pull an image.
	launchTimeout = 30 * time.Minute
	stopGrace     = 3 * time.Second
)

// errUndestroyed means that the container's ID stays taken, so that nothing can be launched under it.
var errUndestroyed = errors.New("the agent failed to destroy the plugin's container, and keeps it until you restart the agent")

// agent is the part of the agent's operator API that deals with containers.
type agent struct{ client *mesos.Client }

func (a agent) call(ctx context.Context, timeout time.Duration, call *agentpb.Call) (*agentpb.Response, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var reply agentpb.Response
	switch err := a.client.Call(ctx, call, &reply); {
	case err == nil:
		return &reply, nil
	case answered(err, http.StatusUnauthorized), answered(err, http.StatusForbidden):
		return nil, fmt.Errorf("%s: %w (check --credential-file or --jwt-secret-key, and the agent's ACLs)",
			call.GetType(), err)
	default:
		return nil, fmt.Errorf("%s: %w", call.GetType(), err)
	}
}

func answered(err error, code int) bool {
	refusal, ok := errors.AsType[*mesos.StatusError](err)
	return ok && refusal.Code == code
}

func (a agent) id(ctx context.Context) (string, error) {
	reply, err := a.call(ctx, callTimeout, &agentpb.Call{Type: agentpb.Call_GET_AGENT.Enum()})
	id := reply.GetGetAgent().GetAgentInfo().GetId().GetValue()
	if err == nil && id == "" {
		err = errors.New("the agent has not registered with a master yet")
	}
	return id, err
}

func (a agent) containers(ctx context.Context) ([]string, error) {
	reply, err := a.call(ctx, callTimeout, &agentpb.Call{
		Type: agentpb.Call_GET_CONTAINERS.Enum(), GetContainers: &agentpb.Call_GetContainers{ShowStandalone: new(true)},
	})
	var ids []string
	for _, c := range reply.GetGetContainers().GetContainers() {
		ids = append(ids, c.GetContainerId().GetValue())
	}
	return ids, err
}

func (a agent) launch(ctx context.Context, launch *agentpb.Call_LaunchContainer) error {
	_, err := a.call(ctx, launchTimeout, &agentpb.Call{Type: agentpb.Call_LAUNCH_CONTAINER.Enum(), LaunchContainer: launch})
	return err
}

// wait returns when the container is gone, with words such as "exited with status 1".
func (a agent) wait(ctx context.Context, id string, timeout time.Duration) (string, error) {
	reply, err := a.call(ctx, timeout, &agentpb.Call{
		Type:          agentpb.Call_WAIT_CONTAINER.Enum(),
		WaitContainer: &agentpb.Call_WaitContainer{ContainerId: &mesos.ContainerID{Value: &id}},
	})
	if answered(err, http.StatusInternalServerError) {
		return "", fmt.Errorf("%w: %w", errUndestroyed, err)
	} else if err != nil && !answered(err, http.StatusNotFound) {
		return "", err
	}
	end, how := reply.GetWaitContainer(), "ended"
	if status := syscall.WaitStatus(end.GetExitStatus()); status.Signaled() {
		how = fmt.Sprintf("was ended by signal %d (%s)", status.Signal(), status.Signal())
	} else if end != nil && end.ExitStatus != nil {
		how = fmt.Sprintf("exited with status %d", status.ExitStatus())
	}
	if end.GetMessage() != "" {
		how += fmt.Sprintf(" (%.300s)", end.GetMessage())
	}
	return how, nil
}

// stop lets the plugin finish its calls first.
func (a agent) stop(ctx context.Context, id string) error {
	if a.kill(ctx, id, syscall.SIGTERM, stopGrace) == nil {
		return nil
	}
	return a.kill(ctx, id, syscall.SIGKILL, callTimeout)
}

func (a agent) kill(ctx context.Context, id string, signal syscall.Signal, patience time.Duration) error {
	_, err := a.call(ctx, callTimeout, &agentpb.Call{
		Type:          agentpb.Call_KILL_CONTAINER.Enum(),
		KillContainer: &agentpb.Call_KillContainer{ContainerId: &mesos.ContainerID{Value: &id}, Signal: new(int32(signal))},
	})
	if err == nil || answered(err, http.StatusNotFound) {
		_, err = a.wait(ctx, id, patience)
	}
	return err
}

// refusedLaunch tells a container that cannot start, which is costly to try, from an agent that is away.
func refusedLaunch(err error) bool {
	return answered(err, http.StatusBadRequest) || answered(err, http.StatusInternalServerError)
}
