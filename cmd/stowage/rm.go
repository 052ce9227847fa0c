package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/scheduler/api"
)

func init() { register(newRemoveCommand) }

func newRemoveCommand() *cobra.Command {
	var flags clientFlags
	var force, yes bool
	cmd := &cobra.Command{
		Use:     "rm NAME",
		Short:   "Stop and remove a stateful set, an NFS server or a drive group, and keep its data",
		GroupID: groupServices,
		Long: `Stop and remove a stateful set, an NFS server or a drive group, and wait until it is gone.

Its data is kept, and applying the spec again brings it back. Only a set whose spec
says whenDeleted: Delete loses its volumes; on a terminal that asks first.`,
		Example:           "  stowage rm db",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(true, false),
	}
	cmd.Flags().BoolVar(&force, "force", false, "do not wait for members on hosts that are out of reach")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask, even on a terminal")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		name := call.args[0]
		services, err := call.scheduledServices(ctx)
		if err != nil {
			return err
		}
		deletes := func(s api.Service) bool { return s.Name == name && s.Spec != nil && s.Spec.Shape().DeleteWhenRemoved }
		if slices.ContainsFunc(services, deletes) && !yes {
			if err := call.confirm(cmd.Context(), fmt.Sprintf("Remove %s and erase all of its volumes, as its spec says?", name)); err != nil {
				return err
			}
			ctx = call.restartTimeout()
		}
		outcome, err := call.tellScheduler(ctx, api.RemoveRoute, api.Target{Name: name, Force: force})
		if err != nil {
			return err
		}
		if err := call.awaitServices(ctx, name); err != nil {
			return err
		}
		return call.printResult(outcome, "%s", outcome.Message)
	})
}
