package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/keeper"
	"github.com/stowage/stowage/internal/serve/launcher"
	"github.com/stowage/stowage/internal/serve/metrics"
	"github.com/stowage/stowage/internal/serve/migrate"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/provider"
)

const (
	agentPatience = 30 * time.Second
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

func (d *daemon) newAgent(c providerconfig.Config) (*agent, error) {
	transport, err := d.Access.Mesos()
	if err != nil {
		return nil, err
	}
	a := &agent{link: d.link, key: c.Key(), workDir: d.WorkDir, metrics: d.metricsFor(c.Key())}
	if a.operator, err = mesos.NewClient(d.Agent, transport); err != nil {
		return nil, err
	}
	if a.containers = a.operator; d.JWTSecretKey == "" {
		return a, nil
	}
	if transport, err = d.Access.Containers(d.JWTSecretKey, launcher.Prefix(c.Info)); err != nil {
		return nil, err
	}
	a.containers, err = mesos.NewClient(d.Agent, transport)
	if a.blind = d.Access.Credential == "" && d.Access.Token == ""; a.blind {
		a.operator = a.containers
	}
	return a, err
}

func (a *agent) get(ctx context.Context, what agentpb.Call_Type) (*agentpb.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	reply := &agentpb.Response{}
	return reply, a.operator.Call(ctx, &agentpb.Call{Type: &what}, reply)
}

func (a *agent) ID(ctx context.Context) (string, error) {
	reply, err := a.get(ctx, agentpb.Call_GET_AGENT)
	id := reply.GetGetAgent().GetAgentInfo().GetId().GetValue()
	if err == nil && id == "" {
		err = fmt.Errorf("%s is no agent, or has not yet registered with a master", a.operator.URL())
	}
	// A new agent ID costs every reservation and name, so a wrong --agent must not pass for one.
	if linked, _ := os.Readlink(a.workDir.AgentLink()); err == nil && linked != "" && filepath.Base(linked) != id {
		return "", fmt.Errorf("%s is the agent %s, but %s belongs to the agent %s: check --agent and --work-dir", a.operator.URL(), id, a.workDir, filepath.Base(linked))
	}
	return id, err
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
	if err := a.workDir.RestoreLinks(); err != nil {
		return nil, err
	}
	// This also finds a built-in provider that has yet to subscribe, and is all that a blind caller has.
	if err := migrate.CheckBuiltinStopped(ctx, a.operator, info); errors.Is(err, migrate.ErrBuiltinRunning) || err != nil && a.blind {
		return nil, err
	}
	reply, err := a.get(ctx, agentpb.Call_GET_RESOURCE_PROVIDERS)
	if err != nil {
		return nil, err
	}
	for _, other := range reply.GetGetResourceProviders().GetResourceProviders() {
		if theirs := other.GetResourceProviderInfo(); theirs.GetType() == info.GetType() && theirs.GetName() == info.GetName() {
			return nil, errors.New("the agent still has a provider of this type and name; if that is Mesos' built-in one, " +
				"take its config out of the agent's --resource_provider_config_dir and restart the agent")
		}
	}
	subscription, err := a.counted(a.link.Subscribe(ctx, a.key, info))
	if err == nil {
		a.metrics.Subscribed()
	}
	return subscription, err
}
