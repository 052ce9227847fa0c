package status

import (
	"context"
	"errors"
	"slices"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/backups"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/devices"
	"github.com/stowage/stowage/internal/spec"
)

// List returns the services of one kind, or of all kinds for "". If the scheduler does not answer, the list has what
// the master knows of its services. With whole, that is an error instead.
func List(ctx context.Context, c *cluster.Cluster, kind string, whole bool, warn cluster.Warn) ([]Service, error) {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	var services []Service
	if kind != KindDriveGroup && kind != spec.KindBackupPolicy {
		if services, err = withDaemons(ctx, c, hosts, whole, warn); err != nil {
			return nil, err
		}
	}
	if kind == "" || kind == KindDriveGroup {
		groups, err := devices.Groups(ctx, c, hosts)
		if err != nil {
			warn("drive groups may be missing or miscounted: %v", err)
		}
		services = Sorted(services, DriveGroups(groups))
	}
	if kind == "" || kind == spec.KindBackupPolicy {
		survey := backups.Take(ctx, c, hosts, false)
		// Every host has every policy, so one answer is enough to name them.
		if err := survey.Err(); err != nil && (kind != "" || len(survey.InForce(c.Owner.Role)) > 0) {
			warn("backup policies may be missing or miscounted: %v", err)
		}
		services = Sorted(services, BackupPolicies(survey, c.Owner.Role))
	}
	services = slices.DeleteFunc(services, func(s Service) bool { return kind != "" && s.Kind != kind })
	return services, nil
}

// Daemons returns the daemons of one service on one host. Either name may be empty, for all.
func Daemons(ctx context.Context, c *cluster.Cluster, service, hostName string, warn cluster.Warn) ([]Daemon, error) {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	// A host that the master has lost is not an error here, since the user may be looking for the members that were on
	// it.
	host, hostErr := cluster.FindHost(hosts, hostName)
	if hostName != "" && hostErr == nil {
		hostName = host.Name
	}
	services, err := withDaemons(ctx, c, hosts, false, warn)
	if err != nil {
		return nil, err
	}
	var daemons []Daemon
	var names []string
	for _, s := range services {
		names = append(names, s.Name)
		for _, daemon := range s.Daemons {
			if (service == "" || service == s.Name) && (hostName == "" || hostName == daemon.Host) {
				daemons = append(daemons, daemon)
			}
		}
	}
	if hostName != "" && hostErr != nil && len(daemons) == 0 {
		return nil, hostErr
	}
	// Not an error: a script may be waiting for a service to come or go.
	if service != "" && !slices.Contains(names, service) {
		warn("no service with daemons is called %q%s", service, document.Suggest(service, names))
	}
	return daemons, nil
}

// withDaemons lists every service but the drive groups.
func withDaemons(
	ctx context.Context,
	c *cluster.Cluster,
	hosts []*cluster.Host,
	whole bool,
	warn cluster.Warn,
) ([]Service, error) {
	nodes := Nodes(Take(ctx, c, hosts))
	client, err := c.Scheduler(ctx)
	var scheduled []schedulerapi.Service
	var pools []schedulerapi.DiskPool
	switch {
	case errors.Is(err, schedulerapi.ErrNoScheduler):
		return Sorted(nodes), nil
	case client.Framework == nil:
		return nil, err
	case err == nil:
		if pools, err = client.DiskPools(ctx); err == nil {
			scheduled, err = client.Services(ctx)
		}
	}
	for _, service := range scheduled {
		if service.Restored {
			warn(
				"the spec of %s comes from a backup or an old store: nothing of it is stopped, updated or deleted until you apply its current spec",
				service.Name)
		}
	}
	own := append(slices.Concat(Scheduled(scheduled), DiskPools(pools)), Scheduler(client.Framework, err))
	if err == nil || whole {
		return Sorted(nodes, own), err
	}
	warn("only members that have a task are shown, because %v", err)
	tasks, err := c.Tasks(ctx)
	return Sorted(nodes, own, FromTasks(client.Framework, tasks, hosts)), err
}
