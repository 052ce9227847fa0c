package engine

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

// nest holds the sessions of a running task, by the value of their container IDs.
type nest struct {
	box      sandbox
	sessions map[string]*Session
}

// Session is a nested container: a command that runs beside a task, in its sandbox, for as long as a client listens.
type Session struct {
	// Output is closed when the command and all that it started have ended.
	Output <-chan *agentpb.ProcessIO

	input Input
	// attached is held by the one call that may write to stdin.
	attached sync.Mutex
	cancel   context.CancelFunc
	ended    chan struct{}
}

func errNoContainer(id *mesos.ContainerID) error {
	return failure(http.StatusNotFound, "Container %s cannot be found", id.GetValue())
}

// nestOf needs the lock. It returns nil unless the container's parent is a running task.
func (e *Engine) nestOf(id *mesos.ContainerID) *nest {
	for _, t := range e.tasks {
		if t.containerID == id.GetParent().GetValue() && id.GetParent().GetParent() == nil {
			return t.nest
		}
	}
	return nil
}

// LaunchSession starts a session, which is killed when ctx or its task ends.
func (e *Engine) LaunchSession(ctx context.Context, launch *agentpb.Call_LaunchNestedContainerSession) (*Session, error) {
	id := launch.GetContainerId()
	if err := validateContainerID(&mesos.ContainerID{Value: id.Value}); err != nil {
		return nil, err
	}
	if launch.Container != nil && !isOnlyTerminal(launch.Container) || launch.GetCommand().GetUser() != "" {
		return nil, badRequest("a session of stowage standalone runs as its task does: it takes no user, and of a container only tty_info")
	}
	ctx, cancel := context.WithCancel(ctx)
	output := make(chan *agentpb.ProcessIO)
	s := &Session{Output: output, cancel: cancel, ended: make(chan struct{})}
	s.attached.Lock()
	defer s.attached.Unlock()
	n, err := e.admitSession(id, s)
	if err != nil {
		cancel()
		return nil, err
	}
	forget := func() {
		e.locked(func() { delete(n.sessions, id.GetValue()) })
		close(s.ended)
	}
	start := e.startPiped
	if launch.Container != nil {
		start = e.startOnTerminal
	}
	running, pipes, err := start(n.box, "session "+id.GetValue(), launch.GetCommand())
	if err != nil {
		forget()
		return nil, badRequest("cannot launch container %s: %v", id.GetValue(), err)
	}
	s.input = Input{file: pipes.stdin, terminal: launch.Container != nil}
	context.AfterFunc(ctx, func() { running.SignalAll(syscall.SIGKILL) })
	go func() {
		var reading sync.WaitGroup
		reading.Go(func() { forwardOutput(ctx, pipes.stdout, agentpb.ProcessIO_Data_STDOUT, output) })
		if pipes.stderr != nil {
			reading.Go(func() { forwardOutput(ctx, pipes.stderr, agentpb.ProcessIO_Data_STDERR, output) })
		}
		running.Wait()
		_ = s.input.end() // The client may have ended it.
		forget()
		reading.Wait()
		close(output)
	}()
	return s, nil
}

func (e *Engine) admitSession(id *mesos.ContainerID, s *Session) (*nest, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	n := e.nestOf(id)
	switch {
	case n == nil:
		return nil, badRequest("Parent container %s does not exist", id.GetParent().GetValue())
	case n.sessions[id.GetValue()] != nil:
		return nil, failure(http.StatusConflict, "container %s is running already", id.GetValue())
	}
	n.sessions[id.GetValue()] = s
	return n, nil
}

// pipeEnds are the engine's ends of a command's standard streams.
type pipeEnds struct{ stdin, stdout, stderr *os.File }

func (e *Engine) startPiped(box sandbox, name string, command *mesos.CommandInfo) (*process.Process, pipeEnds, error) {
	cmd, err := box.command(command)
	if err != nil {
		return nil, pipeEnds{}, err
	}
	var ours, theirs pipeEnds
	var errs [3]error
	theirs.stdin, ours.stdin, errs[0] = os.Pipe()
	ours.stdout, theirs.stdout, errs[1] = os.Pipe()
	ours.stderr, theirs.stderr, errs[2] = os.Pipe()
	defer theirs.close()
	var running *process.Process
	if err = errors.Join(errs[:]...); err == nil {
		cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs.stdin, theirs.stdout, theirs.stderr
		running, err = e.Runner.Start(
			process.Spec{Name: name, Cmd: cmd, User: box.user, ReadOnly: box.readOnly, Tied: true})
	}
	if err != nil {
		ours.close()
	}
	return running, ours, err
}

func (p pipeEnds) close() { _, _, _ = p.stdin.Close(), p.stdout.Close(), p.stderr.Close() }

func forwardOutput(ctx context.Context, pipe *os.File, kind agentpb.ProcessIO_Data_Type, output chan<- *agentpb.ProcessIO) {
	defer pipe.Close()
	for buffer := make([]byte, longestRead); ; {
		n, err := pipe.Read(buffer)
		if err != nil {
			return
		}
		select {
		case output <- &agentpb.ProcessIO{Type: agentpb.ProcessIO_DATA.Enum(), Data: &agentpb.ProcessIO_Data{Type: &kind, Data: slices.Clone(buffer[:n])}}:
		case <-ctx.Done():
			return
		}
	}
}

// AttachInput lends a session's standard input to use.
func (e *Engine) AttachInput(id *mesos.ContainerID, use func(Input) error) error {
	var s *Session
	e.locked(func() {
		if n := e.nestOf(id); n != nil {
			s = n.sessions[id.GetValue()]
		}
	})
	if s == nil {
		return errNoContainer(id)
	}
	if !s.attached.TryLock() {
		return failure(http.StatusConflict, "Multiple input connections are not allowed")
	}
	defer s.attached.Unlock()
	return use(s.input)
}

// endSessions waits until no session is left that could use the task's volumes.
func (e *Engine) endSessions(t *task) {
	var sessions []*Session
	e.locked(func() { sessions, t.nest = slices.Collect(maps.Values(t.nest.sessions)), nil })
	for _, s := range sessions {
		s.cancel()
	}
	for _, s := range sessions {
		<-s.ended
	}
}
