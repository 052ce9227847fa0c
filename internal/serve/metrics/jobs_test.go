package metrics

import (
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
)

func TestJobsAreSummedByKind(t *testing.T) {
	m := New(idle)
	m.WatchJobs(func() []node.Job {
		return []node.Job{
			{Provider: "a", Kind: "backup", State: node.JobRunning, DoneBytes: 10, TotalBytes: 40},
			{Provider: "a", Kind: "backup", State: node.JobRunning, DoneBytes: 10},
			{Provider: "a", Kind: "grow", State: node.JobFailed, Ended: time.Unix(1000, 0)},
			{Provider: "a", Kind: "grow", State: node.JobCancelled, Ended: time.Unix(2000, 0)},
		}
	})
	scrape(t, m, `jobs_running{kind="backup",provider="a"} 2`, `jobs_remaining_bytes{kind="backup",provider="a"} 30`,
		`jobs_running{kind="grow",provider="a"} 0`, `jobs_oldest_age_seconds{kind="grow",provider="a"} 0`,
		`jobs_last_failure_timestamp_seconds{kind="grow",provider="a"} 1000`)
}
