package scheduler

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/backups"
)

// The hosts keep and run the backup policies. The scheduler has a copy, for the hosts that were away or join later.
const (
	policyBucket   checkpoint.Bucket = "backuppolicies"
	spreadInterval                   = 10 * time.Second
	// spreadPatience is how long a command waits for hosts that are slow to answer.
	spreadPatience = 5 * time.Second
)

func (s *scheduler) policies() (map[string]backupapi.Policy, error) {
	policies := map[string]backupapi.Policy{}
	return policies, checkpoint.ScanJSON(s.store, policyBucket, func(name string, p backupapi.Policy) error {
		policies[name] = p
		return nil
	})
}

// putPolicies stores those that are news, and then brings the hosts up to date.
func (s *scheduler) putPolicies(ctx context.Context, given []backupapi.Policy) (struct{}, error) {
	if err := s.storePolicies(given); err != nil {
		return struct{}{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, spreadPatience)
	defer cancel()
	// The next round tries again.
	_ = s.spreadPolicies(ctx, true)
	return struct{}{}, nil
}

func (s *scheduler) storePolicies(given []backupapi.Policy) error {
	s.policyLock.Lock()
	defer s.policyLock.Unlock()
	stored, err := s.policies()
	if err != nil {
		return err
	}
	for _, p := range given {
		if invalid := p.Spec.Validate(); invalid != nil || p.Role != s.Cluster.Owner.Role {
			return node.Refusal(http.StatusBadRequest, "the policy is not valid, or is another role's: %v", invalid)
		}
		if p.Updated.After(stored[p.Spec.Name].Updated) {
			err = errors.Join(err, checkpoint.CommitJSON(s.store, policyBucket, p.Spec.Name, p))
		}
	}
	return err
}

// spreadPolicies asks no host while the role has never had a policy, unless always is set.
func (s *scheduler) spreadPolicies(ctx context.Context, always bool) error {
	policies, err := s.policies()
	if err != nil || len(policies) == 0 && !always {
		return err
	}
	var services []schedulerapi.Service
	if err := s.do(ctx, func() { services = s.core.Services() }); err != nil {
		return err
	}
	return backups.Spread(ctx, s.Cluster, slices.Collect(maps.Values(policies)), services)
}

func (s *scheduler) keepSpreadingPolicies(ctx context.Context) {
	for failing := false; backoff.Sleep(ctx, spreadInterval) == nil; {
		if s.term.Load() == nil {
			continue
		}
		round, cancel := context.WithTimeout(ctx, time.Minute)
		err := s.spreadPolicies(round, false)
		if cancel(); err != nil && !failing && ctx.Err() == nil {
			s.Log.WithError(err).Warn("Cannot bring the hosts' backup policies up to date; will retry")
		}
		failing = err != nil
	}
}
