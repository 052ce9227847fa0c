package scheduler

import (
	"context"
	"errors"
	"net/http"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/scheduler/diskpool"
)

// tendPools runs the disk pools until stop is called. They run only during a session, and so only in the role's one scheduler.
func (s *scheduler) tendPools(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.pools.Run(ctx)
	}()
	return func() {
		cancel()
		<-ended
	}
}

func (s *scheduler) routePools(mux *http.ServeMux) {
	mux.HandleFunc("GET "+schedulerapi.DiskPoolsRoute, func(w http.ResponseWriter, _ *http.Request) {
		node.WriteJSON(w, s.pools.List())
	})
	mux.Handle("POST "+schedulerapi.DiskPoolsRoute, poolCommand(s, s.pools.Apply))
	mux.Handle("POST "+schedulerapi.RemovePoolRoute, poolCommand(s, s.pools.Remove))
}

// poolCommand serves a change, once a survey has shown that this scheduler still has the role.
func poolCommand[Request, Reply any](s *scheduler, change func(Request) (Reply, error)) http.HandlerFunc {
	return node.Command(func(ctx context.Context, request Request) (none Reply, _ error) {
		if err := s.awaitSurveyForChange(ctx, listingAge); err != nil {
			return none, node.Refusal(http.StatusServiceUnavailable, "%w", err)
		}
		reply, err := change(request)
		if errors.Is(err, diskpool.ErrUnknown) {
			err = node.Refusal(http.StatusNotFound, "%w", err)
		}
		return reply, err
	})
}
