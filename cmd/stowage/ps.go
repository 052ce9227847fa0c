package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/cluster"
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
		hosts, err := call.cluster.Hosts(ctx)
		if err != nil {
			return err
		}
		// A host that the master has lost is not an error here: its members are what one would look for.
		host, hostErr := cluster.FindHost(hosts, hostName)
		if hostName != "" && hostErr == nil {
			hostName = host.Name
		}
		services, err := listServices(ctx, call, hosts, false)
		if err != nil {
			return err
		}
		var daemons []status.Daemon
		var names []string
		for _, s := range services {
			names = append(names, s.Name)
			for _, daemon := range s.Daemons {
				if (service == "" || service == s.Name) && (hostName == "" || hostName == daemon.Host) {
					daemons = append(daemons, daemon)
				}
			}
		}
		if hostName != "" && hostErr != nil && len(daemons) == 0 {
			return hostErr
		}
		// Not an error: a script may be waiting for a service to come or go.
		if service != "" && !slices.Contains(names, service) {
			call.warn("no service with daemons is called %q%s", service, document.Suggest(service, names))
		}
		header := []string{"NAME", "SERVICE", "HOST", "PORTS", "STATUS", "UPTIME", "VERSION", "DETAIL"}
		return printList(call.printer, daemons, header, func(d status.Daemon) []string {
			return []string{d.Name, d.Service, d.Host, portsText(d.Ports), d.Status, age(d.Started), d.Version, d.Reason}
		})
	})
}
