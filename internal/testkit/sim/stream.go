package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/provider"
)

var errDisconnected = errors.New("the stream ended")

// stream is a subscription as the keeper holds it: it outlives a worker, and replays what is not settled.
type stream struct {
	mesos      *cluster
	info       *mesos.ResourceProviderInfo
	version    []byte
	unsettled  []provider.Delivery
	lastNumber uint64
	// delivered is the last number that the current worker has seen.
	delivered uint64
	calls     []*resourceprovider.Call
	announced bool
	closing   bool
	ended     bool
	changed   turn.Signal
}

func (c *cluster) ID(context.Context) (string, error) {
	if c.down {
		return "", errDisconnected
	}
	return c.agentID, nil
}

func (c *cluster) Launches(context.Context) (launches []provider.Launch, err error) {
	if c.world.giveWay(); c.world.plugin.takeFault("Launches", true) != nil {
		return nil, errDisconnected
	}
	for _, l := range c.tasks {
		if !l.running {
			launches = append(launches, provider.Launch{Needed: []*mesos.Resource{l.volume}})
		}
	}
	return launches, nil
}

func (c *cluster) Resume(context.Context) (provider.Subscription, error) {
	if c.resumeLatency > 0 {
		c.world.sleep(c.resumeLatency)
	}
	if c.stream == nil || c.stream.closing {
		return nil, nil
	}
	return c.stream, nil
}

func (c *cluster) Subscribe(_ context.Context, info *mesos.ResourceProviderInfo) (provider.Subscription, error) {
	w := c.world
	for c.stream != nil && c.stream.closing {
		w.sleep(time.Millisecond)
	}
	w.require(c.stream == nil, "SUBSCRIBE over a stream that is still open")
	if c.down {
		return nil, errDisconnected
	}
	if info = proto.CloneOf(info); info.Id == nil {
		c.registrations++
		c.providerID = fmt.Sprint("provider-", c.registrations)
		info.Id = &mesos.ResourceProviderID{Value: new(c.providerID)}
	} else if info.GetId().GetValue() != c.providerID {
		return nil, provider.ErrTurnedAway
	}
	s := &stream{mesos: c, info: info}
	c.stream = s
	w.note("subscribed as %s", c.providerID)
	w.outside.Go(s.relayCalls)
	w.boundary()
	return s, nil
}

func (s *stream) Opening() provider.Opening {
	s.delivered = s.lastNumber
	return provider.Opening{Info: s.info, Version: s.version, Unsettled: slices.Clone(s.unsettled)}
}

func (s *stream) Receive(context.Context) ([]provider.Delivery, error) {
	w := s.mesos.world
	s.changed.Await(w.outside, turn.Never, func() bool { return s.ended || s.closing || s.delivered < s.lastNumber })
	first := slices.IndexFunc(s.unsettled, func(d provider.Delivery) bool { return d.Number > s.delivered })
	if first < 0 || s.closing {
		return nil, errDisconnected
	}
	deliveries := slices.Clone(s.unsettled[first : first+1+w.rand.IntN(len(s.unsettled)-first)])
	s.delivered = deliveries[len(deliveries)-1].Number
	return deliveries, nil
}

func (s *stream) Send(_ context.Context, messages []provider.Message) {
	s.mesos.world.boundary()
	for _, m := range messages {
		s.unsettled = slices.DeleteFunc(s.unsettled, func(d provider.Delivery) bool { return d.Number == m.Settles })
		if state := m.Call.GetUpdateState(); state != nil {
			s.version = state.GetResourceVersionUuid().GetValue()
		}
		if m.Call != nil && !s.closing {
			s.calls = append(s.calls, m.Call)
		}
	}
	s.changed.Broadcast()
	s.mesos.world.boundary()
}

func (s *stream) Close(context.Context) {
	s.closing = true
	s.changed.Broadcast()
}

func (s *stream) push(event *resourceprovider.Event) {
	s.lastNumber++
	s.unsettled = append(s.unsettled, provider.Delivery{Number: s.lastNumber, Event: event})
	s.changed.Broadcast()
}

func (s *stream) relayCalls() {
	w := s.mesos.world
	for {
		s.changed.Await(w.outside, turn.Never, func() bool { return s.ended || s.closing || len(s.calls) > 0 })
		if w.giveWay(); w.agentLatency > 0 {
			w.sleep(w.agentLatency)
		}
		if s.ended {
			return
		}
		if len(s.calls) == 0 {
			s.mesos.disconnect()
			return
		}
		call := s.calls[0]
		s.calls = s.calls[1:]
		s.mesos.receive(call)
	}
}
