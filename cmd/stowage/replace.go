package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

func newReplaceCommand() *cobra.Command {
	var flags clientFlags
	var force, wait bool
	cmd := &cobra.Command{
		Use:     "replace MEMBER --force",
		Short:   "Start a member elsewhere, when its host is lost",
		GroupID: groupServices,
		Long: `Start a member elsewhere, when its host is lost.

A member whose host, provider or pool is out of reach waits for it, and returns to
its data by itself, also under a new agent ID or on another host. Use this only if
that data is lost for good, and make sure that the host is off.

The member then starts with new, empty volumes. Nothing is deleted: if the old
volumes come back, their task is killed and they are set aside as superseded.

The command refuses while the member's data is in reach. A member that has no
volumes, and whose host is in reach, only restarts, and only if it can start again.`,
		Example:           "  stowage replace db-1 --force",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(false, true),
	}
	cmd.Flags().
		BoolVar(&force, "force", false, "vouch that the member's old task is not running, and give up its volumes that are out of reach")
	bindWait(cmd, &wait)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		return call.changeService(ctx, schedulerapi.ReplaceRoute, schedulerapi.Target{Name: call.args[0], Force: force},
			wait)
	})
}
