package main

import (
	"context"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/core/workdir"
)

func init() { register(newReloadCommand) }

type reloadResult struct {
	Version string `json:"version"`
	PID     int    `json:"pid"`
}

func newReloadCommand() *cobra.Command {
	var flags clientFlags
	var workDir string
	cmd := flags.attach(&cobra.Command{
		Use:     "reload [HOST]",
		Short:   "Run a host's providers from the binary now installed, without leaving the agent",
		GroupID: groupHosts,
		Long: `Have stowage serve start its providers afresh, from the file that is now at its
binary's path. The subscriptions stay open and no operation is lost, so the host
needs no drain. If the new binary does not come up, the old one runs again.`,
		Example:           "  stowage reload node2\n  stowage reload --work-dir /var/lib/mesos",
		Args:              argsLike(0, 1),
		ValidArgsFunction: flags.completion(completeHosts),
	}, func(ctx context.Context, call *clientCall) error {
		client, err := nodeToReload(ctx, call, workDir)
		if err != nil {
			return err
		}
		if err := client.Do(ctx, http.MethodPost, node.ReloadRoute, nil, nil); err != nil {
			return err
		}
		status, err := client.Status(ctx)
		if err != nil {
			return err
		}
		return call.printResult(reloadResult{status.Version, status.Worker.PID}, "reloaded; the providers run version %s", status.Version)
	})
	cmd.Flags().StringVar(&workDir, "work-dir", "", "reach the stowage serve of this agent work `DIR` directly, without a master")
	return cmd
}

func nodeToReload(ctx context.Context, call *clientCall, workDir string) (*node.Client, error) {
	if workDir != "" {
		dir, err := workdir.New(workDir)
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
