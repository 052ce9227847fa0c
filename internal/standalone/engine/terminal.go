package engine

import (
	"net/http"
	"os"

	"github.com/creack/pty"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

// Input is a session's standard input, which is a pipe or a terminal.
type Input struct {
	file     *os.File
	terminal bool
}

// Take passes on data, the end of the input, or a terminal's size.
func (in Input) Take(message *agentpb.ProcessIO) (err error) {
	switch data, size := message.GetData(), message.GetControl().GetTtyInfo().GetWindowSize(); {
	case size != nil:
		if err := pty.Setsize(in.file, &pty.Winsize{Rows: uint16(size.GetRows()), Cols: uint16(size.GetColumns())}); err != nil {
			return badRequest("Unable to set the window size: %v", err)
		}
	case message.GetType() == agentpb.ProcessIO_CONTROL:
	case data.GetType() != agentpb.ProcessIO_Data_STDIN:
		return badRequest("a container's input must be of type STDIN")
	case len(data.GetData()) == 0:
		err = in.end()
	default:
		_, err = in.file.Write(data.GetData())
	}
	if err != nil {
		return failure(http.StatusInternalServerError, "Failed writing to stdin: %v", err)
	}
	return nil
}

// end leaves a terminal open, because the output comes through the same file.
func (in Input) end() error {
	if in.terminal {
		return nil
	}
	return in.file.Close()
}

func isOnlyTerminal(container *mesos.ContainerInfo) bool {
	return container.TtyInfo != nil &&
		proto.Equal(container, &mesos.ContainerInfo{Type: mesos.ContainerInfo_MESOS.Enum(), TtyInfo: container.TtyInfo})
}

func (e *Engine) startOnTerminal(box sandbox, name string, command *mesos.CommandInfo) (*process.Process, pipeEnds, error) {
	cmd, err := box.command(command)
	if err != nil {
		return nil, pipeEnds{}, err
	}
	ours, theirs, err := pty.Open()
	if err != nil {
		return nil, pipeEnds{}, err
	}
	defer theirs.Close()
	var running *process.Process
	if err = box.handOver(theirs.Name()); err == nil {
		cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, theirs
		running, err = e.Runner.Start(
			process.Spec{Name: name, Cmd: cmd, User: box.user, ReadOnly: box.readOnly, Tied: true, Terminal: true})
	}
	if err != nil {
		_ = ours.Close()
	}
	return running, pipeEnds{stdin: ours, stdout: ours}, err
}
