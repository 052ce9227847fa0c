package stdio

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

const (
	// backlog is how many records a session takes in ahead of its reader. It exceeds one round of
	// output, so that the data waits here and not in the agent, and a break is noticed at once.
	backlog = 4096
	// complaintBytes is how much of a session's stderr is kept, to explain its end.
	complaintBytes = 1 << 10
)

var errOverrun = errors.New("the command writes faster than the terminal takes it: redirect the output, or pass --no-tty")

// session is a command in a nested container. It reads as that command's stdout, which never ends well.
type session struct {
	agent     *mesos.Client
	container *mesos.ContainerID
	close     context.CancelFunc
	// unpaced is true if the command does not wait for the reader. The session then ends rather than fill the agent's memory.
	unpaced bool

	output chan []byte
	unread []byte
	// err may be read once ended is closed.
	ended chan struct{}
	err   error
}

func (t Task) nested(id string) *mesos.ContainerID {
	return &mesos.ContainerID{Value: &id, Parent: t.Container}
}

func (t Task) launch(ctx context.Context, id string, command *mesos.CommandInfo) (*session, error) {
	return launchSession(ctx, t.Agent, &agentpb.Call_LaunchNestedContainerSession{ContainerId: t.nested(id), Command: command})
}

func launchSession(ctx context.Context, agent *mesos.Client, launch *agentpb.Call_LaunchNestedContainerSession) (*session, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := agent.CallForRecords(ctx, &agentpb.Call{
		Type:                         agentpb.Call_LAUNCH_NESTED_CONTAINER_SESSION.Enum(),
		LaunchNestedContainerSession: launch,
	})
	if err != nil {
		cancel()
		return nil, err
	}
	s := &session{
		agent:     agent,
		container: launch.ContainerId,
		unpaced:   launch.GetContainer().GetTtyInfo() != nil,
		close:     cancel,
		output:    make(chan []byte, backlog),
		ended:     make(chan struct{}),
	}
	go func() {
		defer stream.Close()
		s.err = s.receive(ctx, stream)
		close(s.ended)
		close(s.output)
	}()
	return s, nil
}

func (s *session) receive(ctx context.Context, stream *mesos.Stream) error {
	var complaints []byte
	for {
		record := &agentpb.ProcessIO{}
		switch err := stream.Receive(record); {
		case errors.Is(err, io.EOF):
			return errors.New(
				strings.TrimSuffix("the agent ended the session: "+strings.TrimSpace(string(complaints)), ": "))
		case err != nil:
			return fmt.Errorf("the connection to %s broke: %w", s.agent.URL(), err)
		case record.GetData().GetType() == agentpb.ProcessIO_Data_STDERR:
			complaints = append(complaints, record.GetData().GetData()...)
			complaints = complaints[max(0, len(complaints)-complaintBytes):]
		case s.unpaced && len(s.output) == backlog:
			return errOverrun
		case len(record.GetData().GetData()) > 0:
			select {
			case s.output <- record.GetData().GetData():
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

func (s *session) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		var open bool
		if s.unread, open = <-s.output; !open {
			return 0, s.err
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// send returns when the agent has written all of data to the command's stdin.
func (s *session) send(ctx context.Context, data []byte) error {
	return s.attach(ctx, &agentpb.ProcessIO{
		Type: agentpb.ProcessIO_DATA.Enum(),
		Data: &agentpb.ProcessIO_Data{Type: agentpb.ProcessIO_Data_STDIN.Enum(), Data: data},
	})
}

func (s *session) attach(ctx context.Context, message *agentpb.ProcessIO) error {
	record := func(input *agentpb.Call_AttachContainerInput) *agentpb.Call {
		return &agentpb.Call{Type: agentpb.Call_ATTACH_CONTAINER_INPUT.Enum(), AttachContainerInput: input}
	}
	return s.agent.CallWithRecords(ctx,
		record(&agentpb.Call_AttachContainerInput{
			Type: agentpb.Call_AttachContainerInput_CONTAINER_ID.Enum(), ContainerId: s.container,
		}),
		record(&agentpb.Call_AttachContainerInput{
			Type: agentpb.Call_AttachContainerInput_PROCESS_IO.Enum(), ProcessIo: message,
		}))
}

// readNumber returns the next number that a script announces with the tag. It passes over other lines,
// such as those that Mesos prints when it starts a container.
func readNumber(replies *bufio.Reader, tag string) (int, error) {
	for {
		line, err := replies.ReadString('\n')
		if err != nil {
			return 0, err
		}
		_, text, _ := strings.Cut(strings.TrimSpace(line), tag+" ")
		if number, err := strconv.Atoi(text); err == nil {
			return number, nil
		}
	}
}

// forget has the agent drop its records of sessions that have been closed, which it would keep while the task runs.
// That needs further ACLs and is only tidiness, so it gives up quickly and in silence.
func (t Task) forget(ctx context.Context, ids ...string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	var calls sync.WaitGroup
	for _, id := range ids {
		calls.Go(func() {
			_ = t.Agent.Call(ctx, &agentpb.Call{
				Type: agentpb.Call_WAIT_CONTAINER.Enum(), WaitContainer: &agentpb.Call_WaitContainer{ContainerId: t.nested(id)},
			}, nil)
			_ = t.Agent.Call(ctx, &agentpb.Call{
				Type: agentpb.Call_REMOVE_CONTAINER.Enum(), RemoveContainer: &agentpb.Call_RemoveContainer{ContainerId: t.nested(id)},
			}, nil)
		})
	}
	calls.Wait()
}
