package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/core/record"
)

const (
	// idlePoll notices new volumes and a changed clock, and busyPoll the end of a job.
	idlePoll = 10 * time.Second
	busyPoll = 500 * time.Millisecond
	// prunePatience is how long pruning gives way to backups that keep falling due.
	prunePatience = time.Hour
)

// Run keeps the schedules until ctx ends. It does one thing at a time, so that a host needs room for one copy only.
func (m *Manager) Run(ctx context.Context) {
	for lastPrune := time.Now(); m.damage == nil && ctx.Err() == nil; {
		all, now := m.survey(ctx), time.Now()
		wait := idlePoll
		var due []covered
		for _, c := range all {
			if at := c.attemptAt(now); !at.IsZero() && !at.After(now) {
				due = append(due, c)
			} else if !at.IsZero() {
				wait = min(wait, at.Sub(now))
			}
		}
		switch {
		case slices.ContainsFunc(all, func(c covered) bool { return c.job != "" }):
			wait = busyPoll
		case len(due) == 0 || now.Sub(lastPrune) > prunePatience:
			if m.pruneAll(ctx, all) {
				wait = 0
			}
			lastPrune = time.Now()
		case m.startDue(ctx, due):
			wait = busyPoll
		}
		select {
		case <-ctx.Done():
		case <-m.wake:
		case <-time.After(wait):
		}
	}
}

// startDue begins with the volume that was tried longest ago, so that none is starved.
func (m *Manager) startDue(ctx context.Context, due []covered) bool {
	slices.SortStableFunc(due, func(a, b covered) int { return a.Ended.Compare(b.Ended) })
	for _, c := range due {
		_, err := m.Create(ctx, backupapi.CreateRequest{
			ID: uuid.NewString(), Policy: c.policy.Key(), ProviderID: c.providerID, VolumeID: c.ID,
		})
		if err == nil {
			return true
		}
		m.log.WithError(err).WithField("volume", c.ID).Warn("Cannot begin a scheduled backup; will retry")
	}
	return false
}

// Create begins a backup of a volume, and of the others of its member that the policy covers.
func (m *Manager) Create(ctx context.Context, request backupapi.CreateRequest) (node.Job, error) {
	policy, err := m.policy(request.Policy)
	if err != nil {
		return node.Job{}, err
	}
	m.starting.Lock()
	defer m.starting.Unlock()
	all := slices.DeleteFunc(m.survey(ctx), func(c covered) bool {
		return c.policy.Key() != request.Policy || c.providerID != request.ProviderID
	})
	order := &record.Job{
		Id: request.ID, Kind: record.Job_READ, Purpose: string(backupapi.BackupJob),
		Origin: &record.Origin{MaxFreezeNanos: int64(policy.Spec.MaxFreeze)},
	}
	if order.Details, err = json.Marshal(backupOrder{request.Policy, policy.Spec.Repository}); err != nil {
		return node.Job{}, err
	}
	at := slices.IndexFunc(all, func(c covered) bool { return c.ID == request.VolumeID })
	if at < 0 {
		return node.Job{}, fmt.Errorf("the volume is not in service, or the policy %s does not cover it", policy.Spec.Name)
	}
	for i, c := range all {
		switch {
		case i != at && (c.member == "" || c.member != all[at].member):
		case c.job != "" && c.job != request.ID:
			return node.Job{}, fmt.Errorf("job %.8s is backing up volume %s already", c.job, c.Name)
		default:
			order.VolumeIds = append(order.VolumeIds, c.ID)
		}
	}
	defer m.nudge()
	return m.providers.StartJob(ctx, request.ProviderID, order)
}
