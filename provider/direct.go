package provider

import (
	"context"

	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// directAgent keeps the subscription in the provider's own process, so there is never one to resume.
type directAgent struct {
	AgentAPI
	dir workdir.Dir
}

func (a directAgent) ID(ctx context.Context) (string, error)       { return a.AgentAPI.ID(ctx, a.dir) }
func (a directAgent) Resume(context.Context) (Subscription, error) { return nil, nil }

func (a directAgent) Subscribe(ctx context.Context, info *mesos.ResourceProviderInfo) (Subscription, error) {
	if err := a.CheckAbsent(ctx, info); err != nil {
		return nil, err
	}
	stream, err := a.OpenStream(ctx, info)
	if err != nil {
		return nil, err
	}
	return &directSubscription{stream: stream, info: info}, nil
}

type directSubscription struct {
	stream     *mesos.Stream
	info       *mesos.ResourceProviderInfo
	lastNumber uint64
}

func (s *directSubscription) Opening() Opening      { return Opening{Info: s.info} }
func (s *directSubscription) Close(context.Context) { _ = s.stream.Close() }

func (s *directSubscription) Receive(context.Context) ([]Delivery, error) {
	event := &resourceprovider.Event{}
	if err := s.stream.Receive(event); err != nil {
		return nil, err
	}
	s.lastNumber++
	return []Delivery{{Number: s.lastNumber, Event: event}}, nil
}

func (s *directSubscription) Send(ctx context.Context, messages []Message) {
	for _, m := range messages {
		if m.Call != nil && s.stream.Send(ctx, m.Call) != nil {
			// Close the subscription rather than repeat the call. The next one begins by sending the whole state.
			s.Close(ctx)
			return
		}
	}
}
