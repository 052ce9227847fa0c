package plugin

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// failureShelfLife is how long the failure of a copy is kept for a caller that had stopped waiting.
const failureShelfLife = 5 * time.Minute

// errands are the copies that are running, or whose failure nobody has heard of, by the ID of what they make.
type errands struct {
	mu   sync.Mutex
	byID map[string]*errand
}

type errand struct {
	request proto.Message
	done    chan struct{}
	// ended and err are set under the lock, before done is closed.
	ended time.Time
	err   error
}

// outlastingCaller runs work to its end, even if the caller stops waiting. A repeat meanwhile gets ABORTED. The first
// repeat after a failure gets that failure, or else a caller with a short deadline would start the work for ever.
func (p *Plugin) outlastingCaller(
	ctx context.Context,
	id string,
	request proto.Message,
	work func(context.Context) error,
) error {
	running := status.Errorf(codes.Aborted, "%s is still being copied: ask again", id)
	all := &p.errands
	all.mu.Lock()
	for id, e := range all.byID {
		if !e.ended.IsZero() && (e.err == nil || time.Since(e.ended) > failureShelfLife) {
			delete(all.byID, id)
		}
	}
	switch last := all.byID[id]; {
	case last == nil:
	case last.ended.IsZero():
		all.mu.Unlock()
		return running
	case proto.Equal(last.request, request):
		delete(all.byID, id)
		all.mu.Unlock()
		return last.err
	}
	e := &errand{request: request, done: make(chan struct{})}
	all.byID[id] = e
	all.mu.Unlock()

	stay := p.join()
	go func() {
		err := work(stay)
		p.leave()
		all.mu.Lock()
		defer all.mu.Unlock()
		e.ended, e.err = time.Now(), err
		close(e.done)
	}()
	select {
	case <-ctx.Done():
		return running
	case <-e.done:
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID[id] == e {
		delete(all.byID, id)
	}
	return e.err
}
