package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/logs"
)

func newLogsCommand() *cobra.Command {
	var flags clientFlags
	var follow, previous bool
	cmd := &cobra.Command{
		Use:     "logs MEMBER",
		Short:   "Print what a member of a stateful set, or an NFS server, has written",
		GroupID: groupServices,
		Long: `Print what a member of a stateful set, or an NFS server, has written: its stdout, then its stderr.

For a member that is not running, that is the output of its last task. A service
with one member can be named in the member's place.`,
		Example:           "  stowage logs db-0\n  stowage logs shared --follow",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(false, true),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing, through restarts, until interrupted")
	cmd.Flags().BoolVarP(&previous, "previous", "p", false, "print the output of the last task that ended")
	cmd.MarkFlagsMutuallyExclusive("follow", "previous")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		log := logs.New(call.cluster, call.args[0], previous)
		err := log.CopyNew(ctx, call.stdout)
		if !follow {
			return err
		}
		if !cmd.Flags().Changed("timeout") {
			ctx = cmd.Context()
		}
		if err == nil {
			err = log.Follow(ctx, call.stdout)
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // An interrupt is how following ends.
		}
		return err
	})
}
