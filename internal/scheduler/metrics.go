package scheduler

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
)

// metrics answers a scrape from memory, so that it costs the master nothing.
func (s *scheduler) metrics(w http.ResponseWriter, r *http.Request) {
	var services []schedulerapi.Service
	var connected bool
	if err := s.do(r.Context(), func() { services, connected = s.core.Services(), s.session != nil }); err != nil {
		node.WriteError(w, err)
		return
	}
	promhttp.HandlerFor(metricsOf(services, connected), promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

func metricsOf(services []schedulerapi.Service, connected bool) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Name: "stowage_" + name, Help: help}, labels)
	}
	oneIf := map[bool]float64{true: 1}
	gauge("scheduler_connected", "1 while the scheduler is subscribed to the master.").WithLabelValues().Set(oneIf[connected])
	wanted := gauge("service_members_wanted", "Members that the spec asks for.", "service")
	running := gauge("member_running", "1 while the member runs and passes its checks.", "service", "member")
	stopped := gauge("member_stopped", "1 while the member is stopped on request.", "service", "member")
	trouble := gauge("member_trouble", "1 while the member is stuck in this way.", "service", "member", "trouble")
	restarts := promauto.With(registry).NewCounterVec(
		prometheus.CounterOpts{Name: "stowage_member_restarts_total", Help: "Tasks of the member that ended unasked."},
		[]string{"service", "member"})
	for _, service := range services {
		if service.Spec != nil && !service.Removing {
			wanted.WithLabelValues(service.Name).Set(float64(service.Spec.Shape().Replicas))
		}
		for _, m := range service.Members {
			running.WithLabelValues(service.Name, m.Name).Set(oneIf[m.Status == schedulerapi.Running])
			stopped.WithLabelValues(service.Name, m.Name).Set(oneIf[m.Status == schedulerapi.Stopped])
			restarts.WithLabelValues(service.Name, m.Name).Add(float64(m.Restarts))
			for _, kind := range []schedulerapi.Trouble{schedulerapi.CrashLoop, schedulerapi.StuckUpdate, schedulerapi.CannotGrow} {
				trouble.WithLabelValues(service.Name, m.Name, string(kind)).Set(oneIf[m.Trouble == kind])
			}
		}
	}
	return registry
}
