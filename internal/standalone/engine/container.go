package engine

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

// container is a standalone container, such as a CSI plugin's.
type container struct {
	// process may be read once launched is closed. It is nil if the launch failed.
	process  *process.Process
	launched chan struct{}
	// gone is closed once the container has ended and its ID is free.
	gone chan struct{}
}

func (c *container) stop(grace time.Duration) {
	if <-c.launched; c.process != nil {
		c.process.Terminate(grace)
		c.process.Stop(grace)
	}
}

func (e *Engine) containersDir() string { return filepath.Join(e.WorkDir, "containers") }

func validateContainerID(id *mesos.ContainerID) error {
	const longest = 242
	if err := validateID(id.GetValue()); err != nil {
		return badRequest("%v", err)
	}
	switch {
	case id.Parent != nil:
		return failure(http.StatusNotImplemented, "stowage standalone runs a nested container only as a session")
	case len(id.GetValue()) > longest || strings.ContainsAny(id.GetValue(), ". "):
		return badRequest("a container's ID has at most %d bytes, and no dot or space", longest)
	}
	return nil
}

// launchContainer reports false if the container is running already.
func (e *Engine) launchContainer(launch *agentpb.Call_LaunchContainer) (launched bool, err error) {
	id := launch.GetContainerId().GetValue()
	if err := validateContainerID(launch.GetContainerId()); err != nil {
		return false, err
	}
	if err := upgrade(launch.GetResources()); err != nil {
		return false, badRequest("%v", err)
	}
	if launch.Command == nil || len(launch.GetResources()) == 0 {
		return false, badRequest("a standalone container needs a command and resources")
	}
	c := &container{launched: make(chan struct{}), gone: make(chan struct{})}
	e.locked(func() {
		if e.stopping {
			err = errStopping
		} else if launched = e.containers[id] == nil; launched {
			e.containers[id] = c
			e.working.Go(func() { e.reapContainer(id, c) })
		}
	})
	if !launched {
		return false, err
	}
	box, err := e.newSandbox(filepath.Join(e.containersDir(), id), "", launch.GetCommand())
	if err == nil {
		c.process, err = e.runIn(box, "container "+id, launch.GetCommand(), launch.GetContainer())
	}
	if close(c.launched); err != nil {
		<-c.gone
		return false, badRequest("cannot launch container %s: %v", id, err)
	}
	e.Log.WithField("container", id).Infof("container started, with its output in %s", box.dir)
	return true, nil
}

func (e *Engine) reapContainer(id string, c *container) {
	if <-c.launched; c.process != nil {
		e.Log.WithField("container", id).Info(describeExit(c.process.Wait()))
	}
	e.locked(func() { delete(e.containers, id) })
	close(c.gone)
}

func (e *Engine) runningContainer(id *mesos.ContainerID) (c *container, err error) {
	if err := validateContainerID(id); err != nil {
		return nil, err
	}
	if e.locked(func() { c = e.containers[id.GetValue()] }); c != nil {
		if <-c.launched; c.process != nil {
			return c, nil
		}
	}
	return nil, errNoContainer(id)
}

func (e *Engine) waitContainer(ctx context.Context, id *mesos.ContainerID) (*agentpb.Response_WaitContainer, error) {
	c, err := e.runningContainer(id)
	if err != nil {
		return nil, err
	}
	select {
	case <-c.gone:
		return &agentpb.Response_WaitContainer{ExitStatus: new(int32(c.process.Wait()))}, nil
	case <-ctx.Done():
		return nil, errStopping
	}
}

func (e *Engine) killContainer(kill *agentpb.Call_KillContainer) error {
	c, err := e.runningContainer(kill.GetContainerId())
	if err != nil {
		return err
	}
	signal := syscall.SIGKILL
	if kill.Signal != nil {
		signal = syscall.Signal(kill.GetSignal())
	}
	c.process.Signal(signal)
	return nil
}

// removeContainer holds the lock throughout, so that no launch can reuse the sandbox meanwhile.
func (e *Engine) removeContainer(id *mesos.ContainerID) error {
	if err := validateContainerID(id); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.containers[id.GetValue()] != nil {
		return failure(http.StatusInternalServerError, "container %s has not ended yet", id.GetValue())
	}
	return removeSandbox(filepath.Join(e.containersDir(), id.GetValue()))
}

func (e *Engine) describeContainers(showStandalone bool) (all []*agentpb.Response_GetContainers_Container) {
	for _, t := range e.tasks {
		if !t.state.Terminal() {
			status := e.containerStatus(t.containerID, t.pid)
			all = append(all, &agentpb.Response_GetContainers_Container{
				FrameworkId:     t.frameworkInfo.GetId(),
				ExecutorId:      t.executorID(),
				ExecutorName:    t.info.Name,
				ContainerId:     status.ContainerId,
				ContainerStatus: status,
			})
		}
	}
	if !showStandalone {
		return all
	}
	for id, c := range e.containers {
		var pid int
		select {
		case <-c.launched:
			if c.process != nil {
				pid = c.process.PID
			}
		default:
		}
		status := e.containerStatus(id, pid)
		all = append(all,
			&agentpb.Response_GetContainers_Container{ContainerId: status.ContainerId, ContainerStatus: status})
	}
	return all
}
