package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
)

func newVolumeUndeleteCommand() *cobra.Command {
	var flags clientFlags
	var request volumes.Undeletion
	cmd := &cobra.Command{
		Use:   "undelete NAME|ID [NEW_NAME]",
		Short: "Bring back a volume from the trash, or one that is superseded or unconfirmed",
		Long: `Bring back a volume from the trash, or one that is superseded or unconfirmed, with its data.

Of several in the trash with that name, this takes the one that was removed last.
An ID from "volume ls --trash" picks another. The name that it gets must be free.`,
		Example:           "  stowage volume undelete media\n  stowage volume undelete media media-old",
		Args:              argsLike(1, 2),
		ValidArgsFunction: flags.completion(completeUndeletable),
	}
	cmd.Flags().BoolVar(&request.Force, "force", false, forceNameUsage)
	flags.bindWhere(cmd, &request.Where)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		if request.Word = call.args[0]; len(call.args) > 1 {
			if request.NewName = call.args[1]; request.NewName == "" {
				return errors.New("the new name is empty")
			}
		}
		disk, err := call.oneshot().Undelete(ctx, request)
		if err != nil {
			return err
		}
		v := cluster.Describe(disk)
		if v.State != cluster.StateAvailable {
			call.warn("%s is %s; stowage doctor says what it needs", volumes.Title(disk), v.State)
		}
		return call.printResult(v, "%s is back: %s on %s", volumes.Title(disk), size.Format(v.Size), v.Host)
	})
}
