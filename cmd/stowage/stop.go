package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

func newStopCommand() *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{
		Use:     "stop MEMBER|NAME",
		Short:   "Stop one member, or all of a service's, until stowage start",
		GroupID: groupServices,
		Long: `Stop one member, or all of a service's, until stowage start.

It returns when the task has ended. The member keeps its volumes, which stowage run
can use meanwhile. The other members go on, but an update waits for this one.`,
		Example:           "  stowage stop db-1\n  stowage stop db",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(true, true),
	}
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		outcome, err := call.services().Stop(ctx, call.args[0])
		if err != nil {
			return err
		}
		return call.printResult(outcome, "%s", outcome.Message)
	})
}

func newStartCommand() *cobra.Command {
	var flags clientFlags
	var wait bool
	cmd := &cobra.Command{
		Use:               "start MEMBER|NAME",
		Short:             "Start a member that has been stopped, or all such members of a service",
		GroupID:           groupServices,
		Example:           "  stowage start db-1 --wait",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(true, true),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "return only when it runs as its spec says, or at --timeout")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		err := call.changeService(ctx, schedulerapi.StartRoute, schedulerapi.Target{Name: call.args[0]}, false)
		if err != nil || !wait {
			return err
		}
		return call.services().Await(ctx, call.args[0])
	})
}
