// Package turn runs tasks one at a time. A task keeps its turn until it blocks, so
// tasks share state without locks, and whatever one does between two blocking
// calls is atomic. Because every wait goes through a Runner, a simulation can
// choose the order of all events, and the time.
package turn

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

// Runner schedules tasks. Its methods are called only by the task whose turn it is.
//
// When a runner stops, Block and Park do not return: the task just ends there.
// An orderly stop is thus the same as a crash, and needs no code of its own.
type Runner interface {
	// Go starts a task. Tasks begin in no particular order.
	Go(task func())
	// Block lets other tasks run during work, which must not touch their state.
	Block(work func(context.Context))
	// Park lets other tasks run until wake is called or, unless it is zero, until the deadline.
	Park(deadline time.Time, register func(wake func()))
	// Stop ends every task, the caller at its next blocking call.
	Stop(cause error)
	Now() time.Time
	Rand() *rand.Rand
}

// Never is the deadline of a wait that has none.
var Never time.Time

// Sleep parks the task for a while.
func Sleep(r Runner, d time.Duration) { r.Park(r.Now().Add(d), func(func()) {}) }

// Call is Block for work with a result.
func Call[T any](r Runner, work func(context.Context) (T, error)) (result T, err error) {
	r.Block(func(ctx context.Context) { result, err = work(ctx) })
	return result, err
}

// Do is Block for work that may fail.
func Do(r Runner, work func(context.Context) error) (err error) {
	r.Block(func(ctx context.Context) { err = work(ctx) })
	return err
}

// Signal wakes tasks that wait for a change. The zero value is ready.
type Signal struct{ waiters []*waiter }

type waiter struct {
	wake  func()
	woken bool
}

// Broadcast wakes every task that waits.
func (s *Signal) Broadcast() {
	for _, w := range s.waiters {
		w.woken = true
		w.wake()
	}
	s.waiters = nil
}

// Wait parks the task until the next broadcast, or the deadline.
func (s *Signal) Wait(r Runner, deadline time.Time) {
	w := &waiter{}
	r.Park(deadline, func(wake func()) {
		w.wake = wake
		s.waiters = append(s.waiters, w)
	})
	if !w.woken {
		s.waiters = slices.DeleteFunc(s.waiters, func(other *waiter) bool { return other == w })
	}
}

// Await waits until holds, or the deadline, and reports whether it holds.
func (s *Signal) Await(r Runner, deadline time.Time, holds func() bool) bool {
	for !holds() {
		if !deadline.IsZero() && !r.Now().Before(deadline) {
			return false
		}
		s.Wait(r, deadline)
	}
	return true
}
