package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

func init() { register(newReplaceCommand) }

func newReplaceCommand() *cobra.Command {
	var flags clientFlags
	var force, wait bool
	cmd := &cobra.Command{
		Use:     "replace MEMBER --force",
		Short:   "Start a member elsewhere, when its host is lost",
		GroupID: groupServices,
		Long: `Start a member elsewhere, when its host is lost.

A member on an unreachable host may still be running, so it is never started twice
unless you say so here. Make sure that the host is off. The member then starts on
another host with new, empty volumes. Nothing is deleted: if the old host returns,
its task is killed and its volumes are still there.

A member whose host and provider can be reached only restarts, with its volumes.`,
		Example:           "  stowage replace db-1 --force",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(false, true),
	}
	cmd.Flags().BoolVar(&force, "force", false, "vouch that the member's old task is not running")
	bindWait(cmd, &wait)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		return call.changeService(ctx, schedulerapi.ReplaceRoute, schedulerapi.Target{Name: call.args[0], Force: force}, wait)
	})
}
