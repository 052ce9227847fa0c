package services

import (
	"context"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

// Secrets lists the role's secrets.
func (c Client) Secrets(ctx context.Context) ([]schedulerapi.Secret, error) {
	client, err := c.scheduler(ctx)
	if err != nil {
		return nil, err
	}
	return client.Secrets(ctx)
}

// PutSecret creates a secret, or gives it another value.
func (c Client) PutSecret(ctx context.Context, request schedulerapi.PutSecret) (schedulerapi.SecretChange, error) {
	client, err := c.scheduler(ctx)
	if err != nil {
		return schedulerapi.SecretChange{}, err
	}
	return client.PutSecret(ctx, request)
}
