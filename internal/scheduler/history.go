package scheduler

import (
	"net/http"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
)

func (s *scheduler) routeHistory(mux *http.ServeMux) {
	mux.Handle("GET "+schedulerapi.EventsRoute, node.Answer(s.events))
	mux.Handle("GET "+schedulerapi.HistoryRoute, node.Answer(s.history))
	mux.Handle("POST "+schedulerapi.RollbackRoute, command(s, s.core.Rollback))
}

func (s *scheduler) events(r *http.Request) ([]schedulerapi.Event, error) {
	var events []schedulerapi.Event
	filter := schedulerapi.EventFilterOf(r.URL.Query())
	if err := s.do(r.Context(), func() { events = s.core.Events(filter) }); err != nil {
		return nil, err
	}
	return events, nil
}

func (s *scheduler) history(r *http.Request) ([]schedulerapi.Revision, error) {
	var revisions []schedulerapi.Revision
	var refusal error
	name := r.URL.Query().Get("service")
	if err := s.do(r.Context(), func() { revisions, refusal = s.core.History(name) }); err != nil {
		return nil, err
	}
	for i, revision := range revisions {
		if node.FromReader(r) {
			revisions[i].Spec = revision.Spec.WithoutSecrets()
		}
	}
	return revisions, withStatus(refusal)
}
