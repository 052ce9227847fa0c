package scheduler

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/scheduler/state"
)

const (
	// A listing explains itself from a survey that is this fresh, if it can have one within listingPatience.
	listingAge      = time.Second
	listingPatience = 3 * time.Second
)

func (s *scheduler) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+schedulerapi.ServicesRoute, s.list)
	mux.Handle("POST "+schedulerapi.ApplyRoute,
		command(s, func(request schedulerapi.Apply) (schedulerapi.Applied, error) { return s.core.Apply(request), nil }))
	mux.Handle("POST "+schedulerapi.ScaleRoute, command(s, s.core.Scale))
	mux.Handle("POST "+schedulerapi.RestartRoute, command(s, s.core.Restart))
	mux.Handle("POST "+schedulerapi.StopRoute, command(s, s.core.Stop))
	mux.Handle("POST "+schedulerapi.StartRoute, command(s, s.core.Start))
	mux.Handle("POST "+schedulerapi.ReplaceRoute, command(s, s.core.Replace))
	mux.Handle("POST "+schedulerapi.RemoveRoute, command(s, s.core.Remove))
	s.routeHistory(mux)
	s.routePools(mux)
	mux.HandleFunc("GET /metrics", s.metrics)
	s.routeSecrets(mux)
	s.routeMoves(mux)
	mux.Handle("POST "+backupapi.PoliciesRoute, node.Command(s.putPolicies))
	return mux
}

func (s *scheduler) serveBackups(ctx context.Context) error {
	listener, err := node.Listen(node.ListenOptions{Address: state.Dir(s.WorkDir).BackupSocket()})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+state.BackupRoute, func(w http.ResponseWriter, _ *http.Request) {
		node.WriteCopy(w, s.store.Backup)
	})
	return listener.Serve(ctx, mux)
}

func (s *scheduler) list(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), listingPatience)
	defer cancel()
	_ = s.awaitSurvey(ctx, listingAge) // an older survey will do
	services := []schedulerapi.Service{}
	if err := s.do(r.Context(), func() { services = append(services, s.core.Services()...) }); err != nil {
		node.WriteError(w, err)
		return
	}
	for i, service := range services {
		if node.FromReader(r) && service.Spec != nil {
			services[i].Spec = new(service.Spec.WithoutSecrets())
		}
	}
	node.WriteJSON(w, services)
}

// command serves a change that is all in the core.
func command[Request, Reply any](s *scheduler, change func(Request) (Reply, error)) http.HandlerFunc {
	return node.Command(func(ctx context.Context, request Request) (Reply, error) { return decide(ctx, s, change, request) })
}

// decide judges a change against a fresh survey, and returns once it is durable. Its error is ready for the API.
func decide[Request, Reply any](
	ctx context.Context, s *scheduler, change func(Request) (Reply, error), request Request,
) (none Reply, _ error) {
	var reply Reply
	var refusal error
	err := s.awaitSurveyForChange(ctx, 0)
	if err == nil {
		err = s.do(ctx, func() { reply, refusal = change(request) })
	}
	if err != nil {
		return none, node.Refusal(http.StatusServiceUnavailable, "%w", err)
	}
	return reply, withStatus(refusal)
}

// withStatus gives an error of the core its status code.
func withStatus(refusal error) error {
	switch _, unknown := errors.AsType[*core.UnknownError](refusal); {
	case unknown:
		return node.Refusal(http.StatusNotFound, "%w", refusal)
	case refusal != nil:
		return node.Refusal(http.StatusConflict, "%w", refusal)
	}
	return nil
}
