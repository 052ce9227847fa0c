// Package framework is what the command line and the scheduler share as Mesos frameworks: a
// session with the master's scheduler API, and the steps that make and unmake a named volume.
package framework

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	defaultHeartbeat = 15 * time.Second
	missedHeartbeats = 3
)

// ErrDisconnected is in the chain of the error of a session whose stream broke.
var ErrDisconnected = errors.New("lost the connection to the master")

// EvictedError is the master's word that it is done with a framework or will not have it.
// The framework may have been removed, or another process may have subscribed under its ID.
type EvictedError struct{ Message string }

func (e *EvictedError) Error() string { return "the master refused the framework: " + e.Message }

// Session is one subscription. It does not reconnect. Its calls are safe for concurrent use.
type Session struct {
	id     *mesos.FrameworkID
	stream *mesos.Stream
	events chan *schedulerpb.Event
	alive  context.Context
	end    context.CancelCauseFunc
}

// Subscribe returns once the master has admitted the framework. With an ID in info it takes that
// framework over. ctx limits only the subscribing: the session lasts until Close, or until it breaks.
func Subscribe(
	ctx context.Context,
	master *mesos.Client,
	info *mesos.FrameworkInfo,
	suppressedRoles ...string,
) (*Session, error) {
	s := &Session{events: make(chan *schedulerpb.Event)}
	s.alive, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, func() { s.end(context.Cause(ctx)) })
	defer detach()

	var err error
	s.stream, err = master.Subscribe(s.alive, mesos.SchedulerAPI, &schedulerpb.Call{
		Type:        schedulerpb.Call_SUBSCRIBE.Enum(),
		FrameworkId: info.GetId(),
		Subscribe:   &schedulerpb.Call_Subscribe{FrameworkInfo: info, SuppressedRoles: suppressedRoles},
	})
	if err != nil {
		s.end(err)
		return nil, err
	}
	first, err := s.receive()
	if err == nil && first.GetSubscribed() == nil {
		err = fmt.Errorf("the master's first event is %s, not SUBSCRIBED", first.GetType())
	}
	if err != nil {
		s.end(err)
		_ = s.stream.Close()
		return nil, err
	}
	s.id = first.GetSubscribed().GetFrameworkId()
	heartbeat := time.Duration(first.GetSubscribed().GetHeartbeatIntervalSeconds() * float64(time.Second))
	if heartbeat <= 0 {
		heartbeat = defaultHeartbeat
	}
	go s.relay(missedHeartbeats * heartbeat)
	return s, nil
}

// ID is the framework's ID.
func (s *Session) ID() *mesos.FrameworkID { return s.id }

// Events yields every event but SUBSCRIBED, HEARTBEAT and ERROR, and is closed when the session ends.
func (s *Session) Events() <-chan *schedulerpb.Event { return s.events }

// Err says why the session ended, or is nil while it lasts.
func (s *Session) Err() error { return context.Cause(s.alive) }

// Close disconnects. The framework lives on for its failover timeout.
func (s *Session) Close() {
	s.end(errors.New("the session was closed"))
	for range s.events { //nolint:revive // Draining waits for the relay to end.
	}
}

func (s *Session) relay(patience time.Duration) {
	defer close(s.events)
	defer s.stream.Close()
	for {
		silence := time.AfterFunc(patience, func() {
			s.end(fmt.Errorf("%w: no heartbeat for %s", ErrDisconnected, patience))
		})
		event, err := s.receive()
		silence.Stop()
		if err != nil {
			s.end(err)
			return
		}
		if event.GetType() == schedulerpb.Event_HEARTBEAT {
			continue
		}
		select {
		case s.events <- event:
		case <-s.alive.Done():
			return
		}
	}
}

func (s *Session) receive() (*schedulerpb.Event, error) {
	event := &schedulerpb.Event{}
	if err := s.stream.Receive(event); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDisconnected, err)
	}
	if event.GetType() == schedulerpb.Event_ERROR {
		return nil, &EvictedError{Message: event.GetError().GetMessage()}
	}
	return event, nil
}
