package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/logs"
)

func newLogsCommand() *cobra.Command {
	var flags clientFlags
	var follow bool
	var tail int
	var options logs.Options
	cmd := &cobra.Command{
		Use:     "logs MEMBER",
		Short:   "Print what a member of a stateful set, or an NFS server, has written",
		GroupID: groupServices,
		Long: `Print what a member of a stateful set, or an NFS server, has written: its stdout, then its stderr.

For a member that is not running, that is the output of its last task. A service
with one member can be named in the member's place. What Mesos writes about the
member's checks is left out: stowage describe shows why a check fails.`,
		Example:           "  stowage logs db-0 --tail 20\n  stowage logs shared --follow",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(false, true),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing, through restarts, until interrupted")
	cmd.Flags().BoolVarP(&options.Previous, "previous", "p", false, "print the output of the last task that ended")
	cmd.Flags().IntVarP(&tail, "tail", "n", 0, "begin with the last `N` lines of stdout, and of stderr")
	cmd.Flags().BoolVar(&options.Raw, "raw", false, "keep the lines that Mesos writes about the checks")
	cmd.MarkFlagsMutuallyExclusive("follow", "previous")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		if tail < 0 {
			return fmt.Errorf("--tail %d is negative: leave it out for all lines", tail)
		}
		if cmd.Flags().Changed("tail") {
			options.Tail = &tail
		}
		log := logs.New(call.cluster, call.args[0], options)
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
