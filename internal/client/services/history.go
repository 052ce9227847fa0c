package services

import (
	"context"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

// History lists a set's revisions, oldest first.
func (c Client) History(ctx context.Context, name string) ([]schedulerapi.Revision, error) {
	client, err := c.scheduler(ctx)
	if err != nil {
		return nil, err
	}
	return client.History(ctx, name)
}

// Rollback gives a set an earlier revision, and returns that revision's number with the change. A dry run adds the diff.
func (c Client) Rollback(ctx context.Context, request schedulerapi.Rollback) (to int, _ schedulerapi.Change, _ error) {
	client, err := c.scheduler(ctx)
	if err != nil {
		return 0, schedulerapi.Change{}, err
	}
	reply, err := client.Rollback(ctx, request)
	if err == nil && request.DryRun {
		reply.Diff, err = diff(reply.Before.Document(), reply.After.Document())
	}
	return reply.To, reply.Change, err
}
