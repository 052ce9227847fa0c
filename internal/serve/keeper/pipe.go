// Package keeper lets subscriptions outlive the code that can crash. A provider
// that disconnects under load can abort the Mesos agent or master, so a small
// keeper process holds the streams and relays calls in order, while the providers
// run in its child, the worker. The keeper restarts the worker, and replays to it
// the events that were not settled. Under systemd the streams outlive the keeper
// as well: see Handover.
package keeper

import (
	"bufio"
	"context"
	"io"
	"sync"

	"google.golang.org/protobuf/encoding/protodelim"
)

// queue is unbounded, so that neither a slow agent nor a slow worker can block the other.
type queue[T any] struct {
	mu     sync.Mutex
	items  []T
	closed error
	filled chan struct{}
}

func newQueue[T any]() *queue[T] { return &queue[T]{filled: make(chan struct{}, 1)} }

func (q *queue[T]) push(items ...T) {
	q.mu.Lock()
	if q.closed == nil {
		q.items = append(q.items, items...)
	}
	q.mu.Unlock()
	q.signal()
}

// close makes take return the cause, once the items before it are taken.
func (q *queue[T]) close(cause error) {
	q.mu.Lock()
	if q.closed == nil {
		q.closed = cause
	}
	q.mu.Unlock()
	q.signal()
}

func (q *queue[T]) signal() {
	select {
	case q.filled <- struct{}{}:
	default:
	}
}

// take waits for items, and returns all that there are.
func (q *queue[T]) take(ctx context.Context) ([]T, error) {
	for {
		q.mu.Lock()
		items, closed := q.items, q.closed
		q.items = nil
		q.mu.Unlock()
		if len(items) > 0 {
			return items, nil
		}
		if closed != nil {
			return nil, closed
		}
		select {
		case <-q.filled:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// exchange writes the queue's frames to conn, and handles the frames read from it, until reading fails.
func exchange(conn io.ReadWriter, out *queue[*Frame], handle func(*Frame)) error {
	go func() {
		w := bufio.NewWriter(conn)
		for {
			frames, err := out.take(context.Background())
			for _, frame := range frames {
				// A bufio.Writer remembers its error for Flush.
				_, _ = protodelim.MarshalTo(w, frame)
			}
			if err != nil || w.Flush() != nil {
				out.close(io.ErrClosedPipe)
				return
			}
		}
	}()
	defer out.close(io.ErrClosedPipe)
	for r := bufio.NewReaderSize(conn, 64<<10); ; {
		frame := &Frame{}
		if err := (protodelim.UnmarshalOptions{MaxSize: -1}).UnmarshalFrom(r, frame); err != nil {
			return err
		}
		handle(frame)
	}
}
