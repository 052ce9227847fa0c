package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

func newScaleCommand() *cobra.Command {
	var flags clientFlags
	var wait, force, yes bool
	cmd := &cobra.Command{
		Use:     "scale NAME N",
		Short:   "Change the number of a stateful set's members",
		GroupID: groupServices,
		Long: `Change the number of a stateful set's members.

The volumes of members that stop are kept for their return, unless the spec says whenScaled: Delete.
Then they go to the trash: the command says which, and on a terminal it asks first.`,
		Example:           "  stowage scale db 5 --wait",
		Args:              argsLike(2, 2),
		ValidArgsFunction: flags.completeServices(true, false),
	}
	bindWait(cmd, &wait)
	bindYes(cmd, &yes)
	bindVouch(cmd, &force)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		replicas, err := strconv.Atoi(call.args[1])
		if err != nil {
			return fmt.Errorf("%q is not a number of replicas", call.args[1])
		}
		target := schedulerapi.Target{Name: call.args[0], Replicas: replicas, Force: force}
		ctx, err = call.confirmDeletes(ctx, yes, func() ([]string, error) {
			return call.services().ScaleDeletes(ctx, target.Name, replicas)
		})
		if err != nil {
			return err
		}
		return call.changeService(ctx, schedulerapi.ScaleRoute, target, wait)
	})
}
