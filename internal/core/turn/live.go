package turn

import (
	"context"
	cryptorand "crypto/rand"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"
)

// Live is the Runner for real use: a goroutine for each task, and a mutex for the turn.
type Live struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	turn   sync.Mutex
	tasks  sync.WaitGroup
	rand   *rand.Rand
}

// NewLive returns a runner that stops when ctx ends.
func NewLive(ctx context.Context) *Live {
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:])
	l := &Live{rand: rand.New(rand.NewChaCha8(seed))}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	return l
}

// Enter runs a task for a caller that is not one, and waits for it.
// After an error the task may still be running, and its results must not be read.
func (l *Live) Enter(ctx context.Context, task func()) error {
	done := make(chan struct{})
	l.turn.Lock()
	l.Go(func() {
		task()
		close(done)
	})
	l.turn.Unlock()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-l.ctx.Done():
		return context.Cause(l.ctx)
	}
}

// Wait returns why the runner stopped, once every task has ended.
func (l *Live) Wait() error {
	<-l.ctx.Done()
	l.turn.Lock()
	cause := context.Cause(l.ctx) // From here on, Go sees that the runner has stopped.
	l.turn.Unlock()
	l.tasks.Wait()
	return cause
}

func (l *Live) Go(task func()) {
	if l.ctx.Err() != nil {
		return
	}
	l.tasks.Go(func() {
		l.turn.Lock()
		defer l.turn.Unlock()
		l.exitIfStopped()
		task()
	})
}

func (l *Live) Block(work func(context.Context)) {
	l.exitIfStopped()
	func() {
		l.turn.Unlock()
		defer l.turn.Lock()
		work(l.ctx)
	}()
	l.exitIfStopped()
}

func (l *Live) Park(deadline time.Time, register func(wake func())) {
	woken := make(chan struct{})
	register(func() { close(woken) })
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	l.Block(func(ctx context.Context) {
		select {
		case <-woken:
		case <-timeout:
		case <-ctx.Done():
		}
	})
}

// Stop may also be called from outside a task.
func (l *Live) Stop(cause error) { l.cancel(cause) }

func (l *Live) Now() time.Time { return time.Now() }

func (l *Live) Rand() *rand.Rand { return l.rand }

func (l *Live) exitIfStopped() {
	if l.ctx.Err() != nil {
		runtime.Goexit()
	}
}
