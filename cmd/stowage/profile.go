package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
)

// profileItem is one definition of a profile, with the hosts that have it.
type profileItem struct {
	node.Profile
	Hosts []string `json:"hosts"`
}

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
		hosts, err := call.cluster.HostsNamed(ctx, host)
		if err != nil {
			return err
		}
		answers := cluster.Ask(ctx, call.cluster, hosts, func(ctx context.Context, a *node.Client) ([]node.Profile, error) { return a.Profiles(ctx) })
		answered(call.printer, answers)
		header := []string{"NAME", "ACCESS", "FILESYSTEM", "MODE", "PARAMETERS", "HOSTS"}
		return printList(call.printer, mergeProfiles(answers), header, func(p profileItem) []string {
			return []string{p.Name, p.Access, p.FSType, p.Mode, parameterText(p.Parameters), strings.Join(p.Hosts, ",")}
		})
	})
	cmd := &cobra.Command{Use: "profile", Aliases: []string{"profiles"}, Short: "List disk profiles", GroupID: groupVolumes}
	cmd.AddCommand(list)
	return cmd
}

func mergeProfiles(answers []cluster.Answer[[]node.Profile]) []profileItem {
	var items []profileItem
	for _, answer := range answers {
		profiles := answer.Value
		if answer.Err != nil {
			for _, pool := range cluster.Pools([]*cluster.Host{answer.Host}) {
				profiles = append(profiles, node.Profile{Name: pool.Profile, Providers: []string{pool.Provider}})
			}
		}
		for _, p := range profiles {
			i := slices.IndexFunc(items, func(item profileItem) bool {
				return item.Name == p.Name && item.Access == p.Access && item.FSType == p.FSType && item.Mode == p.Mode && maps.Equal(item.Parameters, p.Parameters)
			})
			if i < 0 {
				i, items = len(items), append(items, profileItem{Profile: p})
			}
			items[i].Hosts = slices.Compact(append(items[i].Hosts, answer.Host.Name))
			providers := append(append([]string{}, items[i].Providers...), p.Providers...)
			slices.Sort(providers)
			items[i].Providers = slices.Compact(providers)
		}
	}
	slices.SortStableFunc(items, func(a, b profileItem) int { return cmp.Compare(a.Name, b.Name) })
	return items
}

func parameterText(parameters map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		pairs = append(pairs, key+"="+parameters[key])
	}
	return strings.Join(pairs, ",")
}
