package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
)

func newVolumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "volume",
		Aliases: []string{"volumes"},
		Short:   "Create, list, grow, clone, move, repair and remove volumes",
		GroupID: groupVolumes,
	}
	cmd.AddCommand(newVolumeCreateCommand(), newVolumeImportCommand(), newVolumeListCommand(),
		newVolumeInspectCommand(), newVolumeRemoveCommand(), newVolumeUndeleteCommand())
	cmd.AddCommand(newVolumeResizeCommand(), newVolumeCloneCommand(), newVolumeRevertCommand(), newVolumeRenameCommand(),
		newVolumeMoveCommand(), newVolumeRepairCommand())
	return cmd
}

func (c *clientCall) oneshot() *volumes.Client {
	return &volumes.Client{Cluster: c.cluster, Progress: c.progress, JobProgress: c.jobProgress, Notice: c.notice}
}

// completion offers the words that the cluster yields, or none if the master is slow to answer.
func (f *clientFlags) completion(words func(*cluster.Cluster, []*cluster.Host) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		c, err := f.connect()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		hosts, _ := c.Hosts(ctx)
		found := slices.DeleteFunc(words(c, hosts), func(word string) bool {
			return word == "" || !strings.HasPrefix(word, prefix) || slices.Contains(args, word)
		})
		slices.Sort(found)
		return slices.Compact(found), cobra.ShellCompDirectiveNoFileComp
	}
}

func completeVolumes(c *cluster.Cluster, hosts []*cluster.Host) (names []string) {
	for _, d := range cluster.Disks(hosts) {
		if c.Owner.Owns(d.Resource) {
			names = append(names, framework.NameOf(d.Resource))
		}
	}
	return names
}

func completeUndeletable(c *cluster.Cluster, hosts []*cluster.Host) (names []string) {
	for _, d := range cluster.Disks(hosts) {
		if d.SetAside() && c.Owner.Keeps(d.Resource) {
			names = append(names, naming.Of(d.Resource))
		}
	}
	return names
}

func completeProfiles(_ *cluster.Cluster, hosts []*cluster.Host) (names []string) {
	for _, pool := range cluster.Pools(hosts) {
		names = append(names, pool.Profile)
	}
	return names
}

func completeHosts(_ *cluster.Cluster, hosts []*cluster.Host) (names []string) {
	for _, host := range hosts {
		names = append(names, host.Name)
	}
	return names
}

// bindHost adds --host.
func (f *clientFlags) bindHost(cmd *cobra.Command, host *string, usage string) {
	cmd.Flags().StringVar(host, "host", "", usage)
	_ = cmd.RegisterFlagCompletionFunc("host", f.completion(completeHosts))
}

const forceNameUsage = "give the name out even while a provider that may have it is out of reach"

// bindWhere adds the flags that pick one of two volumes with the same name or ID.
func (f *clientFlags) bindWhere(cmd *cobra.Command, where *volumes.Where) {
	f.bindHost(cmd, &where.Host, "look only on this host")
	cmd.Flags().StringVar(&where.Provider, "provider", "", "look only at providers of this name")
}
