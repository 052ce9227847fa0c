package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/moveapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/scheduler/core"
)

const (
	// A member is let go after its source has been silent for pausePatience, and the move is forgotten after sourcePatience.
	pausePatience, sourcePatience = 20 * time.Second, time.Hour
	// holdRound bounds one attempt at the holds, so that a source which has gone is noticed.
	holdRound = time.Minute
	pausePoll = 25 * time.Millisecond
)

func (s *scheduler) routeMoves(mux *http.ServeMux) {
	mux.Handle("POST "+schedulerapi.PlacesRoute, command(s, s.core.Places))
	mux.Handle("POST "+schedulerapi.MoveRoute, node.Command(s.beginMove))
}

// beginMove stores the move before it orders the job, so that no job waits for a scheduler that knows nothing of it.
func (s *scheduler) beginMove(ctx context.Context, move schedulerapi.Move) (job node.Job, _ error) {
	moving, err := decide(ctx, s, s.core.BeginMove, move)
	if err != nil {
		return job, err
	}
	defer func() {
		select {
		case s.moveBegun <- struct{}{}:
		default:
		}
	}()
	admin, err := s.sourceOf(ctx, moving)
	if err != nil {
		err = node.Refusal(http.StatusConflict, "the scheduler needs the admin API of %s: %w", moving.Host, err)
	} else {
		err = admin.Do(ctx, http.MethodPost, moveapi.OrdersRoute, move.Order, &job)
	}
	if refused(err) {
		return job, cmp.Or(s.do(ctx, func() { s.core.Unpause(move, true) }), err)
	}
	return job, err
}

// refused reports whether an API has answered, with a no that is not for the moment only.
func refused(err error) bool {
	refusal, answered := errors.AsType[*node.StatusError](err)
	return answered && refusal.Code < http.StatusInternalServerError
}

func (s *scheduler) sourceOf(ctx context.Context, move core.Moving) (*node.Client, error) {
	hosts, err := s.Cluster.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	host, err := cluster.FindHost(hosts, move.From)
	if err != nil {
		if host, err = cluster.FindHost(hosts, move.Host); err != nil {
			return nil, err
		}
	}
	return s.Cluster.Admin(ctx, host)
}

// keepAttendingMoves gives each stored move a goroutine.
func (s *scheduler) keepAttendingMoves(ctx context.Context) {
	for s.term.Load() == nil {
		if backoff.Sleep(ctx, busyTick) != nil {
			return
		}
	}
	var attended sync.Map
	for {
		var moves []core.Moving
		if s.do(ctx, func() { moves = s.core.Moves() }) != nil {
			return
		}
		for _, move := range moves {
			if _, has := attended.LoadOrStore(move.Order.ID, true); !has {
				s.workers.Go(func() {
					defer attended.Delete(move.Order.ID)
					s.attend(ctx, move)
				})
			}
		}
		select {
		case <-s.moveBegun:
		case <-ctx.Done():
		}
	}
}

// attendant follows the job of one move.
type attendant struct {
	*scheduler
	move core.Moving
	// admin is nil until the source has taken the order, and again after each error.
	admin *node.Client
}

// attend does what the job's phase calls for, until that has ended.
func (s *scheduler) attend(ctx context.Context, move core.Moving) {
	a, log := &attendant{scheduler: s, move: move}, s.Log.WithField("member", move.Member).WithField("job", move.Order.ID)
	for heard := time.Now(); ctx.Err() == nil; {
		job, err := a.ask(ctx)
		if err == nil {
			heard = time.Now()
		}
		switch silent := time.Since(heard); {
		case ctx.Err() != nil:
		case refused(err) || silent > sourcePatience || err == nil && job.Move.Phase == "":
			if err != nil {
				log = log.WithError(err)
			}
			log.WithField("outcome", job.Message).Info("The move has ended")
			a.unpause(ctx, true)
			return
		case err != nil:
			if a.admin = nil; silent > pausePatience {
				a.unpause(ctx, false)
			}
			_ = backoff.Sleep(ctx, 4*busyTick)
		case job.Move.Phase == node.MoveReady:
			if err := a.pauseAndHold(ctx, job); err != nil && ctx.Err() == nil {
				log.WithError(err).Warn("Cannot hold the member's volumes yet")
			}
		case job.Move.Phase == node.MoveSwitched:
			a.unpause(ctx, false)
		}
	}
}

// ask repeats the order at first, since the scheduler may have died before the source had it.
func (a *attendant) ask(ctx context.Context) (job node.Job, err error) {
	ctx, cancel := context.WithTimeout(ctx, pausePatience)
	defer cancel()
	if a.admin != nil {
		return a.admin.AwaitJob(ctx, a.move.Order.ID)
	}
	if a.admin, err = a.sourceOf(ctx, a.move); err != nil {
		// A refusal here says nothing of the job.
		return job, fmt.Errorf("cannot reach %s: %s", a.move.Host, err.Error())
	}
	if job, err = a.admin.AwaitJob(ctx, a.move.Order.ID); refused(err) {
		err = a.admin.Do(ctx, http.MethodPost, moveapi.OrdersRoute, a.move.Order, &job)
	}
	return job, err
}

func (a *attendant) unpause(ctx context.Context, ended bool) {
	// The next scheduler does it, if this one is ending.
	_ = a.do(ctx, func() { a.core.Unpause(a.move.Move, ended) })
}

// pauseAndHold gives up after a moment if the member has not stopped, so that the job is looked at again.
func (a *attendant) pauseAndHold(ctx context.Context, job node.Job) error {
	for began := time.Now(); time.Since(began) < 3*time.Second; {
		var idle bool
		if err := a.do(ctx, func() { idle = a.core.Pause(a.move.Move) }); err != nil {
			return err
		}
		if idle {
			ctx, cancel := context.WithTimeout(ctx, holdRound)
			defer cancel()
			return (&volumes.Client{Cluster: a.Cluster, Progress: func(string) {}}).HoldToMove(ctx, a.admin, job)
		}
		if err := backoff.Sleep(ctx, pausePoll); err != nil {
			return err
		}
	}
	return nil
}
