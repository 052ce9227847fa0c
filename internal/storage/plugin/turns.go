package plugin

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// turns lets one call at a time work on each volume.
type turns struct {
	// busy maps a volume's ID to a channel that closes when its turn ends.
	busy sync.Map
}

// take waits for a volume's turn.
func (t *turns) take(ctx context.Context, id string) (release func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := t.busy.LoadOrStore(id, mine)
		if !taken {
			return func() { t.busy.Delete(id); close(mine) }, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, status.Errorf(codes.Aborted, "an earlier call on volume %s is still running", id)
		}
	}
}

// takeIfFree takes a volume's turn if that needs no wait.
func (t *turns) takeIfFree(id string) (release func(), free bool) {
	mine := make(chan struct{})
	_, taken := t.busy.LoadOrStore(id, mine)
	return func() { t.busy.Delete(id); close(mine) }, !taken
}
