package stdio

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

// terminalScript takes the terminal's rows and columns, and the command. Ctrl-C is for the command alone.
const terminalScript = `trap : INT QUIT
PATH=/usr/bin:/bin:$PATH stty rows "$1" cols "$2" 2>/dev/null
shift 2
printf '\377%s start' "$stowage_tag"
(exec "$@")
stowage_status=$?
tidy
printf '\377%s end%s %s\n' "$stowage_tag" "$stowage_tag" $stowage_status
read -r _
`

// endOfInput is Ctrl-D.
const endOfInput = "\x04"

// Terminal is Exec on a terminal in the container. Its type is the value of TERM. A read of Stdin may outlast it.
func (t Task) Terminal(ctx context.Context, argv []string, terminalType string, streams Streams) (status int, err error) {
	g := t.visit()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	resized, stop := watchSize()
	defer stop()
	s, err := g.launchTerminal(ctx, argv, terminalType, sizeOf(streams))
	if err != nil {
		return 0, err
	}
	defer func() {
		cancel()
		g.leave(ctx, err == nil)
	}()
	output := bufio.NewReaderSize(s, pipeBytes)
	if err := copyUntil(output, io.Discard, mark(g.tag, "start")); err != nil {
		return 0, err
	}
	restore, err := passAllKeys(streams.Stdin)
	if err != nil {
		return 0, err
	}
	defer restore()
	broken := make(chan error, 1)
	go func() {
		broken <- explainRefusal(s.sendKeys(ctx, streams, resized))
		// A key may cross the command's end, whose status is then on its way.
		time.AfterFunc(time.Second, cancel)
	}()
	if err = copyUntil(output, streams.Stdout, mark(g.tag, "end")); err == nil {
		return readNumber(output, g.tag)
	}
	if ctx.Err() != nil {
		err = <-broken
	}
	return 0, fmt.Errorf("the command %w: %w", ErrCutShort, err)
}

// launchTerminal first sees to it that the agent does not log what the terminal shows.
func (g *guest) launchTerminal(ctx context.Context, argv []string, terminalType string, size *mesos.TTYInfo_WindowSize) (s *session, err error) {
	command := g.site.shell(terminalScript, append([]string{fmt.Sprint(size.GetRows()), fmt.Sprint(size.GetColumns())}, argv...)...)
	command.Environment = &mesos.Environment{Variables: []*mesos.Environment_Variable{{Name: new("TERM"), Value: &terminalType}}}
	err = persist(ctx, g.site.patience, func() error {
		id := g.newID()
		if err := g.run(ctx, `discard_logs "$1"`, id); err != nil {
			return finalError{err}
		}
		s, err = launchSession(ctx, g.task.Agent, &agentpb.Call_LaunchNestedContainerSession{
			ContainerId: g.task.nested(id), Command: command,
			Container: &mesos.ContainerInfo{Type: mesos.ContainerInfo_MESOS.Enum(), TtyInfo: &mesos.TTYInfo{}},
		})
		return err
	})
	return s, err
}

func copyUntil(from *bufio.Reader, to io.Writer, mark []byte) error {
	for output := (markedWriter{to: to, mark: mark}); !output.done; {
		if _, err := from.Peek(1); err != nil {
			return err
		}
		data, _ := from.Peek(from.Buffered())
		used, err := output.take(data)
		if err != nil {
			return err
		}
		_, _ = from.Discard(used) // They are in the buffer.
	}
	return nil
}

// sendKeys also sends the sizes, because the agent takes one call for input at a time. It returns only an error.
func (s *session) sendKeys(ctx context.Context, streams Streams, resized <-chan os.Signal) (err error) {
	keys := make(chan []byte)
	go func() {
		defer close(keys)
		_ = readBlocks(ctx, streams.Stdin, keys) // A keyboard that fails has ended.
	}()
	for open := keys; err == nil; {
		select {
		case typed, more := <-open:
			if !more {
				typed, open = []byte(endOfInput), nil
			}
			err = s.send(ctx, typed)
		case <-resized:
			err = s.attach(ctx, &agentpb.ProcessIO{
				Type: agentpb.ProcessIO_CONTROL.Enum(),
				Control: &agentpb.ProcessIO_Control{
					Type:    agentpb.ProcessIO_Control_TTY_INFO.Enum(),
					TtyInfo: &mesos.TTYInfo{WindowSize: sizeOf(streams)},
				},
			})
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}
