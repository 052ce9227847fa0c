package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
)

func newVolumeListCommand() *cobra.Command {
	var flags clientFlags
	var host string
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the volumes of every provider",
		Long: `List the volumes of every provider. One without a name shows its ID in parentheses.

USED and HEALTH come from each host's admin API, and are blank where that is out of reach.`,
		Args: argsLike(0, 0),
	}
	flags.bindHost(cmd, &host, "list only this host's volumes")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		hosts, err := call.cluster.HostsNamed(ctx, host)
		if err != nil {
			return err
		}
		volumes, err := call.cluster.Volumes(ctx, cluster.Disks(hosts))
		if err != nil {
			return err
		}
		warnOfHiddenDisks(ctx, call, hosts)
		header := []string{"NAME", "HOST", "PROFILE", "SIZE", "USED", "STATE", "TASK", "HEALTH"}
		return printList(call.printer, volumes, header, func(v cluster.Volume) []string {
			return []string{cmp.Or(v.Name, "("+v.ID+")"), v.Host, v.Profile, size.Format(v.Size), usedText(v), v.State, v.Task, v.Health}
		})
	})
}

func usedText(v cluster.Volume) string {
	if v.Used == nil {
		return ""
	}
	return size.Format(*v.Used)
}

func newVolumeInspectCommand() *cobra.Command {
	var flags clientFlags
	var where volumes.Where
	cmd := &cobra.Command{
		Use:               "inspect NAME",
		Short:             "Show all that is known of a volume",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	flags.bindWhere(cmd, &where)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		hosts, err := call.cluster.Hosts(ctx)
		if err != nil {
			return err
		}
		disk, err := volumes.Find(call.cluster.Owner, hosts, call.args[0], where)
		if err != nil {
			return err
		}
		volumes, err := call.cluster.Volumes(ctx, []cluster.Disk{disk})
		if err != nil {
			return err
		}
		v := volumes[0]
		if call.format != formatTable {
			return call.encode(v)
		}
		rows := [][]string{
			{"Name:", v.Name}, {"State:", v.State}, {"Health:", v.Health}, {"Task:", v.Task},
			{"Size:", fmt.Sprintf("%s (%d bytes)", size.Format(v.Size), v.Size)}, {"Used:", usedText(v)},
			{"Profile:", v.Profile}, {"Type:", v.Type}, {"Role:", v.Role},
			{"Host:", fmt.Sprintf("%s (%s)", v.Host, v.AgentID)}, {"Provider:", fmt.Sprintf("%s (%s)", v.Provider, v.ProviderID)},
			{"Plugin:", v.Plugin}, {"ID:", v.ID}, {"CSI state:", v.CSIState}, {"Path:", v.Path},
		}
		for _, key := range slices.Sorted(maps.Keys(v.Metadata)) {
			rows = append(rows, []string{"Metadata:", key + "=" + v.Metadata[key]})
		}
		return call.table(rows)
	})
}
