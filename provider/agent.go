package provider

import (
	"context"
	"errors"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// ErrTurnedAway means that the agent ended a subscription without a single event,
// which is its way of saying that it does not know the provider's ID.
var ErrTurnedAway = errors.New("the agent closed the subscription without admitting the provider")

// Agent is the way to a Mesos agent. A subscription may outlive the provider that opened it.
type Agent interface {
	// ID returns the agent's own ID.
	ID(context.Context) (string, error)
	// Launches returns the executors that have a task waiting to start. The agent may hide some.
	Launches(context.Context) ([]Launch, error)
	// Resume returns the subscription that an earlier run left open, or nil.
	Resume(context.Context) (Subscription, error)
	// Subscribe returns once the agent has admitted the provider.
	Subscribe(context.Context, *mesos.ResourceProviderInfo) (Subscription, error)
}

// Launch is an executor with a task that waits to start.
type Launch struct {
	// Needed is the resources of the executor and of its waiting tasks, and Running those of its other tasks.
	Needed, Running []*mesos.Resource
}

// Subscription is an open stream of events, and the calls made under it.
type Subscription interface {
	Opening() Opening
	// Receive waits for at least one event. An error means that the subscription has ended.
	Receive(context.Context) ([]Delivery, error)
	// Send queues messages in order. If they cannot be delivered, the subscription ends.
	Send(context.Context, []Message)
	// Close ends the subscription, after the messages that are queued.
	Close(context.Context)
}

// UnknownVersion stands for the version of an UPDATE_STATE that the agent may or may not have.
const UnknownVersion = "unknown"

// Opening is the state of a subscription when a provider takes it.
type Opening struct {
	// Info is what was subscribed with, plus the provider's ID.
	Info *mesos.ResourceProviderInfo
	// Version is that of the last UPDATE_STATE under the subscription, if there was one, or UnknownVersion.
	Version []byte
	// Unsettled holds the events that an earlier run may not have dealt with.
	Unsettled []Delivery
}

// Delivery is an event. It is delivered again after each restart until the provider settles it, which marks it as dealt
// with.
type Delivery struct {
	// Number is never 0 for an event.
	Number uint64
	Event  *resourceprovider.Event
	// Unconfirmed, in place of an event, is the version of an UPDATE_STATE that got no answer.
	// The subscription does not repeat that call, and withholds statuses until the provider sends a new state.
	Unconfirmed []byte
}

// Message is a call, the settling of an event, or both at once.
type Message struct {
	Call    *resourceprovider.Call
	Settles uint64
}
