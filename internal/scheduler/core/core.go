// Package core makes every decision of the scheduler, and does no I/O. Events and
// commands go in; Drain returns what to store and then what to send.
//
// A service has a member for each ordinal. A member has at most one task, and a
// claim on each of its volumes. A claim ties a name to one volume from before its
// first operation, and follows that volume from one agent or provider ID to the next.
// It ends when the volume's own provider shows it deleted, or when a user gives it up.
package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/scheduler/nfs"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// Config is what a Core takes from outside.
type Config struct {
	Owner framework.Owner
	Now   func() time.Time
	// NewID returns a string that it has never returned before, in any process.
	NewID func() string
	// Binary is the path of stowage on the agents, and Key verifies the rules that NFS servers are sent.
	Binary string
	Key    []byte
	// Term is the scheduler's, for TermLabel.
	Term int64
}

// TermLabel holds, on the framework and on each task, the term of the scheduler that subscribed or launched it.
const TermLabel = "stowage.term"

// Output is what a Core wants done. Writes must be durable, all or none, before anything else is acted on.
type Output struct {
	Writes []checkpoint.Write
	// Calls go to the master in order. They lack the framework's ID.
	Calls []*schedulerpb.Call
	// Survey, if it is not nil, asks for a look at the cluster, to be answered with Surveyed.
	Survey *Questions
	// Holds are each to be answered with Held.
	Holds []Hold
	// Growths are each to be answered with Grown.
	Growths []Growth
	// Pushes are each to be answered with Pushed.
	Pushes []Push
	// Deliveries are each to be answered with Delivered.
	Deliveries []Delivery
	// PeerLists are each to be answered with PeersSent.
	PeerLists []PeerList
	// News is for the log.
	News []string
}

// Push carries new client rules to a running NFS server.
type Push struct {
	Address string
	Update  nfs.Update
}

// Core is the scheduler's state. It is not safe for concurrent use.
type Core struct {
	Config
	services  map[string]*service
	claims    map[string]*claim
	abandoned map[string]*abandonedTask
	lingering map[string]*lingeringTask
	forsaken  map[string]forsakenVolume
	recall    recallRecord

	// These indexes keep the cost of an event from growing with the members that have settled.
	active       sorted[string, *service]
	claimsOf     map[string][]*claim
	byTask       map[string]*member
	byOperation  map[string]*claim
	waitingOn    map[string]*sorted[string, *member]
	claimedPorts map[uint16]bool

	// quietUntil holds, by provider ID, the time before which its disks are left alone.
	quietUntil map[string]time.Time

	surveyor
	holder
	grower
	vault
	connected, suppressed, revive bool

	unsaved map[recordKey]any
	queries queries
	out     Output
}

// queries are reconciliations that have yet to be sent.
type queries struct {
	tasks      []*schedulerpb.Call_Reconcile_Task
	operations []*schedulerpb.Call_ReconcileOperations_Operation
}

// Subscribed starts a session, in which offers are suppressed at first. Nothing is launched until the cluster has been surveyed.
func (c *Core) Subscribed() {
	c.connected, c.suppressed = true, true
	c.restartSurveys()
	for _, id := range slices.Sorted(maps.Keys(c.byTask)) {
		m := c.byTask[id]
		m.Task.confirmed, m.Task.poll = false, retry{}
		c.refile(m)
	}
	for _, claim := range c.byOperation {
		claim.poll = retry{}
	}
	for _, task := range c.abandoned {
		task.poll = retry{}
	}
	c.Tick()
}

// Disconnected ends a session.
func (c *Core) Disconnected() { c.connected = false }

// Handle takes an event from the master. A rescind needs no answer, because no offer is ever held.
func (c *Core) Handle(event *schedulerpb.Event) {
	switch event.GetType() {
	case schedulerpb.Event_OFFERS:
		c.offered(event.GetOffers().GetOffers())
	case schedulerpb.Event_UPDATE:
		c.taskUpdated(event.GetUpdate().GetStatus())
	case schedulerpb.Event_UPDATE_OPERATION_STATUS:
		c.operationUpdated(event.GetUpdateOperationStatus().GetStatus())
	case schedulerpb.Event_FAILURE:
		if event.GetFailure().GetExecutorId() == nil {
			c.hurry()
		}
	}
}

// Tick lets time take effect. Unless the core is Idle, it should be called several times a second.
func (c *Core) Tick() {
	for _, s := range c.active.values {
		s.dirty = true
	}
	if !c.connected {
		return
	}
	now := c.Now()
	for _, id := range slices.Sorted(maps.Keys(c.byOperation)) {
		if claim := c.byOperation[id]; claim.poll.due(now) {
			c.pollOperation(claim)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.abandoned)) {
		if task := c.abandoned[id]; task.poll.due(now) {
			task.poll.postpone(now, pollDelays)
			c.kill(id, task.Agent)
		}
	}
	c.scheduleSurvey()
}

// Idle reports whether every member has settled.
func (c *Core) Idle() bool { return len(c.active.values) == 0 }

// Drain acts on what has happened since its last call.
func (c *Core) Drain() Output {
	c.planAll()
	c.dropOldValues()
	if c.connected {
		c.sendQueries()
		c.regulateOffers()
		c.askForGrowth()
		c.out.Survey = c.beginSurvey()
	} else {
		c.out.Calls = nil
	}
	out := c.out
	out.Writes = c.writes()
	c.out, c.queries = Output{}, queries{}
	return out
}

func (c *Core) sendQueries() {
	if len(c.queries.tasks) > 0 {
		c.send(
			&schedulerpb.Call{
				Type:      schedulerpb.Call_RECONCILE.Enum(),
				Reconcile: &schedulerpb.Call_Reconcile{Tasks: c.queries.tasks},
			},
		)
	}
	if len(c.queries.operations) > 0 {
		c.send(&schedulerpb.Call{
			Type:                schedulerpb.Call_RECONCILE_OPERATIONS.Enum(),
			ReconcileOperations: &schedulerpb.Call_ReconcileOperations{Operations: c.queries.operations},
		})
	}
}

func (c *Core) regulateOffers() {
	hungry := c.surveyed && slices.ContainsFunc(c.active.values, func(s *service) bool { return s.hungry })
	switch {
	case hungry && (c.suppressed || c.revive):
		c.send(&schedulerpb.Call{Type: schedulerpb.Call_REVIVE.Enum()})
	case !hungry && !c.suppressed:
		c.send(&schedulerpb.Call{Type: schedulerpb.Call_SUPPRESS.Enum()})
	}
	c.suppressed, c.revive = !hungry, false
}

func (c *Core) send(call *schedulerpb.Call) { c.out.Calls = append(c.out.Calls, call) }

func (c *Core) report(format string, args ...any) {
	c.out.News = append(c.out.News, fmt.Sprintf(format, args...))
}

func agentID(id string) *mesos.AgentID { return &mesos.AgentID{Value: &id} }
