package worker

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/serve/metrics"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/provider"
)

// scrapePatience is under Prometheus' default timeout.
const scrapePatience = 8 * time.Second

type metricsState = *metrics.Metrics

// observers are told what one provider does.
type observers struct {
	call        func(name string) (done func(error))
	termination func()
	operation   func(node.Operation)
}

func (d *daemon) startMetrics(mux *http.ServeMux) {
	d.metrics = metrics.New(func() (node.Status, []node.Volume, []node.Operation) {
		ctx, cancel := context.WithTimeout(d.lifetime, scrapePatience)
		defer cancel()
		// Measuring the volumes takes longest, so it comes last.
		status, operations := d.status(ctx), d.operations(ctx)
		return status, d.volumes(ctx, true), operations
	})
	d.metrics.WatchPools(scraping(d, d.pools))
	d.metrics.WatchJobs(scraping(d, d.jobs))
	mux.Handle("GET "+metrics.Route, d.metrics.Handler())
}

// scraping gives a question the time that a scrape has.
func scraping[T any](d *daemon, question func(context.Context) T) func() T {
	return func() T {
		ctx, cancel := context.WithTimeout(d.lifetime, scrapePatience)
		defer cancel()
		return question(ctx)
	}
}

func (d *daemon) pools(ctx context.Context) []metrics.Pool {
	return gather(ctx, d, func(i *instance, p *provider.Provider) (pools []metrics.Pool) {
		for profile, use := range p.Pools() {
			pools = append(pools, metrics.Pool{Provider: i.config.Info.GetName(), Profile: profile, PoolUse: use})
		}
		return pools
	})
}

func (d *daemon) metricsFor(key string) metrics.Provider {
	return d.metrics.Provider(strings.TrimPrefix(key, providerconfig.ProviderType+"."))
}

func (d *daemon) observersFor(key string) observers {
	m := d.metricsFor(key)
	return observers{call: m.ObserveCall, termination: m.PluginTerminated, operation: m.OperationEnded}
}

func (d *daemon) forgetMetrics(key string) { d.metricsFor(key).Forget() }

// countedSubscription counts its own end.
type countedSubscription struct {
	provider.Subscription
	ended func()
}

func (a *agent) counted(subscription provider.Subscription, err error) (provider.Subscription, error) {
	if subscription == nil || err != nil {
		return nil, err
	}
	return countedSubscription{subscription, sync.OnceFunc(a.metrics.Disconnected)}, nil
}

func (s countedSubscription) Receive(ctx context.Context) ([]provider.Delivery, error) {
	deliveries, err := s.Subscription.Receive(ctx)
	// A provider that merely stops listening leaves the subscription with the keeper.
	if err != nil && ctx.Err() == nil {
		s.ended()
	}
	return deliveries, err
}

func (s countedSubscription) Close(ctx context.Context) {
	s.Subscription.Close(ctx)
	s.ended()
}
