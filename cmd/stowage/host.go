package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/client/devices"
)

func newHostCommand() *cobra.Command {
	label := &cobra.Command{
		Use:     "label",
		Aliases: []string{"labels"},
		Short:   "Add and remove the labels that placements select",
	}
	label.AddCommand(newHostLabelCommand("add", "Give a host labels"), newHostLabelCommand("rm", "Take labels off a host"))
	cmd := &cobra.Command{Use: "host", Aliases: []string{"hosts"}, Short: "List, add, label and evacuate hosts", GroupID: groupHosts}
	cmd.AddCommand(newHostListCommand(), newHostAddCommand(), newHostRenewCommand(), newHostEvacuateCommand(), label)
	return cmd
}

func newHostListCommand() *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List hosts and their labels, which include their agents' attributes",
		Args:    argsLike(0, 0),
	}
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		rows, err := devices.Hosts(ctx, call.cluster, call.warn)
		if err != nil {
			return err
		}
		return printList(
			call.printer,
			rows,
			[]string{"HOST", "AGENT ID", "STATUS", "LABELS"},
			func(row devices.Host) []string {
				return []string{row.Name, row.AgentID, row.Status, strings.Join(row.Labels, ",")}
			},
		)
	})
}

func newHostLabelCommand(verb, short string) *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{
		Use:               verb + " HOST LABEL...",
		Short:             short,
		Example:           "  stowage host label " + verb + " node1 storage",
		Args:              argsLike(2, 1000),
		ValidArgsFunction: flags.completion(completeHosts),
	}
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		change := deviceapi.LabelChange{Add: call.args[1:]}
		if verb == "rm" {
			change = deviceapi.LabelChange{Remove: call.args[1:]}
		}
		row, err := devices.ChangeLabels(ctx, call.cluster, call.args[0], change)
		if err != nil {
			return err
		}
		if len(row.Labels) == 0 {
			return call.printResult(row, "%s has no labels of its own", row.Name)
		}
		return call.printResult(row, "%s has the labels %s", row.Name, strings.Join(row.Labels, ", "))
	})
}
