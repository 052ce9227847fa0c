package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/overview"
	"github.com/stowage/stowage/internal/scheduler/api"
	"github.com/stowage/stowage/internal/scheduler/spec"
	"github.com/stowage/stowage/mesos"
)

func init() { register(newExportCommand) }

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export", Short: "List what NFS servers share", GroupID: groupServices}
	var flags clientFlags
	list := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List each NFS export, with the command that mounts it",
		Args:    argsLike(0, 0),
	}
	cmd.AddCommand(flags.attach(list, func(ctx context.Context, call *clientCall) error {
		services, err := call.scheduledServices(ctx)
		if err != nil {
			return err
		}
		header := []string{"SERVER", "VOLUME", "PATH", "STATUS", "CLIENTS", "MOUNT"}
		return printList(call.printer, overview.Exports(services), header, func(e overview.Export) []string {
			var rules []string
			for _, rule := range e.Clients {
				rules = append(rules, fmt.Sprintf("%s(%s)", strings.Join(rule.Addresses, ","), rule.Access))
			}
			return []string{e.Server, e.Volume, e.Path, e.Status, strings.Join(rules, " "), e.Mount}
		})
	}))
	return cmd
}

// refuseExported guards a volume between two of its server's tasks, when the master shows it unused.
func refuseExported(ctx context.Context, call *clientCall, volume string) error {
	client, err := api.Find(ctx, call.cluster)
	var services []api.Service
	if err == nil {
		services, err = client.Services(ctx)
	}
	for _, export := range overview.Exports(services) {
		if export.Volume == volume {
			return fmt.Errorf("volume %s is exported by the NFS server %s: take it out of that spec first, or run: stowage rm %[2]s", volume, export.Server)
		}
	}
	if err == nil || errors.Is(err, api.ErrNoScheduler) {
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
