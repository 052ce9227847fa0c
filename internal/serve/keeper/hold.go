package keeper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/provider"
)

const (
	admissionPatience = 30 * time.Second
	// flushPatience bounds the wait for queued calls when a subscription is closed on purpose.
	flushPatience = 5 * time.Second
)

var errClosed = errors.New("the subscription was closed")

// hold is one provider's subscription, from the request for it to its end.
type hold struct {
	calls  *queue[*Relayed]
	cancel context.CancelCauseFunc
	// opened is closed when the agent has admitted the provider, and done when the stream is closed.
	opened, done chan struct{}
	// cause may be read once done is closed.
	cause error

	mu          sync.Mutex
	info        []byte
	version     []byte
	unsettled   map[uint64]heldEvent
	lastNumber  uint64
	lastTraffic time.Time
	closing     bool
	// worker and token say who is attached.
	worker *queue[*Frame]
	token  uint64
}

type heldEvent struct {
	event   []byte
	arrived time.Time
}

func newHold() *hold {
	return &hold{
		calls:     newQueue[*Relayed](),
		opened:    make(chan struct{}),
		done:      make(chan struct{}),
		unsettled: map[uint64]heldEvent{},
	}
}

// opener returns a subscription that lasts until ctx ends.
type opener func(ctx context.Context) (opened, error)

func startHold(lifetime context.Context, open opener) *hold {
	h := newHold()
	ctx, cancel := context.WithCancelCause(lifetime)
	h.cancel = cancel
	go func() {
		subscription, err := h.admit(ctx, open)
		if err == nil {
			if cancel(h.run(ctx, subscription)); lifetime.Err() != nil {
				subscription.feed.leave()
			} else {
				subscription.feed.end()
			}
		}
		cancel(err)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.cause, h.closing = context.Cause(ctx), true
		if h.worker != nil {
			h.worker.push(&Frame{Type: Frame_ENDED, Token: h.token, Error: h.cause.Error()})
		}
		close(h.done)
	}()
	return h
}

func (h *hold) admit(ctx context.Context, open opener) (opened, error) {
	defer time.AfterFunc(admissionPatience, func() {
		h.cancel(errors.New("the agent did not answer SUBSCRIBE in time"))
	}).Stop()
	return open(ctx)
}

func (h *hold) run(ctx context.Context, s opened) (err error) {
	if h.info, err = proto.Marshal(s.info); err != nil {
		return err
	}
	h.mu.Lock()
	h.version = s.version
	h.mu.Unlock()
	close(h.opened)

	go func() { h.cancel(h.relayCalls(ctx, s)) }()
	go func() { h.cancel(h.failOverduePublishes(ctx, s.first, s.info.GetId())) }()
	for {
		number, event, err := s.feed.next()
		if err != nil {
			return fmt.Errorf("the agent's event stream ended: %w", err)
		}
		h.deliver(number, event)
	}
}

func (h *hold) deliver(number uint64, event []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastNumber, h.lastTraffic = number, time.Now()
	h.unsettled[number] = heldEvent{event, h.lastTraffic}
	if h.worker != nil {
		h.worker.push(&Frame{Type: Frame_EVENTS, Token: h.token, Relayed: []*Relayed{{Number: number, Message: event}}})
	}
}

// relayCalls sends one call at a time, since the agent applies them in the order of arrival.
//
// The feed hears that an event is settled only after the calls before that have arrived. So the next keeper
// finds the subscription as if the worker had crashed at this point of the queue, which any worker recovers from.
func (h *hold) relayCalls(ctx context.Context, s opened) error {
	courier := newCourier(s, h.askForState)
	for {
		calls, err := h.calls.take(ctx)
		if err != nil {
			return err
		}
		for _, call := range calls {
			if len(call.GetMessage()) > 0 {
				if err := courier.carry(ctx, call.GetMessage()); err != nil {
					return err
				}
				h.mu.Lock()
				h.lastTraffic = time.Now()
				h.mu.Unlock()
			}
			if call.GetNumber() > 0 {
				if err := s.feed.settle(call.GetNumber()); err != nil {
					return err
				}
			}
		}
	}
}

// askForState has this worker or the next one replace a state that the agent may not have.
func (h *hold) askForState(version []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !bytes.Equal(h.version, version) {
		// A later state is in the queue already.
		return
	}
	h.version = []byte(provider.UnknownVersion)
	if h.worker != nil {
		h.worker.push(&Frame{Type: Frame_UNCONFIRMED, Token: h.token, Version: version})
	}
}

// attach hands the subscription to a worker. It returns false if that is over.
func (h *hold) attach(worker *queue[*Frame], token uint64) bool {
	select {
	case <-h.opened:
	case <-h.done:
		return false
	}
	h.mu.Lock()
	if h.closing {
		h.mu.Unlock()
		<-h.done
		return false
	}
	defer h.mu.Unlock()
	// A request that was overtaken by a later one must not take the subscription back.
	if token < h.token {
		return true
	}
	h.worker, h.token = worker, token
	frame := &Frame{Type: Frame_OPENED, Token: token, Info: h.info, Version: h.version}
	for _, number := range slices.Sorted(maps.Keys(h.unsettled)) {
		frame.Relayed = append(frame.Relayed, &Relayed{Number: number, Message: h.unsettled[number].event})
	}
	worker.push(frame)
	return true
}

// accept takes a SEND or CLOSE, unless it is from an earlier attachment.
func (h *hold) accept(frame *Frame) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.token != frame.GetToken() {
		return
	}
	for _, relayed := range frame.GetRelayed() {
		delete(h.unsettled, relayed.GetNumber())
	}
	h.calls.push(frame.GetRelayed()...)
	if len(frame.GetVersion()) > 0 {
		h.version = frame.GetVersion()
	}
	if frame.GetType() == Frame_CLOSE {
		h.closing = true
		h.calls.close(errClosed)
		time.AfterFunc(flushPatience, func() { h.cancel(errClosed) })
	}
}
