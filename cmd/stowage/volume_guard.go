package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// refuseHeldByService guards a volume between two of its member's tasks, when the master shows it unused.
func refuseHeldByService(ctx context.Context, call *clientCall, volume, host string) error {
	client, err := schedulerapi.Find(ctx, call.cluster)
	var services []schedulerapi.Service
	if err == nil {
		services, err = client.Services(ctx)
	}
	for _, export := range status.Exports(services) {
		if export.Volume == volume {
			return fmt.Errorf("volume %s is exported by the NFS server %s: take it out of that spec first, or run: stowage rm %[2]s", volume, export.Server)
		}
	}
	for _, service := range services {
		for _, member := range service.Members {
			if member.Host == host && slices.Contains(member.Volumes, volume) {
				return fmt.Errorf("volume %s belongs to %s of the stateful set %s, which is between two tasks: scale that member away first, or run: stowage rm %[3]s",
					volume, member.Name, service.Name)
			}
		}
	}
	if err == nil || errors.Is(err, schedulerapi.ErrNoScheduler) {
		return nil
	}
	ended, tasksErr := call.cluster.EndedTasks(ctx)
	for _, task := range ended {
		held := slices.ContainsFunc(task.GetResources(), func(r *mesos.Resource) bool { return r.GetDisk().GetPersistence().GetId() == volume })
		if server := task.GetLabels().Get(framework.ServiceLabel); held && strings.HasPrefix(server, spec.KindNFS) {
			return fmt.Errorf("volume %s has been exported by the %s, and only the scheduler can tell whether it still is: %w", volume, server, err)
		}
	}
	return tasksErr
}
