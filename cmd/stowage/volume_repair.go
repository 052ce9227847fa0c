package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/volumes"
)

func newVolumeRepairCommand() *cobra.Command {
	var flags clientFlags
	var request volumes.RepairRequest
	cmd := &cobra.Command{
		Use:   "repair NAME|ID",
		Short: "Check and repair the filesystem of an idle volume",
		Long: `Unmount an idle volume, run its filesystem's checker (e2fsck or xfs_repair), and mount it afresh.

The exit status is 0 if the volume can be used afterwards. A launch that needs it waits meanwhile.
Only the built-in plugin can run a checker: with another, the volume is just mounted afresh.`,
		Example:           "  stowage volume repair media",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	cmd.Flags().
		BoolVar(&request.DiscardLog, "discard-log", false, "drop an xfs log that cannot be replayed, and with it the latest changes")
	flags.bindWhere(cmd, &request.Where)
	return flags.attachJob(cmd, nil, func(ctx context.Context, call *clientCall) error {
		request.Word = call.args[0]
		disk, repair, err := call.oneshot().Repair(ctx, request)
		if err != nil {
			return err
		}
		call.endProgress()
		if call.format == formatTable && repair.Outcome != node.Clean {
			for line := range strings.Lines(repair.Output) {
				fmt.Fprintln(call.stderr, oneLine(strings.TrimRight(line, "\n")))
			}
		}
		err = call.printResult(repair, "%s: %s", volumes.Title(disk), repair.Message)
		if err == nil && repair.Outcome == node.Damaged {
			return exitStatus(1)
		}
		return err
	})
}
