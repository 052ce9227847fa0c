// Package engine plays a Mesos master and its one agent: frameworks and offers,
// resource providers and operations, tasks and standalone containers.
//
// One mutex guards all of it, so master and agent never disagree. A message that
// has been queued on a stream, or returned, is never modified.
package engine

import (
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/mesos"
)

// mesosVersion is the release whose answers these follow.
const mesosVersion = "1.12.0"

// Config is what an Engine needs.
type Config struct {
	// WorkDir is the agent's work directory, as an absolute path.
	WorkDir string
	// Hostname defaults to the address.
	Hostname string
	Address  netip.AddrPort
	// Resources are the agent's own: CPUs, memory and ports.
	Resources []*mesos.Resource
	// Env is the environment that every task and container starts from.
	Env    []string
	Store  *checkpoint.Store
	Runner *process.Runner
	Log    logrus.FieldLogger
}

// Engine is the master and the agent.
type Engine struct {
	Config
	masterID string
	agentID  *mesos.AgentID
	started  time.Time
	// working counts the goroutines that run tasks and containers, or write to the store.
	working sync.WaitGroup

	mu          sync.Mutex
	stopping    bool
	deactivated bool
	serial      struct{ frameworks, offers int }
	// own is the agent's part of the total. Each provider has its own part.
	own bag
	// free is all that no offer, task or pending operation holds.
	free       bag
	allocation allocationTimer

	frameworks          map[string]*framework
	completedFrameworks []*framework
	offers              map[string]*offer
	registry            map[string]*mesos.ResourceProviderInfo
	providers           map[string]*provider
	operations          map[string]*operation
	operationsByID      map[scopedID]*operation
	tasks               map[scopedID]*task
	completedTasks      []*mesos.Task
	containers          map[string]*container
	refused             map[hazard]int
}

// scopedID names a task or an operation within its framework.
type scopedID struct{ framework, id string }

// New recovers the engine's state. The Runner has ended all earlier tasks by now.
func New(config Config) (*Engine, error) {
	e := &Engine{
		Config: config, masterID: uuid.NewString(), started: time.Now(),
		frameworks: map[string]*framework{}, offers: map[string]*offer{},
		registry: map[string]*mesos.ResourceProviderInfo{}, providers: map[string]*provider{},
		operations: map[string]*operation{}, operationsByID: map[scopedID]*operation{},
		tasks: map[scopedID]*task{}, containers: map[string]*container{}, refused: map[hazard]int{},
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.recover(); err != nil {
		e.stopping = true
		return nil, err
	}
	e.free.add(e.own.list()...)
	e.collectSandboxes()
	return e, nil
}

// StopTasks withdraws all offers for good, kills every task and waits for them.
func (e *Engine) StopTasks() {
	e.mu.Lock()
	e.stopping = true
	e.rescindIf(func(*offer) bool { return true })
	var running []*task
	for _, t := range e.tasks {
		if !t.state.Terminal() {
			running = append(running, t)
			e.killTask(t, nil, causeShutdown)
		}
	}
	e.mu.Unlock()
	for _, t := range running {
		<-t.ended
	}
}

// Close stops tasks and containers, and ends every stream.
func (e *Engine) Close() {
	const containerGrace = 5 * time.Second
	e.StopTasks()
	e.mu.Lock()
	for _, c := range e.containers {
		e.working.Go(func() { c.stop(containerGrace) })
	}
	for _, f := range e.frameworks {
		f.stream.end()
	}
	for _, p := range e.providers {
		p.stream.end()
	}
	e.mu.Unlock()
	e.working.Wait()
}

// after calls do with the lock held, unless the engine is stopping by then.
func (e *Engine) after(delay time.Duration, do func()) *time.Timer {
	return time.AfterFunc(delay, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if !e.stopping {
			do()
		}
	})
}

func (e *Engine) locked(do func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	do()
}

// Error is a call's refusal, with the HTTP status that Mesos gives it.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

func failure(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return failure(http.StatusBadRequest, format, args...)
}

func lacksPayload(callType fmt.Stringer) error {
	return badRequest("the %s call lacks its payload", callType)
}

func unimplemented(callType fmt.Stringer) error {
	return failure(http.StatusNotImplemented, "stowage standalone does not serve the call %s", callType)
}

var errStopping = failure(http.StatusServiceUnavailable, "stowage standalone is stopping")

// seconds converts a span that a caller gave, whatever its value.
func seconds(s float64) time.Duration {
	const year = 365 * 24 * time.Hour
	if s > 0 {
		return time.Duration(min(s, year.Seconds()) * float64(time.Second))
	}
	return 0
}

// keepLast appends to a bounded history.
func keepLast[T any](history []T, item T, limit int) []T {
	history = append(history, item)
	return history[max(0, len(history)-limit):]
}
