package provider

import (
	"time"

	"github.com/stowage/stowage/internal/core/turn"
)

const (
	maxStarted = 256
	// stallAfter is how long every started task may be stuck before the throttle lets more start.
	stallAfter = 250 * time.Millisecond
)

// throttle keeps a burst of ten thousand operations from becoming ten thousand tasks.
type throttle struct {
	run     turn.Runner
	waiting []func()
	// places is replaced when the tasks that hold its places are all stuck.
	places   *int
	started  int
	watching bool
}

func newThrottle(run turn.Runner) *throttle { return &throttle{run: run, places: new(maxStarted)} }

func (t *throttle) Go(task func()) {
	t.waiting = append(t.waiting, task)
	t.startWaiting()
	if len(t.waiting) > 0 && !t.watching {
		t.watching = true
		t.run.Go(t.watch)
	}
}

func (t *throttle) startWaiting() {
	for places := t.places; len(t.waiting) > 0 && *places > 0; {
		task := t.waiting[0]
		t.waiting[0], t.waiting = nil, t.waiting[1:]
		*places--
		t.started++
		t.run.Go(func() {
			task()
			*places++
			t.startWaiting()
		})
	}
}

func (t *throttle) watch() {
	for len(t.waiting) > 0 {
		before := t.started
		if turn.Sleep(t.run, stallAfter); t.started == before {
			t.places = new(maxStarted)
			t.startWaiting()
		}
	}
	t.watching = false
}
