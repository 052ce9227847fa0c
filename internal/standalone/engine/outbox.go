package engine

import (
	"context"
	"sync"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
)

// Stream holds the events that a subscriber has yet to be sent. Queuing never blocks.
type Stream struct {
	ID string

	wake   chan struct{}
	mu     sync.Mutex
	events []proto.Message
	ended  bool
	// leave tells the engine that the subscriber has gone.
	leave func()
}

func newStream() *Stream {
	return &Stream{ID: uuid.NewString(), wake: make(chan struct{}, 1), leave: func() {}}
}

// Next waits for events. It returns none once the stream or ctx has ended.
func (s *Stream) Next(ctx context.Context) []proto.Message {
	for {
		s.mu.Lock()
		events, ended := s.events, s.ended
		s.events = nil
		s.mu.Unlock()
		if len(events) > 0 || ended {
			return events
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return nil
		}
	}
}

// Close reports that the subscriber has gone.
func (s *Stream) Close() { s.leave() }

// send queues an event, which must not change afterwards. A nil stream drops it.
func (s *Stream) send(event proto.Message) {
	s.change(func() { s.events = append(s.events, event) })
}

func (s *Stream) end() { s.change(func() { s.ended = true }) }

func (s *Stream) change(change func()) {
	if s == nil {
		return
	}
	s.mu.Lock()
	change()
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
