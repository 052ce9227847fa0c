package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/provider"
)

const (
	// overdueAfter lets a host work through its volumes one by one.
	overdueAfter = time.Hour
	// Each attempt may freeze the volume, so a failure is not repeated often.
	firstRetry, slowRetry = 5 * time.Minute, 6 * time.Hour
	// forgetAfter is how long the host remembers the backups of a volume that it no longer has.
	forgetAfter = 400 * 24 * time.Hour
)

// outcome is what became of a volume's backups under one policy.
type outcome struct {
	// Last is when the latest good one began.
	Last time.Time `json:"last,omitzero"`
	// Job is the latest that has ended, at the time Ended.
	Job      string    `json:"job"`
	Ended    time.Time `json:"ended"`
	Failure  string    `json:"failure,omitempty"`
	Failures int       `json:"failures,omitempty"`
}

// backupOrder is the details of a backup's job.
type backupOrder struct {
	Policy     backupapi.Key `json:"policy"`
	Repository string        `json:"repository"`
}

func backupOrderOf(job *record.Job) (order backupOrder, ok bool) {
	return order, job.GetPurpose() == string(backupapi.BackupJob) && json.Unmarshal(job.GetDetails(), &order) == nil
}

// covered is a volume under one policy.
type covered struct {
	provider.NamedVolume
	outcome
	providerID string
	policy     backupapi.Policy
	// member is "" for a volume that is backed up by itself.
	member string
	// job is the unfinished backup, if there is one.
	job string
}

// since is the time from which the schedule counts.
func (c covered) since() time.Time {
	if !c.Last.IsZero() {
		return c.Last
	}
	return slices.MaxFunc([]time.Time{c.policy.Created, c.Named}, time.Time.Compare)
}

// due is the first scheduled time that no backup has served. However many were missed, one backup makes them up.
func (c covered) due(now time.Time) time.Time {
	due := c.policy.Spec.Next(c.since())
	if !due.IsZero() && c.Last.After(now) {
		// The clock was set back.
		return now
	}
	return due
}

// attemptAt is when the host next starts a backup by itself, or zero.
func (c covered) attemptAt(now time.Time) time.Time {
	due := c.due(now)
	if due.IsZero() || c.Failure == "" || c.policy.Updated.After(c.Ended) || c.Ended.After(now) {
		return due
	}
	retry := c.Ended.Add(backoff.Doubled(firstRetry, slowRetry, c.Failures-1))
	if next := c.policy.Spec.Next(c.Ended); next.Before(retry) {
		retry = next
	}
	return slices.MaxFunc([]time.Time{due, retry}, time.Time.Compare)
}

// survey notes the backups that have ended, and returns every volume under every policy that covers it.
func (m *Manager) survey(ctx context.Context) (all []covered) {
	policies := m.policies()
	if !slices.ContainsFunc(policies, func(p backupapi.Policy) bool { return !p.Removed }) {
		return nil
	}
	inventories := m.providers.Inventory(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	changed := false
	for _, p := range policies {
		s := m.state.Policies[p.Key().String()]
		for _, inventory := range inventories {
			running, noted := s.noteJobs(inventory.Jobs)
			changed = changed || noted
			for _, v := range inventory.Volumes {
				if !s.Removed && v.Role == s.Role && s.Spec.Covers(v.Name) {
					all = append(all, covered{
						NamedVolume: v, outcome: s.Outcomes[cmp.Or(v.Lineage, v.ID)], providerID: inventory.ProviderID,
						policy: s.Policy, member: m.state.Members[s.Role].Volumes[v.Name].Member, job: running[v.ID],
					})
				}
			}
		}
	}
	if changed {
		if err := m.save(); err != nil {
			m.log.WithError(err).Warn("Cannot save the outcome of a backup")
		}
	}
	return all
}

// noteJobs returns the IDs of the policy's unfinished jobs by their volumes' IDs, and whether it has news of others.
func (s *policyState) noteJobs(jobs []provider.Job) (running map[string]string, noted bool) {
	running = map[string]string{}
	latest := map[string][]provider.Job{}
	for _, job := range jobs {
		if order, ok := backupOrderOf(job.Job); !ok || order != (backupOrder{s.Key(), s.Spec.Repository}) {
			continue
		}
		for i, key := range job.GetVolumeIds() {
			if job.GetStep() != record.Job_ENDED {
				running[key] = job.GetId()
				continue
			}
			if i < len(job.GetSubjects()) {
				key = job.GetSubjects()[i].GetLineage()
			}
			if latest[key] = append(latest[key], job); job.GetId() == s.Outcomes[key].Job {
				delete(latest, key)
			}
		}
	}
	for key, news := range latest {
		for _, job := range news {
			noted = s.note(key, job.Job) || noted
		}
	}
	return running, noted
}

func (s *policyState) note(key string, job *record.Job) bool {
	o, ended := s.Outcomes[key], time.Unix(0, job.GetEndedUnixNanos())
	// After a move within the host, the volume's former provider still lists its old jobs.
	if !ended.After(o.Ended) && o.Ended.Before(time.Now()) {
		return false
	}
	o.Job, o.Ended, o.Failure, o.Failures = job.GetId(), ended, job.GetFailure(), o.Failures+1
	if o.Failure == "" {
		o.Last, o.Failures = time.Unix(0, job.GetStartedUnixNanos()), 0
		// Whatever made the last prune fail may have been mended.
		s.PruneDue, s.pruneAfter = true, time.Time{}
	}
	if s.Outcomes == nil {
		s.Outcomes = map[string]outcome{}
	}
	maps.DeleteFunc(s.Outcomes, func(_ string, old outcome) bool { return ended.Sub(old.Ended) > forgetAfter })
	s.Outcomes[key] = o
	return true
}

// policies includes those that were removed.
func (m *Manager) policies() (policies []backupapi.Policy) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(m.state.Policies)) {
		policies = append(policies, m.state.Policies[key].Policy)
	}
	return policies
}

// Status describes each policy. With examine it also looks for restic and the policy's files.
func (m *Manager) Status(ctx context.Context, examine bool) ([]backupapi.Status, error) {
	if m.damage != nil {
		return nil, m.damage
	}
	all, now := m.survey(ctx), time.Now()
	statuses := []backupapi.Status{}
	for _, p := range m.policies() {
		status := backupapi.Status{Policy: p, Volumes: []backupapi.Volume{}}
		if examine && !p.Removed {
			_, err := m.repository(ctx, p)
			status.Problem = textOf(err)
		}
		for _, c := range all {
			if due := c.due(now); c.policy.Key() == p.Key() {
				status.Volumes = append(status.Volumes, backupapi.Volume{
					Name: c.Name, ID: c.ID, Last: c.Last, Since: c.since(), Due: due, Running: c.job != "",
					Failure: c.Failure, Overdue: !due.IsZero() && now.Sub(due) > overdueAfter,
				})
			}
		}
		m.mu.Lock()
		s := m.state.Policies[p.Key().String()]
		status.RepositoryID, status.PruneFailure, status.VerifyFailure = s.RepositoryID, s.PruneFailure, s.VerifyFailure
		status.MembersDigest = m.state.Members[p.Role].Digest
		m.mu.Unlock()
		statuses = append(statuses, status)
	}
	return statuses, nil
}
