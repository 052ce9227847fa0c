package turn

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// inTask runs a task on a fake clock, and returns why its runner stopped.
func inTask(t *testing.T, task func(*Live)) (cause error) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLive(t.Context())
		_ = l.Enter(t.Context(), func() { task(l) })
		l.Stop(nil)
		cause = l.Wait()
	})
	return cause
}

func TestTasksRunOneAtATimeAndOverlapOnlyWhileBlocked(t *testing.T) {
	_ = inTask(t, func(l *Live) {
		var finished Signal
		count, began := 0, l.Now()
		for range 100 {
			l.Go(func() {
				l.Block(func(context.Context) { time.Sleep(time.Second) })
				// The race detector objects if two tasks are here at once.
				count++
				finished.Broadcast()
			})
		}
		if count != 0 {
			t.Error("a task ran before this one gave way")
		}
		if finished.Await(l, Never, func() bool { return count == 100 }); l.Now().Sub(began) != time.Second {
			t.Errorf("the blocking calls took %s of the fake clock", l.Now().Sub(began))
		}
	})
}

func TestAStopEndsEachTaskAtItsNextWait(t *testing.T) {
	errStop := errors.New("stop")
	cause := inTask(t, func(l *Live) {
		l.Go(func() {
			Sleep(l, time.Hour)
			t.Error("a parked task went on")
		})
		Sleep(l, time.Second)
		l.Stop(errStop)
		l.Go(func() { t.Error("a task began after the stop") })
		l.Block(func(context.Context) { t.Error("a call was made after the stop") })
		t.Error("the task went on")
	})
	if !errors.Is(cause, errStop) {
		t.Errorf("the cause is %v", cause)
	}
}

func TestAWaitThatTimesOutLeavesNoWaiterBehind(t *testing.T) {
	_ = inTask(t, func(l *Live) {
		var never Signal
		deadline := l.Now().Add(time.Minute)
		if held := never.Await(l, deadline, func() bool {
			return false
		}); held || !l.Now().Equal(deadline) ||
			len(never.waiters) > 0 {
			t.Errorf("it returned %v, %s after its deadline, with %d waiters",
				held, l.Now().Sub(deadline), len(never.waiters))
		}
	})
}
