package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

const agentPatience = 30 * time.Second

// launchPause is the time in which an agent that has registered starts its built-in providers.
var launchPause = time.Second

// ErrBuiltinRunning means that the agent still runs its own provider of the same type and name.
var ErrBuiltinRunning = errors.New("the built-in provider is still running in the agent")

func ask(ctx context.Context, agent *mesos.Client, call *agentpb.Call) (*agentpb.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	reply := &agentpb.Response{}
	if err := agent.Call(ctx, call, reply); err != nil {
		return nil, fmt.Errorf("cannot ask the agent whether its built-in provider is running: %w", err)
	}
	return reply, nil
}

// CheckBuiltinStopped looks at the agent's metrics, among which a built-in provider has its own for as long
// as it exists, subscribed or not. Unlike the list of providers, they are not filtered by who asks.
func CheckBuiltinStopped(ctx context.Context, agent *mesos.Client, info *mesos.ResourceProviderInfo) error {
	_, err := metricsWithoutBuiltin(ctx, agent, info)
	return err
}

func metricsWithoutBuiltin(
	ctx context.Context,
	agent *mesos.Client,
	info *mesos.ResourceProviderInfo,
) ([]*mesos.Metric, error) {
	// The timeout drops only gauges that are slow to compute; a provider's counters are always there.
	reply, err := ask(ctx, agent, &agentpb.Call{Type: agentpb.Call_GET_METRICS.Enum(), GetMetrics: &agentpb.Call_GetMetrics{
		Timeout: &mesos.DurationInfo{Nanoseconds: new(int64(agentPatience / 3))},
	}})
	if err != nil {
		return nil, err
	}
	metrics, prefix := reply.GetGetMetrics().
		GetMetrics(),
		fmt.Sprintf("resource_providers/%s.%s/",
			info.GetType(), info.GetName())
	switch {
	case len(metrics) == 0:
		return nil, fmt.Errorf("%s shows no metrics, so there is no telling whether its built-in provider is running",
			agent.URL())
	case slices.ContainsFunc(metrics, func(m *mesos.Metric) bool { return strings.HasPrefix(m.GetName(), prefix) }):
		return nil, fmt.Errorf(
			"%w: take the config of %q out of the agent's --resource_provider_config_dir and restart the agent, which leaves tasks and plugins running",
			ErrBuiltinRunning, info.GetName())
	}
	return metrics, nil
}

// CheckAgent says why the provider cannot be taken over now.
func (p Provider) CheckAgent(ctx context.Context) error {
	info := p.Config.Info
	metrics, err := metricsWithoutBuiltin(ctx, p.Agent, info)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(metrics, func(m *mesos.Metric) bool {
		return m.GetName() == "slave/registered" && m.GetValue() == 0
	}) {
		return errors.New(
			"the agent has not registered with a master yet, and may start its built-in provider when it does")
	}
	if err := backoff.Sleep(ctx, launchPause); err != nil {
		return err
	}
	if err := CheckBuiltinStopped(ctx, p.Agent, info); err != nil {
		return err
	}
	h, err := p.findHome()
	if err != nil {
		return err
	}
	reply, err := ask(ctx, p.Agent, &agentpb.Call{Type: agentpb.Call_GET_AGENT.Enum()})
	if id := reply.GetGetAgent().GetAgentInfo().GetId().GetValue(); err == nil && id != h.agentID {
		return fmt.Errorf("%s is agent %q, and %s is the work directory of agent %q",
			p.Agent.URL(), id, p.WorkDir, h.agentID)
	}
	return err
}
