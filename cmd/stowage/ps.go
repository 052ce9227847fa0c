package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/status"
)

func newPsCommand() *cobra.Command {
	var flags clientFlags
	var service, hostName string
	cmd := &cobra.Command{
		Use:     "ps",
		Short:   "List every daemon, and say what a member that does not run is waiting for",
		GroupID: groupServices,
		Example: "  stowage ps\n  stowage ps --service db -o json",
		Args:    argsLike(0, 0),
	}
	cmd.Flags().StringVar(&service, "service", "", "show only the daemons of the service of this `name`")
	_ = cmd.RegisterFlagCompletionFunc("service", flags.completeServices(true, false))
	flags.bindHost(cmd, &hostName, "show only this host")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		daemons, err := status.Daemons(ctx, call.cluster, service, hostName, call.warn)
		if err != nil {
			return err
		}
		header := []string{"NAME", "SERVICE", "HOST", "PORTS", "STATUS", "UPTIME", "VERSION", "DETAIL"}
		return printList(call.printer, daemons, header, func(d status.Daemon) []string {
			return []string{d.Name, d.Service, d.Host, portsText(d.Ports), d.Status, age(d.Started), d.Version, d.Reason}
		})
	})
}
