package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
)

type operationItem struct {
	Host string `json:"host"`
	node.Operation
}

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
		hosts, err := call.cluster.HostsNamed(ctx, host)
		if err != nil {
			return err
		}
		answers := answered(call.printer, cluster.Ask(ctx, call.cluster, hosts,
			func(ctx context.Context, a *node.Client) ([]node.Operation, error) { return a.Operations(ctx) }))
		if len(answers) == 0 {
			return errors.New("only admin APIs know the history of operations, and none could be reached; name one with --admin")
		}
		var items []operationItem
		for _, answer := range answers {
			for _, op := range answer.Value {
				if !failed || op.State != "PENDING" && op.State != "FINISHED" {
					items = append(items, operationItem{Host: answer.Host.Name, Operation: op})
				}
			}
		}
		slices.SortStableFunc(items, func(a, b operationItem) int { return a.Started.Compare(b.Started) })
		header := []string{"AGE", "HOST", "PROVIDER", "TYPE", "STATE", "SIZE", "TOOK", "VOLUME ID", "MESSAGE"}
		return printList(call.printer, items, header, func(op operationItem) []string {
			took := ""
			if !op.Ended.IsZero() {
				took = op.Ended.Sub(op.Started).Round(time.Millisecond).String()
			}
			return []string{age(op.Started), op.Host, op.Provider, op.Type, op.State, size.Format(op.Bytes), took, op.VolumeID, op.Message}
		})
	})
	cmd := &cobra.Command{Use: "operation", Aliases: []string{"operations"}, Short: "List operations on disks", GroupID: groupVolumes}
	cmd.AddCommand(list)
	return cmd
}
