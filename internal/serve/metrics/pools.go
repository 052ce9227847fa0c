package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stowage/stowage/provider"
)

var (
	poolFree        = poolDesc("free_bytes", "Room for new volumes of the profile.")
	poolProvisioned = poolDesc("provisioned_bytes", "Size of the profile's volumes and their snapshots.")
	poolTrash       = poolDesc("trash_bytes", "Size of the profile's volumes in the trash, and their snapshots.")
)

func poolDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("stowage_pool_"+name, help, []string{"provider", "profile"}, nil)
}

// Pool is one profile of one provider.
type Pool struct {
	Provider, Profile string
	provider.PoolUse
}

// WatchPools adds gauges for each pool.
func (m *Metrics) WatchPools(pools func() []Pool) {
	m.registry.MustRegister(collector(func(out chan<- prometheus.Metric) {
		for _, p := range pools() {
			for desc, bytes := range map[*prometheus.Desc]int64{poolFree: p.Free, poolProvisioned: p.Provisioned, poolTrash: p.Trash} {
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(bytes), p.Provider, strings.ToValidUTF8(p.Profile, "?"))
			}
		}
	}))
}

// collector is asked only by a scrape. A prometheus.CollectorFunc is also asked as it is registered.
type collector func(chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc) {}

func (collect collector) Collect(out chan<- prometheus.Metric) { collect(out) }
