package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/services"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/spec"
)

func newRemoveCommand() *cobra.Command {
	var flags clientFlags
	var force, yes bool
	var kind string
	cmd := &cobra.Command{
		Use:     "rm NAME",
		Short:   "Stop and remove a stateful set, an NFS server, a disk pool, a drive group or a backup policy, and keep its data",
		GroupID: groupServices,
		Long: `Stop and remove a stateful set, an NFS server, a disk pool, a drive group or a backup policy,
and wait until it is gone.

Its data is kept, and applying the spec again brings it back. Only a set whose spec
says whenDeleted: Delete loses its volumes, to the trash: the command says which, and
on a terminal it asks first. A disk pool loses its spare disks, which are empty.
A policy's backups stay.`,
		Example:           "  stowage rm db",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(true, false),
	}
	cmd.Flags().BoolVar(&force, "force", false, "do not wait for members or spare disks on hosts that are out of reach")
	bindYes(cmd, &yes)
	bindKind(cmd, &kind, "remove only a service of this `kind`, if two have the name", services.Kinds)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		kind, err := kindNamed(kind, services.Kinds)
		if err != nil {
			return err
		}
		client := call.services()
		service, err := client.Find(ctx, call.args[0], kind)
		if err != nil {
			return err
		}
		keepsData := service.Kind == status.KindDriveGroup || service.Kind == spec.KindDiskPool ||
			service.Kind == spec.KindBackupPolicy
		ctx, err = call.confirmDeletes(ctx, yes || keepsData, func() ([]string, error) {
			return client.RemovalDeletes(ctx, service.Name)
		})
		if err != nil {
			return err
		}
		outcome, err := client.Remove(ctx, service, force)
		if outcome.Message == "" {
			return err
		}
		return errors.Join(call.printResult(outcome, "%s", outcome.Message), err)
	})
}
