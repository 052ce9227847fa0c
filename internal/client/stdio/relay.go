package stdio

import (
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

var (
	//go:embed logs.sh
	logsScript string
	//go:embed task.sh
	taskScript string
	//go:embed session.sh
	sessionScript string
)

var (
	// ErrOutputClosed means that the reader of the command's output went away.
	ErrOutputClosed = errors.New("nothing reads the output any more")
	// ErrCutShort means that a stream may have lost data.
	ErrCutShort = errors.New("was cut short")
)

// These names in the sandbox are those of the scripts.
const (
	pipesDir        = ".stowage-run"
	sessionsDir     = "containers"
	displacedVolume = ".stowage-containers"
)

// Taken reports whether a volume cannot have this name in the command's working directory.
func Taken(name string) bool {
	return slices.Contains([]string{"stdout", "stderr", pipesDir, displacedVolume}, name)
}

// SandboxPath is where Mesos must put a volume that the command is to find under this name.
func SandboxPath(name string) string {
	if name == sessionsDir {
		return displacedVolume
	}
	return name
}

// Streams are the client's. Stdin may be nil.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Task is a running task, in whose container sessions can start.
type Task struct {
	Agent     *mesos.Client
	Container *mesos.ContainerID
	// Sandbox is the path under which the agent serves the task's files. Only a Relay needs it.
	Sandbox string
}

// Relay carries the streams of one task.
type Relay struct {
	streams Streams
	site    site
	// tag tells the task's announcements and marks from the command's data.
	tag      string
	complete atomic.Bool
}

// NewRelay reads nothing yet.
func NewRelay(streams Streams) *Relay {
	if isNull(streams.Stdin) {
		streams.Stdin = nil
	}
	return &Relay{streams: streams, site: ownTask, tag: rand.Text()}
}

// Command is what the task must run. The script is fixed: argv is only ever the value of "$@".
func (r *Relay) Command(argv []string) *mesos.CommandInfo {
	return r.site.shell(taskScript, r.arguments(argv)...)
}

func (r *Relay) arguments(argv []string) []string {
	input := "input"
	if r.streams.Stdin == nil {
		input = "no-input"
	}
	return append([]string{r.tag, input}, argv...)
}

// Complete reports whether the command has ended, and all its output has been written.
func (r *Relay) Complete() bool { return r.complete.Load() }

// Run lets the command start, calls connected, and carries the streams. The task ends once all
// output is here. Run returns when ctx ends or a stream fails; in that case the caller must kill
// the task, whose command is left waiting. A read of Stdin or a write may outlast Run.
func (r *Relay) Run(ctx context.Context, task Task, connected func()) error {
	if err := awaitPipes(ctx, task); err != nil {
		return err
	}
	return r.carryAll(ctx, task, connected)
}

func (r *Relay) carryAll(ctx context.Context, task Task, connected func()) error {
	failed := make(chan error, 3)
	connected = sync.OnceFunc(connected)
	carry := func(name string, work func(*channel) error) {
		c := &channel{ctx: ctx, task: task, site: r.site, tag: r.tag, name: name}
		err := c.open()
		if err == nil {
			connected()
			err = work(c)
		}
		// A command that has ended needs no more input.
		if err != nil && (name != "stdin" || !r.Complete()) {
			failed <- err
		}
	}
	if r.streams.Stdin != nil {
		go carry("stdin", func(c *channel) error { return sendInput(c, r.streams.Stdin) })
	}
	stderrComplete := make(chan struct{})
	go carry("stderr", func(c *channel) error {
		err := copyOutput(c, r.streams.Stderr)
		if err == nil {
			close(stderrComplete)
		}
		return err
	})
	go carry("stdout", func(c *channel) error {
		if err := copyOutput(c, r.streams.Stdout); err != nil {
			return err
		}
		select {
		case <-stderrComplete:
			r.complete.Store(true)
			return release(c)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitPipes waits until the task is ready for its first sessions.
func awaitPipes(ctx context.Context, task Task) error {
	return persist(ctx, ownTask.patience, func() error {
		return task.Agent.Call(ctx, &agentpb.Call{
			Type:     agentpb.Call_READ_FILE.Enum(),
			ReadFile: &agentpb.Call_ReadFile{Path: new(path.Join(task.Sandbox, pipesDir, "ready")), Offset: new(uint64(0))},
		}, nil)
	})
}

// release tells the task that it may end, and again whenever the word may have been lost with its session.
func release(c *channel) error {
	for {
		if err := c.reopenIfBroken(); err != nil {
			return err
		}
		if c.send([]byte("end\n")) == nil {
			<-c.session.ended
		}
		// Most likely the task has ended, and ctx is about to.
		if err := backoff.Sleep(c.ctx, time.Second); err != nil {
			return err
		}
	}
}

// finalError ends persist.
type finalError struct{ error }

// persist repeats an attempt until it works, the agent refuses it, or the outage has lasted too long.
func persist(ctx context.Context, limit patience, attempt func() error) error {
	pause := backoff.Delays{First: 2 * time.Millisecond, Limit: 500 * time.Millisecond}
	for start := time.Now(); ; {
		err := attempt()
		refusal, refused := errors.AsType[*mesos.StatusError](err)
		switch _, final := errors.AsType[finalError](err); {
		case err == nil || final:
			return err
		case refused && refusal.Code == http.StatusNotImplemented:
			return fmt.Errorf("the agent cannot connect to the task: %w\n"+
				"After an upgrade, restart stowage standalone: stowage reload replaces only its providers", err)
		case refused && refusal.Code == http.StatusBadRequest && limit.refusals && time.Since(start) < limit.outage:
		case refused && refusal.Code < http.StatusInternalServerError && refusal.Code != http.StatusNotFound:
			return fmt.Errorf("the agent will not connect to the task: %w", explainRefusal(err))
		case time.Since(start) > limit.outage:
			return fmt.Errorf("the task has been out of reach for %v: %w", limit.outage, err)
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}

func explainRefusal(err error) error {
	if refusal, ok := errors.AsType[*mesos.StatusError](err); ok && refusal.Code == http.StatusForbidden {
		return fmt.Errorf(
			"%w\nThe agent's ACLs must allow access_sandboxes, launch_nested_container_sessions_under_parent_with_user, "+
				"attach_containers_input and attach_containers_output",
			err,
		)
	}
	return err
}
