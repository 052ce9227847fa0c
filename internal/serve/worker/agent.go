package worker

import (
	"context"
	"errors"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/keeper"
	"github.com/stowage/stowage/internal/serve/metrics"
	"github.com/stowage/stowage/internal/serve/migrate"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

const (
	// blindPause is the time that the agent gets to notice a closed stream, when it cannot be asked.
	blindPause = time.Second
)

// agent is one provider's way to the Mesos agent: subscriptions go through the keeper, questions directly.
type agent struct {
	link                 *keeper.Link
	key                  string
	workDir              workdir.Dir
	operator, containers *mesos.Client
	// blind means that the only credential is the container token, to which the agent shows neither tasks nor providers.
	blind   bool
	metrics metrics.Provider
}

func (d *daemon) newAgent(c providerconfig.Config) (a *agent, err error) {
	a = &agent{link: d.link, key: c.Key(), workDir: d.WorkDir, metrics: d.metricsFor(c.Key())}
	if a.containers, err = d.containerClient(c.Info.ContainerPrefix()); err != nil {
		return nil, err
	}
	if a.blind = d.JWTSecretKey != "" && d.Access.Credential == "" && d.Access.Token == ""; a.blind {
		a.operator = a.containers
		return a, nil
	}
	a.operator, err = d.operatorClient()
	return a, err
}

func (a *agent) api() provider.AgentAPI { return provider.AgentAPI{Client: a.operator} }

func (a *agent) ID(ctx context.Context) (string, error) { return a.api().ID(ctx, a.workDir) }

func (a *agent) Launches(ctx context.Context) ([]provider.Launch, error) {
	return a.api().Launches(ctx)
}

func (a *agent) Resume(ctx context.Context) (provider.Subscription, error) {
	return a.counted(a.link.Resume(ctx, a.key))
}

// Subscribe first makes sure that the agent holds no stream for the provider: a second one would abort it.
func (a *agent) Subscribe(ctx context.Context, info *mesos.ResourceProviderInfo) (provider.Subscription, error) {
	if a.blind && info.Id != nil {
		if err := backoff.Sleep(ctx, blindPause); err != nil {
			return nil, err
		}
	}
	// Commands look for the admin socket in the work directory as soon as the master shows the provider.
	_ = a.workDir.RestoreLinks() // keepLinks reports a failure.
	// This also finds a built-in provider that has yet to subscribe, and is all that a blind caller has.
	if err := migrate.CheckBuiltinStopped(ctx, a.operator, info); errors.Is(err, migrate.ErrBuiltinRunning) ||
		err != nil && a.blind {
		return nil, err
	}
	if err := a.api().CheckAbsent(ctx, info); err != nil {
		return nil, err
	}
	subscription, err := a.counted(a.link.Subscribe(ctx, a.key, info))
	if err == nil {
		a.metrics.Subscribed()
	}
	return subscription, err
}
