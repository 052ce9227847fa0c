package keeper

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

// tokensPerWorker separates the tokens of one worker from the next one's.
const tokensPerWorker = 1 << 40

// relay holds the subscriptions, for one worker after another.
type relay struct {
	agent *mesos.Client
	// handover is nil unless systemd runs the keeper.
	handover *handover
	// lifetime ends the subscriptions.
	lifetime context.Context

	mu      sync.Mutex
	holds   map[string]*hold
	workers uint64
}

// newRelay takes over the subscriptions that the last keeper left.
func newRelay(lifetime context.Context, config Config) *relay {
	r := &relay{agent: config.Agent, lifetime: lifetime, holds: map[string]*hold{}}
	if config.Handover.NotifySocket != "" {
		r.handover = &handover{Handover: config.Handover, agent: config.Agent, log: config.Log}
		for provider, open := range r.handover.inherited() {
			r.holds[provider] = startHold(lifetime, open)
		}
	}
	return r
}

func (r *relay) subscribe(ctx context.Context, request *Frame) (opened, error) {
	info := &mesos.ResourceProviderInfo{}
	if err := proto.Unmarshal(request.GetInfo(), info); err != nil {
		return opened{}, err
	}
	if r.handover != nil {
		return r.handover.subscribe(ctx, request.GetProvider(), info)
	}
	return subscribeDirectly(ctx, r.agent, info)
}

// serve talks to one worker until it has gone, and all that it sent is queued.
func (r *relay) serve(conn io.ReadWriter, hello *Hello, ready func()) {
	r.mu.Lock()
	r.workers++
	hello.FirstToken = r.workers * tokensPerWorker
	for _, name := range slices.Sorted(maps.Keys(r.holds)) {
		if !r.holds[name].ended() {
			hello.Held = append(hello.Held, name)
		}
	}
	r.mu.Unlock()
	out := newQueue[*Frame]()
	out.push(&Frame{Type: Frame_HELLO, Hello: hello})
	// However the connection ends, the worker's exit status says more.
	_ = exchange(conn, out, func(frame *Frame) {
		switch frame.GetType() {
		case Frame_READY:
			ready()
		case Frame_RESUME, Frame_SUBSCRIBE:
			r.open(frame, out)
		case Frame_SEND, Frame_CLOSE:
			if h := r.hold(frame.GetProvider()); h != nil {
				h.accept(frame)
			}
		}
	})
}

func (r *relay) hold(provider string) *hold {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holds[provider]
}

// open never subscribes over a stream that is still open, which would abort the agent.
func (r *relay) open(request *Frame, worker *queue[*Frame]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.holds[request.GetProvider()]
	if request.GetType() == Frame_SUBSCRIBE && (h == nil || h.ended()) {
		h = startHold(r.lifetime, func(ctx context.Context) (opened, error) { return r.subscribe(ctx, request) })
		r.holds[request.GetProvider()] = h
	}
	go func() {
		if h != nil && h.attach(worker, request.GetToken()) {
			return
		}
		reply := &Frame{Type: Frame_OPENED, Token: request.GetToken()}
		if request.GetType() == Frame_SUBSCRIBE {
			reply.Error, reply.TurnedAway = h.cause.Error(), errors.Is(h.cause, provider.ErrTurnedAway)
		}
		worker.push(reply)
	}()
}

func (h *hold) ended() bool {
	select {
	case <-h.done:
		return true
	default:
		return false
	}
}

// awaitQuiet waits until nothing has passed on any subscription for quiet, or patience has run out.
func (r *relay) awaitQuiet(patience, quiet time.Duration) {
	ctx, cancel := context.WithTimeout(r.lifetime, patience)
	defer cancel()
	for {
		var last time.Time
		r.mu.Lock()
		for _, h := range r.holds {
			h.mu.Lock()
			if h.lastTraffic.After(last) {
				last = h.lastTraffic
			}
			h.mu.Unlock()
		}
		r.mu.Unlock()
		if wait := time.Until(last.Add(quiet)); wait <= 0 || backoff.Sleep(ctx, wait) != nil {
			return
		}
	}
}
