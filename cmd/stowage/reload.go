package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node"
)

type reloadResult struct {
	Version string `json:"version"`
	PID     int    `json:"pid"`
}

func newReloadCommand() *cobra.Command {
	var flags clientFlags
	var dirs dirFlags
	cmd := flags.attach(&cobra.Command{
		Use:     "reload [HOST]",
		Short:   "Run a host's providers from the binary now installed, without leaving the agent",
		GroupID: groupHosts,
		Long: `Have stowage serve start its providers afresh, from the file that is now at its
binary's path. The subscriptions stay open and no operation is lost, so the host
needs no drain. If the new binary does not come up, the old one runs again.

With --work-dir or --state-dir it reaches this host's stowage serve without a master.`,
		Example:           "  stowage reload node2\n  stowage reload --work-dir /var/lib/mesos",
		Args:              argsLike(0, 1),
		ValidArgsFunction: flags.completion(completeHosts),
	}, func(ctx context.Context, call *clientCall) error {
		client, err := nodeToReload(ctx, call, dirs)
		if err != nil {
			return err
		}
		status, err := client.Reload(ctx)
		if err != nil {
			return err
		}
		return call.printResult(reloadResult{status.Version, status.Worker.PID},
			"reloaded; the providers run version %s", status.Version)
	})
	dirs.bind(cmd)
	return cmd
}

func nodeToReload(ctx context.Context, call *clientCall, dirs dirFlags) (*node.Client, error) {
	if dirs.given() {
		dir, err := dirs.locate()
		if err != nil {
			return nil, err
		}
		return call.cluster.AdminAt("unix://" + dir.AdminSocket())
	}
	if call.flags.admin != "" && len(call.args) == 0 {
		return call.cluster.AdminAt(call.flags.admin)
	}
	host, err := hostArgument(ctx, call)
	if err != nil {
		return nil, err
	}
	return call.cluster.Admin(ctx, host)
}
