package services

import (
	"context"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

// DiskPools lists the disk pools.
func (c Client) DiskPools(ctx context.Context) ([]schedulerapi.DiskPool, error) {
	client, err := c.scheduler(ctx)
	if err != nil {
		return nil, err
	}
	return client.DiskPools(ctx)
}

func (c Client) applyPools(ctx context.Context, specs *Specs, dryRun bool) ([]schedulerapi.Change, error) {
	if len(specs.pools) == 0 {
		return nil, nil
	}
	client, err := c.scheduler(ctx)
	if err != nil {
		return nil, err
	}
	applied, err := client.ApplyPools(ctx, schedulerapi.ApplyPools{Specs: specs.pools, DryRun: dryRun})
	return applied.Changes, refused(applied, specs.poolDocuments, err)
}

func (c Client) awaitAppliedPools(ctx context.Context, names []string) error {
	for _, name := range names {
		if err := c.awaitPool(ctx, name); err != nil {
			return err
		}
	}
	pools, err := c.DiskPools(ctx)
	for _, name := range names {
		if err == nil && !slices.ContainsFunc(pools, func(pool schedulerapi.DiskPool) bool { return pool.Spec.Name == name }) {
			return errGone(name)
		}
	}
	return err
}

// awaitPool waits until a pool is as its spec says, or is gone.
func (c Client) awaitPool(ctx context.Context, name string) error {
	return c.await(ctx, func() (string, error) {
		pools, err := c.DiskPools(ctx)
		for _, pool := range pools {
			if doing := unsettledPool(pool); doing != "" && pool.Spec.Name == name {
				return doing, nil
			}
		}
		return "", err
	})
}

func unsettledPool(pool schedulerapi.DiskPool) string {
	waiting := "waiting for the disk pool " + pool.Spec.Name
	if pool.Problem != "" {
		return waiting + ": " + pool.Problem
	}
	for _, host := range pool.Hosts {
		if pool.Current && host.Reason != "" {
			return fmt.Sprintf("%s on %s: %s", waiting, host.Host, host.Reason)
		}
	}
	if !pool.Current || pool.Removing {
		return waiting
	}
	return ""
}
