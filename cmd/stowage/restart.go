package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

func newRestartCommand() *cobra.Command {
	var flags clientFlags
	var force, wait bool
	cmd := &cobra.Command{
		Use:               "restart NAME|MEMBER",
		Short:             "Restart one member, or a service's members one at a time",
		GroupID:           groupServices,
		Example:           "  stowage restart db --wait\n  stowage restart db-1",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(true, true),
	}
	cmd.Flags().
		BoolVar(&force, "force", false, "stop a member even if it may not start again, and give it the newest revision")
	bindWait(cmd, &wait)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		return call.changeService(ctx, schedulerapi.RestartRoute, schedulerapi.Target{Name: call.args[0], Force: force},
			wait)
	})
}
