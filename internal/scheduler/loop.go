package scheduler

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/scheduler/nfs"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const (
	busyTick = 100 * time.Millisecond
	idleTick = 5 * time.Second
	// jobsAtOnce bounds the jobs that share one commit.
	jobsAtOnce  = 256
	holdsAtOnce = 8
	pushLimit   = 15 * time.Second
)

var errDisconnected = errors.New("the scheduler is not connected to the master")

// post has the loop run a job.
func (s *scheduler) post(ctx context.Context, job func()) {
	select {
	case s.jobs <- job:
	case <-ctx.Done():
	}
}

// do has the loop run a job, and waits until its effects are durable.
func (s *scheduler) do(ctx context.Context, job func()) error {
	done := make(chan struct{})
	s.post(ctx, func() {
		job()
		s.replies = append(s.replies, done)
	})
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *scheduler) loop(ctx context.Context) error {
	interval := busyTick
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case job := <-s.jobs:
			job()
		case <-ticker.C:
			s.core.Tick()
		case <-ctx.Done():
			return ctx.Err()
		}
		for range len(s.jobs) {
			(<-s.jobs)()
		}
		if err := s.act(ctx, s.core.Drain()); err != nil {
			return err
		}
		next := busyTick
		if s.core.Idle() {
			next = idleTick
		}
		if next != interval {
			interval = next
			ticker.Reset(interval)
		}
	}
}

func (s *scheduler) act(ctx context.Context, out core.Output) error {
	if len(out.Writes) > 0 {
		if err := s.store.Commit(out.Writes...); err != nil {
			return fmt.Errorf("storing the scheduler's state: %w", err)
		}
	}
	for _, done := range s.replies {
		close(done)
	}
	s.replies = nil
	for _, news := range out.News {
		s.Log.Info(news)
	}
	if out.Survey != nil {
		s.beginSurvey(ctx, *out.Survey)
	}
	if len(out.Holds) > 0 {
		s.workers.Go(func() { s.sendHolds(ctx, out.Holds) })
	}
	for _, growth := range out.Growths {
		s.workers.Go(func() {
			s.grow(ctx, growth)
			s.post(ctx, func() { s.core.Grown(growth) })
		})
	}
	for _, delivery := range out.Deliveries {
		s.workers.Go(func() {
			err := s.deliver(ctx, delivery)
			s.post(ctx, func() { s.core.Delivered(delivery.Task, err) })
		})
	}
	if len(out.PeerLists) > 0 {
		s.workers.Go(func() { s.sendPeerLists(ctx, out.PeerLists) })
	}
	for _, push := range out.Pushes {
		s.workers.Go(func() {
			limited, cancel := context.WithTimeout(ctx, pushLimit)
			defer cancel()
			err := nfs.Send(limited, push.Address, s.key, push.Update)
			s.post(ctx, func() { s.core.Pushed(push.Update, err) })
		})
	}
	s.send(ctx, out.Calls)
	return nil
}

func (s *scheduler) sendHolds(ctx context.Context, holds []core.Hold) {
	var group errgroup.Group
	group.SetLimit(holdsAtOnce)
	for _, hold := range holds {
		group.Go(func() error {
			limited, cancel := context.WithTimeout(ctx, callLimit)
			defer cancel()
			_, err := s.Cluster.Call(
				limited,
				s.Cluster.Owner.Hold(hold.Disk.Host.ID, hold.Disk.Resource,
					naming.Hold{Reason: hold.Reason, Bytes: hold.Bytes, Since: time.Now()}),
			)
			refusal, refused := errors.AsType[*mesos.StatusError](err)
			s.post(ctx, func() { s.core.Held(hold, refused && refusal.Code == http.StatusConflict, err) })
			return nil
		})
	}
	_ = group.Wait() // each answer has gone to the core
}

// send ends the session at the first call that fails. The next one reconciles, which is the only way to learn what became of that call.
func (s *scheduler) send(ctx context.Context, calls []*schedulerpb.Call) {
	for _, call := range calls {
		limited, cancel := context.WithTimeout(ctx, callLimit)
		err := s.session.Send(limited, call)
		cancel()
		if err != nil {
			if ctx.Err() == nil {
				s.Log.WithError(err).Warnf("the master did not take a %s call", call.GetType())
			}
			s.session.Close()
			s.disconnect()
			return
		}
	}
}

func (s *scheduler) disconnect() {
	s.session = nil
	s.lostMaster.Store(new(time.Now()))
	s.core.Disconnected()
	for waiter := range s.surveyWaiters {
		waiter <- errDisconnected
	}
	clear(s.surveyWaiters)
}
