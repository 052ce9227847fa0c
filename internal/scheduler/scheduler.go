// Package scheduler is stowage scheduler, the long-running framework that keeps stateful sets
// and NFS servers running. Package core decides; this one stores, sends and serves the API.
package scheduler

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/scheduler/diskpool"
	"github.com/stowage/stowage/internal/scheduler/state"
)

// Options are those of stowage scheduler.
type Options struct {
	Cluster *cluster.Cluster
	WorkDir string
	Listen  node.ListenOptions
	// Binary is the path of stowage on the agents.
	Binary string
	// TakeOver lets a scheduler that has been replaced start all the same.
	TakeOver bool
	Log      logrus.FieldLogger
}

type scheduler struct {
	Options
	store *checkpoint.Store
	key   ed25519.PrivateKey
	pools *diskpool.Keeper
	// policyLock orders the changes of the stored backup policies.
	policyLock sync.Mutex
	// term is nil until the master has shown that this scheduler may have the role.
	term atomic.Pointer[term]
	// lostMaster is when the last session ended, if one has.
	lostMaster atomic.Pointer[time.Time]
	// interlopers carries what a survey finds of a successor to the session.
	interlopers chan error
	// moveBegun has the stored moves looked at again.
	moveBegun chan struct{}
	// jobs run on the loop, which alone may touch the fields below.
	jobs    chan func()
	workers sync.WaitGroup

	core    *core.Core
	session *framework.Session
	// replies are closed once what their jobs did is durable.
	replies []chan struct{}
	// surveyWaiters are told, each by the number of a survey, whether it succeeded.
	surveyWaiters map[chan error]uint64
}

// Run serves until ctx ends, the store fails, or it turns out that another scheduler has the role.
func Run(ctx context.Context, options Options) error {
	dir := state.Dir(options.WorkDir)
	options.Listen.Address = cmp.Or(options.Listen.Address, dir.Socket())
	if err := options.Listen.Check(); err != nil {
		return err
	}
	lock, err := dir.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	store, err := checkpoint.Open(dir.Store())
	if err != nil {
		return err
	}
	defer store.Close()

	s := &scheduler{
		Options:       options,
		store:         store,
		jobs:          make(chan func(), jobsAtOnce),
		surveyWaiters: map[chan error]uint64{},
	}
	s.interlopers, s.moveBegun = make(chan error, 1), make(chan struct{}, 1)
	self, err := s.load()
	if err != nil {
		return fmt.Errorf("%s: %w", dir.Store(), err)
	}
	if self.Successor != "" && !self.Restored && !options.TakeOver {
		return s.replacedBy(self.Successor)
	}
	listener, err := node.Listen(options.Listen)
	if err != nil {
		return err
	}
	return s.run(ctx, listener, self)
}

func (s *scheduler) load() (state.Identity, error) {
	self, err := state.LoadIdentity(s.store, s.Cluster.Owner.Role)
	if err != nil {
		return self, err
	}
	if s.pools, err = diskpool.Load(s.Cluster, s.store, s.Log); err != nil {
		return self, err
	}
	s.key = ed25519.NewKeyFromSeed(self.Seed)
	s.core, err = core.Load(core.Config{
		Owner:  s.Cluster.Owner,
		Now:    time.Now,
		NewID:  uuid.NewString,
		Binary: s.Binary,
		Key:    s.key.Public().(ed25519.PublicKey),
	}, s.store)
	return self, err
}

func (s *scheduler) run(outer context.Context, listener *node.Listener, self state.Identity) error {
	ctx, end := context.WithCancelCause(outer)
	s.workers.Go(func() { end(listener.Serve(ctx, s.handler())) })
	s.workers.Go(func() { end(s.serveBackups(ctx)) })
	s.workers.Go(func() { end(s.stayConnected(ctx, self, listener.Address())) })
	s.workers.Go(func() { s.keepSpreadingPolicies(ctx) })
	s.workers.Go(func() { s.keepAttendingMoves(ctx) })
	end(s.loop(ctx))
	s.workers.Wait()
	if outer.Err() != nil {
		return nil //nolint:nilerr // It was asked to stop.
	}
	return context.Cause(ctx)
}
