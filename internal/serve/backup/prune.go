package backup

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/serve/restic"
	"github.com/stowage/stowage/internal/spec"
)

const (
	// Pruning needs the repository to itself, so it waits for the other hosts' backups without holding up this one's.
	lockedRetry = time.Minute
	failedRetry = time.Hour
	// lockedTooLong is when a lock that never goes counts as a failure.
	lockedTooLong = 24 * time.Hour
)

// pruneAll reports whether it had anything to do.
func (m *Manager) pruneAll(ctx context.Context, all []covered) (worked bool) {
	for _, p := range m.policies() {
		key := p.Key()
		m.mu.Lock()
		s := m.state.Policies[key.String()]
		before := *s
		due := !p.Removed && s.PruneDue && time.Now().After(s.pruneAfter) && (p.Spec.Keep != spec.Keep{} || len(s.Spoiled) > 0)
		// A backup that ends meanwhile sets it again.
		s.PruneDue = s.PruneDue && !due
		m.mu.Unlock()
		if !due {
			continue
		}
		worked = true
		err := m.prune(ctx, before, slices.DeleteFunc(slices.Clone(all), func(c covered) bool { return c.policy.Key() != key }))
		if err := m.update(key, func(s *policyState) { s.notePrune(ctx, err) }); err != nil {
			m.log.WithError(err).Warn("Cannot save the outcome of pruning")
		}
	}
	return worked
}

func (s *policyState) notePrune(ctx context.Context, err error) {
	if s.PruneDue = s.PruneDue || err != nil; ctx.Err() != nil {
		return
	}
	if !errors.Is(err, restic.ErrLocked) {
		s.lockedSince = time.Time{}
	} else if s.lockedSince.IsZero() {
		s.lockedSince = time.Now()
	}
	if !s.lockedSince.IsZero() && time.Since(s.lockedSince) < lockedTooLong {
		s.pruneAfter = time.Now().Add(lockedRetry)
	} else if s.PruneFailure = textOf(err); err != nil {
		s.pruneAfter = time.Now().Add(failedRetry)
	}
}

func (m *Manager) prune(ctx context.Context, s policyState, volumes []covered) error {
	repository, err := m.repository(ctx, s.Policy)
	if err != nil {
		return err
	}
	repository.LockPatience = 0
	backups, err := m.List(ctx, s.Key())
	if err != nil {
		return err
	}
	doomed := slices.Clone(s.Spoiled)
	for _, c := range volumes {
		doomed = append(doomed, surplus(c, backups)...)
	}
	if len(doomed) == 0 && !s.Forgotten {
		return nil
	}
	if now, err := m.policy(s.Key()); err != nil || !now.Updated.Equal(s.Updated) {
		// The new version may keep more, and has its own turn.
		return nil //nolint:nilerr // A policy that was removed prunes nothing.
	}
	if err := m.update(s.Key(), func(s *policyState) { s.Forgotten = true }); err != nil {
		return err
	}
	if err := repository.Forget(ctx, doomed); err != nil {
		return err
	}
	if err := repository.Prune(ctx); err != nil {
		return err
	}
	return m.update(s.Key(), func(now *policyState) {
		now.Forgotten = false
		now.Spoiled = slices.DeleteFunc(slices.Clone(now.Spoiled), func(id string) bool { return slices.Contains(doomed, id) })
	})
}

// surplus returns the IDs of the volume's backups that its policy no longer keeps. The backups are oldest first.
func surplus(c covered, backups []backupapi.Backup) (ids []string) {
	// After a failure, the backups of a member's volumes may have no latest instant in common.
	if c.Failure != "" || c.Last.IsZero() {
		return nil
	}
	var own []backupapi.Backup
	var times []time.Time
	for _, b := range slices.Backward(backups) {
		// A lost volume may return beside its heir. Each then leaves the other's new backups alone.
		ofTwin := !b.Named.Equal(c.Named) && b.Time.After(c.Named)
		if b.Lineage == c.Lineage && b.Policy == c.policy.Spec.Name && !ofTwin {
			own, times = append(own, b), append(times, b.Time.Local())
		}
	}
	for i, kept := range c.policy.Spec.Keep.Kept(times) {
		// The host's own word on which is the latest holds even if a clock was wrong.
		if !kept && own[i].Job != c.Job {
			ids = append(ids, own[i].ID)
		}
	}
	return ids
}
