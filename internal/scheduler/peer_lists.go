package scheduler

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/stowage/stowage/internal/client/stdio"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/spec"
)

// peerListsAtOnce bounds the containers that a change of one large set starts on the agents.
const peerListsAtOnce = 8

func (s *scheduler) sendPeerLists(ctx context.Context, lists []core.PeerList) {
	var group errgroup.Group
	group.SetLimit(peerListsAtOnce)
	for _, list := range lists {
		group.Go(func() error {
			err := s.sendPeerList(ctx, list)
			s.post(ctx, func() { s.core.PeersSent(list, err) })
			return nil
		})
	}
	_ = group.Wait() // each answer has gone to the core
}

func (s *scheduler) sendPeerList(ctx context.Context, list core.PeerList) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	agent, err := s.Cluster.Agent(list.Host)
	if err != nil {
		return err
	}
	task := stdio.Task{Agent: agent, Container: list.Container}
	return task.Put(ctx, stdio.File{Path: spec.PeersFile, Mode: 0o644, Data: []byte(list.Text)})
}
