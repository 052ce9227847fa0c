package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/devices"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/spec"
)

func newRemoveCommand() *cobra.Command {
	var flags clientFlags
	var force, yes bool
	var kind string
	cmd := &cobra.Command{
		Use:     "rm NAME",
		Short:   "Stop and remove a stateful set, an NFS server or a drive group, and keep its data",
		GroupID: groupServices,
		Long: `Stop and remove a stateful set, an NFS server or a drive group, and wait until it is gone.

Its data is kept, and applying the spec again brings it back. Only a set whose spec
says whenDeleted: Delete loses its volumes, to the trash: the command says which, and
on a terminal it asks first.`,
		Example:           "  stowage rm db",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(true, false),
	}
	cmd.Flags().BoolVar(&force, "force", false, "do not wait for members on hosts that are out of reach")
	bindYes(cmd, &yes)
	kinds := []string{spec.KindStatefulSet, spec.KindNFS, status.KindDriveGroup}
	bindKind(cmd, &kind, "remove only a service of this `kind`, if two have the name", kinds)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		kind, err := kindNamed(kind, kinds)
		if err != nil {
			return err
		}
		service, err := findRemovable(ctx, call, call.args[0], kind)
		switch {
		case err != nil:
			return err
		case service.Kind == status.KindDriveGroup:
			return removeDriveGroup(ctx, call, service.Name)
		}
		if !yes && isTerminal(cmd.InOrStdin()) {
			if ctx, err = confirmRemoval(ctx, call, service.Name); err != nil {
				return err
			}
		}
		outcome, err := call.tellScheduler(ctx, schedulerapi.RemoveRoute, schedulerapi.Target{Name: service.Name, Force: force})
		if err != nil {
			return err
		}
		if err := call.awaitServices(ctx, service.Name); err != nil {
			return err
		}
		return call.printResult(outcome, "%s", outcome.Message)
	})
}

func confirmRemoval(ctx context.Context, call *clientCall, name string) (context.Context, error) {
	services, err := call.scheduledServices(ctx)
	for _, service := range services {
		if service.Name == name {
			return call.confirmDeletes(ctx, service.RemovalDeletes)
		}
	}
	return ctx, err
}

func findRemovable(ctx context.Context, call *clientCall, name, kind string) (status.Service, error) {
	var scheduled []schedulerapi.Service
	var groups []deviceapi.Group
	var schedulerErr, hostsErr error
	if kind != status.KindDriveGroup {
		if scheduled, schedulerErr = call.scheduledServices(ctx); errors.Is(schedulerErr, schedulerapi.ErrNoScheduler) {
			schedulerErr = nil
		}
	}
	if kind == "" || kind == status.KindDriveGroup {
		hosts, err := call.cluster.Hosts(ctx)
		if err != nil {
			return status.Service{}, err
		}
		groups, hostsErr = devices.Groups(ctx, call.cluster, hosts)
	}
	var found []status.Service
	var names []string
	for _, service := range status.Sorted(status.Scheduled(scheduled), status.DriveGroups(groups)) {
		if kind != "" && service.Kind != kind {
			continue
		}
		if names = append(names, service.Name); service.Name == name {
			found = append(found, service)
		}
	}
	switch {
	case len(found) > 1:
		return status.Service{}, fmt.Errorf("%s is both a %s and a %s: choose with --kind", name, found[0].Kind, found[1].Kind)
	case schedulerErr != nil && len(found) == 1:
		return status.Service{}, fmt.Errorf("%w\nIf the drive group %s is meant, add --kind %s", schedulerErr, name, status.KindDriveGroup)
	case schedulerErr != nil:
		return status.Service{}, schedulerErr
	case len(found) == 0:
		return status.Service{}, errors.Join(fmt.Errorf("there is no service %q%s", name, document.Suggest(name, names)), hostsErr)
	}
	return found[0], nil
}

func removeDriveGroup(ctx context.Context, call *clientCall, name string) error {
	hosts, err := call.cluster.Hosts(ctx)
	if err != nil {
		return err
	}
	message, err := devices.Remove(ctx, call.cluster, hosts, name)
	if message == "" {
		return err
	}
	return errors.Join(call.printResult(schedulerapi.Outcome{Service: name, Message: message}, "%s", message), err)
}
