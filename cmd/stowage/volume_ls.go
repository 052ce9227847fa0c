package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
)

func newVolumeListCommand() *cobra.Command {
	var flags clientFlags
	var host string
	var trash bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the volumes of every provider",
		Long: `List the volumes of every provider. One without a name shows its ID in parentheses.
Volumes that were removed are listed only with --trash.

USED, USE% and HEALTH come from each host's admin API, and are blank where that is out of reach.`,
		Args: argsLike(0, 0),
	}
	flags.bindHost(cmd, &host, "list only this host's volumes")
	cmd.Flags().BoolVar(&trash, "trash", false, "list the removed volumes that still take up space, the oldest first")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		hosts, err := call.cluster.HostsNamed(ctx, host)
		if err != nil {
			return err
		}
		disks := slices.DeleteFunc(cluster.Disks(hosts), func(d cluster.Disk) bool { return d.InTrash() != trash })
		volumes, err := call.cluster.Volumes(ctx, disks)
		if err != nil {
			return err
		}
		warnOfHiddenDisks(ctx, call, hosts)
		if trash {
			return printTrash(call.printer, volumes)
		}
		header := []string{"NAME", "HOST", "PROFILE", "SIZE", "USED", "USE%", "STATE", "TASK", "HEALTH"}
		return printList(call.printer, volumes, header, func(v cluster.Volume) []string {
			return []string{
				cmp.Or(v.Name, "("+v.ID+")"),
				v.Host,
				v.Profile,
				size.Format(v.Size),
				usedText(v),
				percentText(v.UsePercent()),
				v.State,
				v.Task,
				v.Health,
			}
		})
	})
}

func printTrash(p *printer, trash []cluster.Volume) error {
	slices.SortStableFunc(trash, func(a, b cluster.Volume) int { return a.Deleted.Compare(b.Deleted) })
	return printList(
		p,
		trash,
		[]string{"NAME", "HOST", "SIZE", "DELETED", "EXPIRES", "ID"},
		func(v cluster.Volume) []string {
			expires := timeText(v.Expires)
			if v.State != cluster.StateTrash {
				expires = "(" + v.State + ")"
			}
			return []string{v.Name, v.Host, size.Format(v.Size), timeText(v.Deleted), expires, v.ID}
		},
	)
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return volumes.FormatTime(t)
}

func percentText(percent int) string {
	if percent < 0 {
		return ""
	}
	return fmt.Sprintf("%d%%", percent)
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
		Use:               "inspect NAME|ID",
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
		disk, err := volumes.Lookup(call.cluster.Owner, hosts, call.args[0], where)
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
			{"Name:", v.Name},
			{"State:", v.State},
			{"Health:", v.Health},
			{"Task:", v.Task},
			{"Size:", fmt.Sprintf("%s (%d bytes)", size.Format(v.Size), v.Size)},
			{"Used:", usedText(v)},
			{"Use:", percentText(v.UsePercent())},
			{"Inode use:", percentText(v.InodePercent())},
			{"Profile:", v.Profile},
			{"Type:", v.Type},
			{"Role:", v.Role},
			{
				"Host:",
				fmt.Sprintf("%s (%s)", v.Host, v.AgentID),
			},
			{"Provider:", fmt.Sprintf("%s (%s)", v.Provider, v.ProviderID)},
			{"Plugin:", v.Plugin},
			{"ID:", v.ID},
			{"CSI state:", v.CSIState},
			{"Path:", v.Path},
		}
		if disk.InTrash() {
			rows = append(rows, []string{"Deleted:", timeText(v.Deleted)}, []string{"Expires:", timeText(v.Expires)})
		}
		for _, key := range slices.Sorted(maps.Keys(v.Metadata)) {
			rows = append(rows, []string{"Metadata:", key + "=" + v.Metadata[key]})
		}
		return call.table(rows)
	})
}
