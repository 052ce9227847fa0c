package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stowage/stowage/internal/api/node/backupapi"
)

var (
	backupLabels = []string{"role", "policy", "volume", "id"}
	backupAge    = prometheus.NewDesc("stowage_backup_age_seconds",
		"Time since the volume's last good backup began, or without one since the policy first covered it.", backupLabels, nil)
	backupFailed = prometheus.NewDesc("stowage_backup_failed",
		"1 while the volume's latest backup has failed.", backupLabels, nil)
	backupOverdue = prometheus.NewDesc("stowage_backup_overdue",
		"1 while a scheduled backup of the volume is over an hour late.", backupLabels, nil)
)

// WatchBackups adds gauges for each volume that a backup policy covers.
func (m *Metrics) WatchBackups(policies func() []backupapi.Status) {
	m.registry.MustRegister(backupCollector(policies))
}

type backupCollector func() []backupapi.Status

func (backupCollector) Describe(chan<- *prometheus.Desc) {}

func (policies backupCollector) Collect(out chan<- prometheus.Metric) {
	for _, policy := range policies() {
		for _, v := range policy.Volumes {
			gauge := func(desc *prometheus.Desc, value float64) {
				// A label that is not UTF-8 costs only its own sample.
				metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, policy.Role, policy.Spec.Name, v.Name, v.ID)
				if err == nil {
					out <- metric
				}
			}
			gauge(backupAge, max(time.Since(v.Since), 0).Seconds())
			gauge(backupFailed, float64(oneIf(v.Failure != "")))
			gauge(backupOverdue, float64(oneIf(v.Overdue)))
		}
	}
}
