package backup

import (
	"slices"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/provider"
)

// at is an hour of January 2030.
func at(day, hour int) time.Time { return time.Date(2030, 1, day, hour, 0, 0, 0, time.Local) }

func nightly(o outcome) covered {
	policy := spec.BackupPolicy{Name: "nightly", Schedule: "0 3 * * *", Keep: spec.Keep{Last: 1}}
	return covered{
		NamedVolume: provider.NamedVolume{Lineage: "own", Named: at(1, 0)}, outcome: o,
		policy: backupapi.Policy{Spec: policy, Created: at(1, 12), Updated: at(1, 12)},
	}
}

func TestWhenAHostStartsABackup(t *testing.T) {
	now := at(10, 12)
	for name, c := range map[string]struct {
		outcome
		want time.Time
	}{
		"never yet":            {outcome{}, at(2, 3)},
		"up to date":           {outcome{Last: at(10, 3)}, at(11, 3)},
		"several were missed":  {outcome{Last: at(5, 3)}, at(6, 3)},
		"one made them up":     {outcome{Last: at(10, 11)}, at(11, 3)},
		"the clock went back":  {outcome{Last: at(20, 3)}, now},
		"after one failure":    {outcome{Last: at(9, 3), Ended: at(10, 3), Failure: "x", Failures: 1}, at(10, 3).Add(firstRetry)},
		"after many":           {outcome{Last: at(5, 3), Ended: at(10, 3), Failure: "x", Failures: 99}, at(10, 9)},
		"the schedule is next": {outcome{Last: at(5, 3), Ended: at(10, 1), Failure: "x", Failures: 99}, at(10, 3)},
	} {
		if got := nightly(c.outcome).attemptAt(now); !got.Equal(c.want) {
			t.Errorf("%s: at %v, want %v", name, got, c.want)
		}
	}
}

func TestOnlyAVolumesOwnOlderBackupsArePruned(t *testing.T) {
	backups := []backupapi.Backup{
		{ID: "old", Lineage: "own", Policy: "nightly", Named: at(1, 0), Time: at(2, 3)},
		{ID: "of a namesake", Lineage: "other", Policy: "nightly", Named: at(1, 0), Time: at(3, 3)},
		{ID: "of another policy", Lineage: "own", Policy: "weekly", Named: at(1, 0), Time: at(4, 3)},
		{ID: "of its heir", Lineage: "own", Policy: "nightly", Named: at(4, 0), Time: at(5, 3)},
		{ID: "latest", Job: "last", Lineage: "own", Policy: "nightly", Named: at(1, 0), Time: at(6, 3)},
		{ID: "by a wrong clock", Lineage: "own", Policy: "nightly", Named: at(1, 0), Time: at(30, 3)},
	}
	if got := surplus(nightly(outcome{Last: at(6, 3), Job: "last"}), backups); !slices.Equal(got, []string{"old"}) {
		t.Errorf("pruned %q", got)
	}
	if got := surplus(nightly(outcome{Last: at(6, 3), Failure: "x"}), backups); got != nil {
		t.Errorf("after a failure, pruned %q", got)
	}
}

func TestAGoodBackupEndsTheWaitAfterAFailedPrune(t *testing.T) {
	s := policyState{pruneAfter: time.Now().Add(failedRetry)}
	if s.note("own", &record.Job{EndedUnixNanos: time.Now().UnixNano()}); !s.PruneDue || !s.pruneAfter.IsZero() {
		t.Errorf("the state is %+v", s)
	}
}
