// Package metrics is the Prometheus endpoint of stowage serve.
package metrics

import (
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/internal/api/node"
)

// Route is where the admin API serves the metrics.
const Route = "/metrics"

var (
	operationTypes = []string{"reserve", "unreserve", "create", "destroy", "create_disk", "destroy_disk"}
	// From a millisecond to past the deadline of a call, and on to a long wipe.
	latencyBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 1800}
)

// Metrics counts what happens in one process. What is so now, it asks for at each scrape.
type Metrics struct {
	registry *prometheus.Registry

	// beforeAsking is gathered first, because the others make CSI calls of their own.
	beforeAsking *prometheus.Registry

	operations, rpcs, rpcErrors, terminations, subscriptions, disconnections *prometheus.CounterVec
	operationSeconds, rpcSeconds                                             *prometheus.HistogramVec
	rpcsPending                                                              *prometheus.GaugeVec
}

// New returns metrics whose gauges come from node.
func New(node Node) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(stateCollector{node}, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help},
			append([]string{"provider"}, labels...))
	}
	histogram := func(name, help, label string) *prometheus.HistogramVec {
		return factory.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: latencyBuckets},
			[]string{"provider", label})
	}
	beforeAsking := prometheus.NewRegistry()
	return &Metrics{
		registry: registry,
		operations: counter("stowage_operations_total",
			"Operations that have ended, by result.", "operation", "result"),
		operationSeconds: histogram("stowage_operation_duration_seconds",
			"Time from accepting an operation until it finished or failed.", "operation"),
		rpcs: counter("stowage_csi_rpcs_total", "Attempts at CSI calls that have ended, by result.", "result"),
		rpcErrors: counter("stowage_csi_rpc_errors_total",
			"Attempts at CSI calls that failed, by call and gRPC code.", "call", "code"),
		rpcSeconds:     histogram("stowage_csi_rpc_duration_seconds", "Time of an attempt at a CSI call.", "call"),
		terminations:   counter("stowage_plugin_container_terminations_total", "Plugin containers that ended unasked."),
		subscriptions:  counter("stowage_provider_subscriptions_total", "Subscriptions that the agent admitted."),
		disconnections: counter("stowage_provider_disconnections_total", "Subscriptions that ended."),
		beforeAsking:   beforeAsking,
		rpcsPending: promauto.With(beforeAsking).NewGaugeVec(
			prometheus.GaugeOpts{Name: "stowage_csi_rpcs_pending", Help: "CSI calls in flight."}, []string{"provider"}),
	}
}

// Handler answers a scrape.
func (m *Metrics) Handler() http.Handler {
	// A compressor takes a megabyte, which is many times the size of the reply.
	return promhttp.HandlerFor(prometheus.Gatherers{m.beforeAsking, m.registry},
		promhttp.HandlerOpts{MaxRequestsInFlight: 8, DisableCompression: true, ErrorHandling: promhttp.ContinueOnError})
}

// Provider counts for one provider.
type Provider struct {
	m    *Metrics
	name string
}

// Provider starts a provider's counters at 0, unless it has some.
func (m *Metrics) Provider(name string) Provider {
	for _, operation := range operationTypes {
		for _, result := range []string{"finished", "failed", "dropped"} {
			m.operations.WithLabelValues(name, operation, result)
		}
	}
	m.operations.WithLabelValues(name, "unknown", "dropped")
	for _, result := range []string{"finished", "failed", "cancelled"} {
		m.rpcs.WithLabelValues(name, result)
	}
	m.rpcsPending.WithLabelValues(name)
	for _, counter := range []*prometheus.CounterVec{m.terminations, m.subscriptions, m.disconnections} {
		counter.WithLabelValues(name)
	}
	return Provider{m: m, name: name}
}

// Forget drops the series of a provider that was removed and has stopped.
func (p Provider) Forget() {
	m := p.m
	for _, vector := range []*prometheus.MetricVec{
		m.operations.MetricVec, m.operationSeconds.MetricVec, m.rpcs.MetricVec, m.rpcErrors.MetricVec, m.rpcSeconds.MetricVec,
		m.rpcsPending.MetricVec, m.terminations.MetricVec, m.subscriptions.MetricVec, m.disconnections.MetricVec,
	} {
		vector.DeletePartialMatch(prometheus.Labels{"provider": p.name})
	}
}

// OperationEnded counts an operation that has its terminal status.
func (p Provider) OperationEnded(o node.Operation) {
	operation, result := strings.ToLower(o.Type), strings.ToLower(o.State)
	p.m.operations.WithLabelValues(p.name, operation, result).Inc()
	if result != "dropped" {
		p.m.operationSeconds.WithLabelValues(p.name, operation).Observe(max(o.Ended.Sub(o.Started), 0).Seconds())
	}
}

// ObserveCall is for csiclient.Options.Observe.
func (p Provider) ObserveCall(call string) (done func(error)) {
	started, pending := time.Now(), p.m.rpcsPending.WithLabelValues(p.name)
	pending.Inc()
	return func(err error) {
		pending.Dec()
		result := "finished"
		if code := status.Code(err); code == codes.Canceled {
			result = "cancelled"
		} else if code != codes.OK {
			result = "failed"
			p.m.rpcErrors.WithLabelValues(p.name, call, code.String()).Inc()
		}
		p.m.rpcs.WithLabelValues(p.name, result).Inc()
		p.m.rpcSeconds.WithLabelValues(p.name, call).Observe(time.Since(started).Seconds())
	}
}

// PluginTerminated is for launcher.Options.OnTermination.
func (p Provider) PluginTerminated() { p.m.terminations.WithLabelValues(p.name).Inc() }

func (p Provider) Subscribed() { p.m.subscriptions.WithLabelValues(p.name).Inc() }

func (p Provider) Disconnected() { p.m.disconnections.WithLabelValues(p.name).Inc() }
