package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/status"
)

func newOperationCommand() *cobra.Command {
	var flags clientFlags
	var host string
	var failed bool
	list := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List pending and recent operations, oldest first",
		Long:    "List pending and recent operations, oldest first. Each provider keeps a bounded history, which its host's admin API serves.",
		Example: "  stowage operation ls --failed",
		Args:    argsLike(0, 0),
	}
	list.Flags().BoolVar(&failed, "failed", false, "list only those that failed or were dropped")
	flags.bindHost(list, &host, "list only this host's operations")
	flags.attach(list, func(ctx context.Context, call *clientCall) error {
		items, err := status.Operations(ctx, call.cluster, host, failed, call.warn)
		if err != nil {
			return err
		}
		header := []string{"AGE", "HOST", "PROVIDER", "TYPE", "STATE", "SIZE", "TOOK", "VOLUME ID", "MESSAGE"}
		return printList(call.printer, items, header, func(op status.Operation) []string {
			took := ""
			if !op.Ended.IsZero() {
				took = op.Ended.Sub(op.Started).Round(time.Millisecond).String()
			}
			return []string{
				age(op.Started),
				op.Host,
				op.Provider,
				op.Type,
				op.State,
				size.Format(op.Bytes),
				took,
				op.VolumeID,
				op.Message,
			}
		})
	})
	cmd := &cobra.Command{
		Use:     "operation",
		Aliases: []string{"operations"},
		Short:   "List operations on disks",
		GroupID: groupVolumes,
	}
	cmd.AddCommand(list)
	return cmd
}
