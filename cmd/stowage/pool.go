package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
)

func newPoolCommand() *cobra.Command {
	var flags clientFlags
	var host string
	list := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the capacity that each provider has for each profile",
		Long: `List the capacity that each provider has for each profile.

Profiles that draw on the same storage may each report all of it as free.
TRASH is what removed volumes take until they expire or are purged.
It and PROVISIONED include snapshots, on each host that answers.`,
		Args: argsLike(0, 0),
	}
	flags.bindHost(list, &host, "list only this host's pools")
	flags.attach(list, func(ctx context.Context, call *clientCall) error {
		hosts, err := call.cluster.HostsNamed(ctx, host)
		if err != nil {
			return err
		}
		warnOfHiddenDisks(ctx, call, hosts)
		header := []string{"HOST", "PROVIDER", "PROFILE", "ROLE", "FREE", "PROVISIONED", "VOLUMES", "TRASH"}
		return printList(call.printer, call.cluster.Pools(ctx, hosts), header, func(p cluster.Pool) []string {
			return []string{
				p.Host,
				p.Provider,
				p.Profile,
				p.Role,
				size.Format(p.Free),
				size.Format(p.Provisioned),
				strconv.Itoa(p.Volumes),
				size.Format(p.Trash),
			}
		})
	})
	cmd := &cobra.Command{Use: "pool", Aliases: []string{"pools"}, Short: "List storage pools", GroupID: groupVolumes}
	cmd.AddCommand(list)
	return cmd
}
