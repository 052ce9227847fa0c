package scheduler

import (
	"context"
	"net/http"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/stdio"
	"github.com/stowage/stowage/internal/scheduler/core"
	"github.com/stowage/stowage/internal/spec"
)

// deliveryLimit is enough for a session on a busy agent, and short enough for ps to name a hang.
const deliveryLimit = time.Minute

func (s *scheduler) routeSecrets(mux *http.ServeMux) {
	mux.Handle("GET "+schedulerapi.SecretsRoute, node.Answer(func(r *http.Request) ([]schedulerapi.Secret, error) {
		var secrets []schedulerapi.Secret
		if err := s.do(r.Context(), func() { secrets = s.core.Secrets() }); err != nil {
			return nil, err
		}
		return secrets, nil
	}))
	mux.Handle("POST "+schedulerapi.SecretsRoute, command(s, s.core.PutSecret))
	mux.Handle("POST "+schedulerapi.RemoveSecretRoute, command(s, s.core.RemoveSecret))
}

func (s *scheduler) deliver(ctx context.Context, delivery core.Delivery) error {
	ctx, cancel := context.WithTimeout(ctx, deliveryLimit)
	defer cancel()
	agent, err := s.Cluster.Agent(delivery.Host)
	if err != nil {
		return err
	}
	files := make([]stdio.File, len(delivery.Provisions))
	for i, provision := range delivery.Provisions {
		files[i] = stdio.File(provision)
	}
	return stdio.Task{Agent: agent, Container: delivery.Container}.PutOnce(ctx, spec.ProvidedMarker, files...)
}
