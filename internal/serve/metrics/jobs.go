package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stowage/stowage/internal/api/node"
)

var (
	jobsRunning   = jobDesc("running", "Jobs that have not ended.")
	jobsRemaining = jobDesc("remaining_bytes", "Bytes that the running jobs have yet to copy, as far as they know.")
	jobsOldest    = jobDesc("oldest_age_seconds", "Time since the oldest running job began, or 0.")
	jobsFailure   = jobDesc("last_failure_timestamp_seconds", "When the latest job in the history failed, or 0.")
)

func jobDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("stowage_jobs_"+name, help, []string{"provider", "kind"}, nil)
}

// WatchJobs adds gauges for each kind of job that a provider runs, or has in its history.
func (m *Metrics) WatchJobs(jobs func() []node.Job) {
	m.registry.MustRegister(collector(func(out chan<- prometheus.Metric) {
		type key struct{ provider, kind string }
		type sum struct{ running, remaining, oldest, failure float64 }
		sums := map[key]sum{}
		for _, job := range jobs() {
			k := key{job.Provider, string(job.Kind)}
			s := sums[k]
			if job.Ended.IsZero() {
				s.running++
				s.remaining += float64(max(job.TotalBytes-job.DoneBytes, 0))
				s.oldest = max(s.oldest, time.Since(job.Started).Seconds())
			} else if job.State == node.JobFailed {
				s.failure = max(s.failure, float64(job.Ended.Unix()))
			}
			sums[k] = s
		}
		for k, s := range sums {
			for desc, value := range map[*prometheus.Desc]float64{
				jobsRunning: s.running, jobsRemaining: s.remaining, jobsOldest: s.oldest, jobsFailure: s.failure,
			} {
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, k.provider, k.kind)
			}
		}
	}))
}
