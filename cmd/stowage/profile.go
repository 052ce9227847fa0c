package main

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/status"
)

func newProfileCommand() *cobra.Command {
	var flags clientFlags
	var host string
	list := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the disk profiles in force",
		Long: `List the disk profiles in force. A name that hosts define differently has a row for each definition.

Of a host whose admin API is out of reach, only the names of its pools' profiles are known.`,
		Args: argsLike(0, 0),
	}
	flags.bindHost(list, &host, "list only this host's profiles")
	flags.attach(list, func(ctx context.Context, call *clientCall) error {
		items, err := status.Profiles(ctx, call.cluster, host, call.warn)
		if err != nil {
			return err
		}
		header := []string{"NAME", "ACCESS", "FILESYSTEM", "MODE", "PARAMETERS", "HOSTS"}
		return printList(call.printer, items, header, func(p status.Profile) []string {
			return []string{p.Name, p.Access, p.FSType, p.Mode, parameterText(p.Parameters), strings.Join(p.Hosts, ",")}
		})
	})
	cmd := &cobra.Command{Use: "profile", Aliases: []string{"profiles"}, Short: "List disk profiles", GroupID: groupVolumes}
	cmd.AddCommand(list)
	return cmd
}

func parameterText(parameters map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		pairs = append(pairs, key+"="+parameters[key])
	}
	return strings.Join(pairs, ",")
}
