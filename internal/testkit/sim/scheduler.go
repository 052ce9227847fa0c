// Package sim runs the real provider, ledger, volume and journal code against a
// modelled Mesos, plugin and disk, on a fake clock. One seed decides every fault
// and the order of all events, so a failure can be replayed and shrunk.
package sim

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"
)

// errKilled unwinds the tasks of a process that has ended.
var errKilled = errors.New("killed")

// scheduler runs each task as a coroutine, and picks the next one at random.
type scheduler struct {
	now      time.Time
	rand     *rand.Rand
	current  *task
	runnable []*task
	// sleepers is sorted by deadline.
	sleepers []*task
	panicked func(string)
}

type task struct {
	process  *process
	resume   func() (struct{}, bool)
	kill     func()
	yield    func(struct{}) bool
	deadline time.Time
	// parked tells a wake-up that is current from one that a timeout overtook.
	parked *bool
}

// process is a turn.Runner whose tasks end together.
type process struct {
	*scheduler
	tasks   []*task
	stopped error
}

func (p *process) Go(run func()) {
	if p.stopped != nil {
		return
	}
	t := &task{process: p}
	t.resume, t.kill = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != any(errKilled) {
				p.panicked(fmt.Sprintf("%v\n%s", cause, debug.Stack()))
			}
		}()
		t.yield = yield
		run()
	})
	p.tasks, p.runnable = append(p.tasks, t), append(p.runnable, t)
}

// Block gives way before and after the work, so that a crash can fall on either side of it.
func (p *process) Block(work func(context.Context)) {
	p.giveWay()
	work(context.Background())
	p.giveWay()
}

func (p *process) Stop(cause error) {
	if p.stopped == nil {
		p.stopped = cause
	}
}

// reap unwinds the tasks of a process that has stopped. It is not called by a task.
func (p *process) reap() {
	own := func(t *task) bool { return t.process == p }
	p.runnable, p.sleepers = slices.DeleteFunc(p.runnable, own), slices.DeleteFunc(p.sleepers, own)
	for _, t := range p.tasks {
		t.kill()
	}
	p.tasks = nil
}

func (s *scheduler) Now() time.Time   { return s.now }
func (s *scheduler) Rand() *rand.Rand { return s.rand }

func (s *scheduler) giveWay() {
	s.runnable = append(s.runnable, s.current)
	s.suspend()
}

func (s *scheduler) suspend() {
	if !s.current.yield(struct{}{}) {
		panic(errKilled)
	}
}

// Park parks the current task, whichever process it belongs to.
func (s *scheduler) Park(deadline time.Time, register func(wake func())) {
	t, parked := s.current, true
	t.deadline, t.parked = deadline, &parked
	register(func() {
		if parked && t.process.stopped == nil {
			s.wake(t)
		}
	})
	if !deadline.IsZero() {
		at, _ := slices.BinarySearchFunc(s.sleepers, deadline.Add(1), func(t *task, d time.Time) int {
			return t.deadline.Compare(d)
		})
		s.sleepers = slices.Insert(s.sleepers, at, t)
	}
	s.suspend()
}

func (s *scheduler) sleep(d time.Duration) { s.Park(s.now.Add(d), func(func()) {}) }

func (s *scheduler) wake(t *task) {
	*t.parked = false
	if at := slices.Index(s.sleepers, t); at >= 0 {
		s.sleepers = slices.Delete(s.sleepers, at, at+1)
	}
	s.runnable = append(s.runnable, t)
}

// step runs one task until it blocks. If none can run, the clock moves on, but not
// past limit; step then returns false.
func (s *scheduler) step(limit time.Time) bool {
	if len(s.runnable) == 0 {
		if len(s.sleepers) == 0 || s.sleepers[0].deadline.After(limit) {
			s.now = later(s.now, limit)
			return false
		}
		s.now = later(s.now, s.sleepers[0].deadline)
		for len(s.sleepers) > 0 && !s.sleepers[0].deadline.After(s.now) {
			s.wake(s.sleepers[0])
		}
	}
	at := s.rand.IntN(len(s.runnable))
	t := s.runnable[at]
	s.runnable, s.current = slices.Delete(s.runnable, at, at+1), t
	if _, alive := t.resume(); !alive {
		t.process.tasks = slices.DeleteFunc(t.process.tasks, func(other *task) bool { return other == t })
	}
	s.current = nil
	return true
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
