package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

func newRollbackCommand() *cobra.Command {
	var flags clientFlags
	var request schedulerapi.Rollback
	var wait bool
	cmd := &cobra.Command{
		Use:     "rollback NAME",
		Short:   "Return a stateful set to the last revision that worked",
		GroupID: groupServices,
		Long: `Return a stateful set to the last earlier revision that all its members were ready with.

Members that differ restart one at a time, as in any update. The number of members,
the volumes' sizes and their data stay as they are.`,
		Example:           "  stowage rollback db --wait\n  stowage rollback db --to 3 --dry-run",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(true, false),
	}
	cmd.Flags().StringVar(&request.To, "to", "", "the `number` or version of a revision that stowage history lists")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "show how the spec would change, but change nothing")
	bindWait(cmd, &wait)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		if request.Name = call.args[0]; request.To == "" && cmd.Flags().Changed("to") {
			return errors.New("--to is empty: leave it out to mean the last revision that worked")
		}
		to, change, err := call.services().Rollback(ctx, request)
		if err != nil {
			return err
		}
		if change.Action != schedulerapi.Unchanged {
			change.Notes = append([]string{fmt.Sprintf("goes back to revision %d", to)}, change.Notes...)
		}
		if err := printChanges(call.printer, []schedulerapi.Change{change}, request.DryRun); err != nil || !wait || request.DryRun {
			return err
		}
		return call.services().AwaitChanges(ctx, change)
	})
}
