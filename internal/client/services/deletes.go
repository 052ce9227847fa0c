package services

import (
	"context"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
)

// These list the volumes that a command would move to the trash, so that the user can be asked first.
// For a command that would be refused they list none, and leave it to the command to say why.

// ApplyDeletes is for applying the specs.
func (c Client) ApplyDeletes(ctx context.Context, specs *Specs) ([]string, error) {
	return c.deletes(ctx, specs.scheduled...)
}

// ScaleDeletes is for scaling a set.
func (c Client) ScaleDeletes(ctx context.Context, name string, replicas int) ([]string, error) {
	service, err := c.named(ctx, name)
	if service.Spec != nil && !service.Restored {
		if scaled, err := service.Spec.Scaled(replicas); err == nil {
			return c.deletes(ctx, scaled)
		}
	}
	return nil, err
}

// RemovalDeletes is for removing a set or an NFS server.
func (c Client) RemovalDeletes(ctx context.Context, name string) ([]string, error) {
	service, err := c.named(ctx, name)
	return service.RemovalDeletes, err
}

func (c Client) deletes(ctx context.Context, specs ...spec.Service) (volumes []string, err error) {
	applied, err := c.submit(ctx, specs, ApplyOptions{DryRun: true})
	for _, change := range applied.Changes {
		volumes = append(volumes, change.Deletes...)
	}
	return volumes, err
}

// named returns the zero value for a service that does not exist.
func (c Client) named(ctx context.Context, name string) (schedulerapi.Service, error) {
	services, err := c.Scheduled(ctx)
	for _, service := range services {
		if service.Name == name {
			return service, nil
		}
	}
	return schedulerapi.Service{}, err
}
