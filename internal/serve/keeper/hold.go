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

	"github.com/stowage/stowage/mesos"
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
	calls  *queue[[]byte]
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
		calls:     newQueue[[]byte](),
		opened:    make(chan struct{}),
		done:      make(chan struct{}),
		unsettled: map[uint64]heldEvent{},
	}
}

func startHold(ctx context.Context, agent *mesos.Client, info []byte) *hold {
	h := newHold()
	ctx, h.cancel = context.WithCancelCause(ctx)
	go func() {
		h.cancel(h.run(ctx, agent, info))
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

func (h *hold) run(ctx context.Context, agent *mesos.Client, encodedInfo []byte) error {
	info := &mesos.ResourceProviderInfo{}
	if err := proto.Unmarshal(encodedInfo, info); err != nil {
		return err
	}
	impatience := time.AfterFunc(admissionPatience, func() {
		h.cancel(errors.New("the agent did not answer SUBSCRIBE in time"))
	})
	defer impatience.Stop()
	stream, err := provider.AgentAPI{Client: agent}.OpenStream(ctx, info)
	if err != nil {
		return err
	}
	defer stream.Close()
	impatience.Stop()
	if h.info, err = proto.Marshal(info); err != nil {
		return err
	}
	close(h.opened)

	go func() { h.cancel(h.relayCalls(ctx, stream)) }()
	go func() { h.cancel(h.failOverduePublishes(ctx, info.GetId())) }()
	for {
		event, err := stream.ReceiveEncoded()
		if err != nil {
			return fmt.Errorf("the agent's event stream ended: %w", err)
		}
		h.deliver(event)
	}
}

func (h *hold) deliver(event []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastNumber++
	h.lastTraffic = time.Now()
	h.unsettled[h.lastNumber] = heldEvent{event, h.lastTraffic}
	if h.worker != nil {
		h.worker.push(
			&Frame{Type: Frame_EVENTS, Token: h.token, Relayed: []*Relayed{{Number: h.lastNumber, Message: event}}})
	}
}

// relayCalls sends one call at a time, since the agent applies them in the order of arrival.
func (h *hold) relayCalls(ctx context.Context, stream *mesos.Stream) error {
	courier := newCourier(stream, h.askForState)
	for {
		calls, err := h.calls.take(ctx)
		if err != nil {
			return err
		}
		for _, call := range calls {
			if err := courier.carry(ctx, call); err != nil {
				return err
			}
			h.mu.Lock()
			h.lastTraffic = time.Now()
			h.mu.Unlock()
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
		if len(relayed.GetMessage()) > 0 {
			h.calls.push(relayed.GetMessage())
		}
	}
	if len(frame.GetVersion()) > 0 {
		h.version = frame.GetVersion()
	}
	if frame.GetType() == Frame_CLOSE {
		h.closing = true
		h.calls.close(errClosed)
		time.AfterFunc(flushPatience, func() { h.cancel(errClosed) })
	}
}
