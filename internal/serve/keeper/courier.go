package keeper

import (
	"context"
	"errors"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/provider"
)

// courier takes a subscription's calls to the agent. It repeats a call that got no answer,
// because closing the stream under load can abort Mesos.
//
// An UPDATE_STATE is never repeated. The first copy may have arrived, and a second would then make the agent forget
// the operations that it has sent since, while the provider carries them out. The provider is asked for a new state,
// which lists those operations, and whose new version drops any that cross it.
type courier struct {
	stream *mesos.Stream
	feed   feed
	// unconfirmed is told the version of a state that got no answer.
	unconfirmed func(version []byte)

	delays backoff.Delays
	// awaitingState means that the last state may not have arrived. A status that
	// relies on it would abort the agent, so statuses wait in withheld for the next state.
	awaitingState bool
	withheld      [][]byte
}

func newCourier(s opened, unconfirmed func(version []byte)) *courier {
	return &courier{
		stream: s.stream, feed: s.feed, unconfirmed: unconfirmed, awaitingState: string(s.version) == provider.UnknownVersion,
		delays: backoff.Delays{First: 10 * time.Millisecond, Limit: time.Second},
	}
}

// carry returns an error only if ctx ends, or the agent refuses the call.
func (c *courier) carry(ctx context.Context, call []byte) error {
	decoded := decodeCall(call)
	if c.awaitingState && decoded.GetUpdateOperationStatus() != nil {
		c.withheld = append(c.withheld, call)
		return nil
	}
	state := decoded.GetUpdateState()
	if state != nil {
		// If this keeper dies now, the next cannot know whether the state arrived.
		if err := c.feed.setVersion([]byte(provider.UnknownVersion)); err != nil {
			return err
		}
	}
	for {
		err := c.stream.SendEncoded(ctx, call)
		if err == nil {
			break
		}
		if refusal, ok := errors.AsType[*mesos.StatusError](err); ok && refusal.Code < http.StatusInternalServerError {
			return err
		}
		if err := c.delays.Wait(ctx); err != nil {
			return err
		}
		if state != nil {
			c.awaitingState = true
			c.unconfirmed(state.GetResourceVersionUuid().GetValue())
			return nil
		}
	}
	c.delays.Reset()
	if state == nil {
		return nil
	}
	if err := c.feed.setVersion(state.GetResourceVersionUuid().GetValue()); err != nil {
		return err
	}
	return c.carryWithheld(ctx)
}

func (c *courier) carryWithheld(ctx context.Context) error {
	statuses := c.withheld
	c.awaitingState, c.withheld = false, nil
	for _, status := range statuses {
		if err := c.carry(ctx, status); err != nil {
			return err
		}
	}
	return nil
}

// decodeCall makes a call that cannot be read an empty one, which is passed on for the agent to judge.
func decodeCall(encoded []byte) *resourceprovider.Call {
	call := &resourceprovider.Call{}
	if proto.Unmarshal(encoded, call) != nil {
		call.Reset()
	}
	return call
}
