package services

import (
	"context"
	"errors"
	"fmt"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/client/backups"
	"github.com/stowage/stowage/internal/client/devices"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/spec"
)

// Find returns the one service with a name, and with a kind unless that is "".
func (c Client) Find(ctx context.Context, name, kind string) (status.Service, error) {
	var scheduled []schedulerapi.Service
	var pools []schedulerapi.DiskPool
	var groups []deviceapi.Group
	var schedulerErr, hostsErr error
	var policies []status.Service
	if kind != status.KindDriveGroup && kind != spec.KindBackupPolicy {
		if scheduled, schedulerErr = c.Scheduled(ctx); errors.Is(schedulerErr, schedulerapi.ErrNoScheduler) {
			schedulerErr = nil
		} else if schedulerErr == nil {
			pools, schedulerErr = c.DiskPools(ctx)
		}
	}
	if kind == "" || kind == status.KindDriveGroup || kind == spec.KindBackupPolicy {
		hosts, err := c.Cluster.Hosts(ctx)
		if err != nil {
			return status.Service{}, err
		}
		groups, hostsErr = devices.Groups(ctx, c.Cluster, hosts)
		policies = status.BackupPolicies(backups.Take(ctx, c.Cluster, hosts, false), c.Cluster.Owner.Role)
	}
	var found []status.Service
	var names []string
	for _, service := range status.Sorted(status.Scheduled(scheduled), status.DiskPools(pools), status.DriveGroups(groups), policies) {
		if kind != "" && service.Kind != kind {
			continue
		}
		if names = append(names, service.Name); service.Name == name {
			found = append(found, service)
		}
	}
	switch {
	case len(found) > 1:
		return status.Service{}, fmt.Errorf("%s is both a %s and a %s: choose with --kind",
			name, found[0].Kind, found[1].Kind)
	case schedulerErr != nil && len(found) == 1 && found[0].Kind == status.KindDriveGroup:
		return status.Service{}, fmt.Errorf("%w\nIf the drive group %s is meant, add --kind %s",
			schedulerErr, name, status.KindDriveGroup)
	case schedulerErr != nil && len(found) == 1 && found[0].Kind == spec.KindBackupPolicy:
		return status.Service{}, fmt.Errorf("%w\nIf the backup policy %s is meant, add --kind %s",
			schedulerErr, name, spec.KindBackupPolicy)
	case len(found) == 0 && kind == spec.KindBackupPolicy && hostsErr == nil:
		// It may have been removed while some host was away.
		return status.Service{Name: name, Kind: kind}, nil
	case schedulerErr != nil:
		return status.Service{}, schedulerErr
	case len(found) == 0:
		return status.Service{}, errlist.Of(fmt.Errorf("there is no service %q%s", name, document.Suggest(name, names)),
			hostsErr)
	}
	return found[0], nil
}

// Remove removes a service that Find returned, and waits until it is gone.
// An outcome with a message may come with an error, if only some hosts could be told.
func (c Client) Remove(ctx context.Context, service status.Service, force bool) (schedulerapi.Outcome, error) {
	if service.Kind == status.KindDriveGroup {
		hosts, err := c.Cluster.Hosts(ctx)
		if err != nil {
			return schedulerapi.Outcome{}, err
		}
		message, err := devices.Remove(ctx, c.Cluster, hosts, service.Name)
		return schedulerapi.Outcome{Service: service.Name, Message: message}, err
	}
	if service.Kind == spec.KindBackupPolicy {
		message, err := backups.Remove(ctx, c.Cluster, service.Name)
		return schedulerapi.Outcome{Service: service.Name, Message: message}, err
	}
	route, await := schedulerapi.RemoveRoute, c.awaitRemoval
	if service.Kind == spec.KindDiskPool {
		route, await = schedulerapi.RemovePoolRoute, c.awaitPool
	}
	outcome, err := c.Command(ctx, route, schedulerapi.Target{Name: service.Name, Force: force})
	if err == nil {
		err = await(ctx, service.Name)
	}
	if err != nil {
		return schedulerapi.Outcome{}, err
	}
	return outcome, nil
}
