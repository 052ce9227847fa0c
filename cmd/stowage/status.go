package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
)

func newStatusCommand() *cobra.Command {
	var flags clientFlags
	var host string
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show each provider and its plugin, and why one is not ready",
		GroupID: groupHosts,
		Long: `Show each provider and its plugin, and why one is not ready.

A member of a set, or an NFS server, that is in a crash loop or a stuck update gets a row too.

The exit status is 1 if a row is not ready, or if there is no provider. With --admin,
that host is asked even if the master is down or does not know it.`,
		Args: argsLike(0, 0),
	}
	flags.bindHost(cmd, &host, "show only this host")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		rows, masterErr := status.Providers(ctx, call.cluster, host)
		if rows == nil && masterErr != nil {
			return masterErr
		}
		header := []string{"HOST", "PROVIDER", "STATE", "VOLUMES", "PLUGIN", "VERSION", "CSI", "TRASH", "DETAIL"}
		if err := printList(call.printer, rows, header, providerStatusRow); err != nil {
			return err
		}
		switch {
		case masterErr != nil:
			return masterErr
		case len(rows) == 0:
			return errors.New(
				"no host has a provider: start stowage serve on one, or, if it runs, name its admin API with --admin to learn why")
		case slices.ContainsFunc(rows, func(p status.Provider) bool { return !p.Ready }):
			return exitStatus(1)
		default:
			return nil
		}
	})
}

func providerStatusRow(p status.Provider) []string {
	var volumes, trash, plugin, version, csi string
	if p.Name != "" {
		volumes, trash = strconv.Itoa(p.Volumes), size.Format(p.Trash)
	}
	if p.Plugin != nil {
		plugin, version, csi = p.Plugin.Type, p.Plugin.Version, p.Plugin.CSIVersion
	}
	return []string{
		p.Host,
		p.Name,
		p.State,
		volumes,
		plugin,
		version,
		csi,
		trash,
		strings.Trim(p.Reason+"; "+strings.Join(p.Warnings, "; "), "; "),
	}
}

// warnOfHiddenDisks keeps a listing from looking complete, or a volume lost, while a provider is down.
func warnOfHiddenDisks(ctx context.Context, call *clientCall, hosts []*cluster.Host) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, absence := range call.cluster.Absences(ctx, hosts) {
		call.warn("%s, so some disks may not be listed; see stowage status", absence)
	}
}
