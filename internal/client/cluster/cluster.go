// Package cluster is a client's view of a Mesos cluster: its hosts, their providers and disks,
// and the way from the master to each host's admin API and sandboxes.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

const (
	// recoveryPatience is for an address that has given nothing but transient errors. It may be no master at all.
	recoveryPatience = 10 * time.Second
	// outagePatience is for a master that has answered before, and for an election.
	outagePatience = 30 * time.Second
)

// Options say how to reach a cluster. A nil transport means plain HTTP without credentials.
type Options struct {
	// Master is an address for mesos.NewMasterClient, or file://PATH for a file that holds one.
	Master string
	Owner  framework.Owner
	// HiddenPrincipal says that the transport authenticates as a principal which Owner lacks. See LearnPrincipal.
	HiddenPrincipal bool
	// StartPatience is how long after New a master that does not listen is taken to be starting.
	// Without it no call is repeated, which suits a caller that has a loop of its own.
	StartPatience time.Duration
	// Admin is the admin address of hosts that advertise none.
	Admin string
	// MesosTransport carries calls to the master and to agents.
	MesosTransport http.RoundTripper
	// AdminTransport carries calls to admin APIs and to the scheduler.
	AdminTransport http.RoundTripper
}

// Cluster reads a cluster's state. It caches nothing, and is safe for concurrent use.
type Cluster struct {
	Master   *mesos.Client
	Owner    framework.Owner
	options  Options
	made     time.Time
	answered atomic.Bool
	learning sync.Mutex
}

// New checks the options. It makes no call.
func New(options Options) (*Cluster, error) {
	address, err := masterAddress(options.Master)
	if err != nil {
		return nil, err
	}
	master, err := mesos.NewMasterClient(address, options.MesosTransport)
	if err != nil {
		return nil, err
	}
	return &Cluster{Master: master, Owner: options.Owner, options: options, made: time.Now()}, nil
}

// masterAddress follows file://, as Mesos' own flags do. That keeps ZooKeeper's password off the command line.
func masterAddress(given string) (string, error) {
	path, inFile := strings.CutPrefix(given, "file://")
	if !inFile {
		return given, nil
	}
	data, err := document.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, err := document.Text(path, data)
	if text = strings.TrimSpace(text); err != nil || text == "" || strings.ContainsAny(text, "\r\n") {
		return "", fmt.Errorf("%s must hold the masters' address on one line, and nothing else", path)
	}
	return text, nil
}

// Call makes a call to the leading master's operator API. The reply is empty for a call that has none.
func (c *Cluster) Call(ctx context.Context, call *masterpb.Call) (*masterpb.Response, error) {
	reply := &masterpb.Response{}
	pause, began := backoff.Delays{First: 20 * time.Millisecond, Limit: 250 * time.Millisecond}, time.Now()
	err := c.Master.Call(ctx, call, reply)
	for err != nil && c.worthRepeating(call, err, time.Since(began)) && pause.Wait(ctx) == nil {
		err = c.Master.Call(ctx, call, reply)
	}
	switch {
	case err == nil:
		c.answered.Store(true)
	case errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, mesos.ErrNoLeader):
		return nil, fmt.Errorf(
			"%w\nName your master with --master or STOWAGE_MASTER, or start one with: stowage standalone", err)
	case mesos.StatusOf(err) == http.StatusUnauthorized:
		return nil, fmt.Errorf("%w\nThe master wants a principal and its secret: give them with --credential-file", err)
	}
	return reply, err
}

func (c *Cluster) worthRepeating(call *masterpb.Call, err error, waited time.Duration) bool {
	switch {
	case c.options.StartPatience == 0, !mesos.Transient(err):
		return false
	case call.GetType() == masterpb.Call_RESERVE_RESOURCES:
		// It may have been applied, and a second one could abort the agent.
		return false
	case c.answered.Load(), errors.Is(err, mesos.ErrNoLeader):
		return waited < outagePatience
	case mesos.StatusOf(err) != 0:
		return waited < recoveryPatience
	default:
		return errors.Is(err, syscall.ECONNREFUSED) && time.Since(c.made) < c.options.StartPatience
	}
}

// Teardown removes a framework. See framework.Session.Teardown for when that is safe.
func (c *Cluster) Teardown(ctx context.Context, id *mesos.FrameworkID) error {
	_, err := c.Call(ctx,
		&masterpb.Call{Type: masterpb.Call_TEARDOWN.Enum(), Teardown: &masterpb.Call_Teardown{FrameworkId: id}})
	return err
}

func (c *Cluster) get(ctx context.Context, what masterpb.Call_Type) (*masterpb.Response, error) {
	return c.Call(ctx, &masterpb.Call{Type: &what})
}

// Tasks returns the tasks that have not ended, unreachable ones included.
func (c *Cluster) Tasks(ctx context.Context) ([]*mesos.Task, error) {
	reply, err := c.get(ctx, masterpb.Call_GET_TASKS)
	var live []*mesos.Task
	for _, task := range append(reply.GetGetTasks().GetTasks(), reply.GetGetTasks().GetUnreachableTasks()...) {
		if !task.GetState().Terminal() {
			live = append(live, task)
		}
	}
	return live, err
}

// EndedTasks returns the tasks that have ended and that the master still remembers.
func (c *Cluster) EndedTasks(ctx context.Context) ([]*mesos.Task, error) {
	reply, err := c.get(ctx, masterpb.Call_GET_TASKS)
	ended := reply.GetGetTasks().GetCompletedTasks()
	for _, task := range reply.GetGetTasks().GetTasks() {
		if task.GetState().Terminal() {
			ended = append(ended, task)
		}
	}
	return ended, err
}

// Operations returns the operations that are pending or not yet acknowledged.
func (c *Cluster) Operations(ctx context.Context) ([]*mesos.Operation, error) {
	reply, err := c.get(ctx, masterpb.Call_GET_OPERATIONS)
	return reply.GetGetOperations().GetOperations(), err
}

// Framework is a framework as the master reports it.
type Framework = masterpb.Response_GetFrameworks_Framework

// Frameworks returns the frameworks that have not been removed, connected or not.
func (c *Cluster) Frameworks(ctx context.Context) ([]*Framework, error) {
	reply, err := c.get(ctx, masterpb.Call_GET_FRAMEWORKS)
	return reply.GetGetFrameworks().GetFrameworks(), err
}
