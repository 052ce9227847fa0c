package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/devices"
	"github.com/stowage/stowage/internal/spec/placement"
)

type hostRow struct {
	Name    string   `json:"name"`
	AgentID string   `json:"agentId"`
	Status  string   `json:"status,omitempty"`
	Labels  []string `json:"labels"`
}

func newHostCommand() *cobra.Command {
	label := &cobra.Command{Use: "label", Aliases: []string{"labels"}, Short: "Add and remove the labels that placements select"}
	label.AddCommand(newHostLabelCommand("add", "Give a host labels"), newHostLabelCommand("rm", "Take labels off a host"))
	cmd := &cobra.Command{Use: "host", Aliases: []string{"hosts"}, Short: "List and label hosts", GroupID: groupHosts}
	cmd.AddCommand(newHostListCommand(), label)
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
		hosts, err := call.cluster.Hosts(ctx)
		if err != nil {
			return err
		}
		var rows []hostRow
		for _, answer := range cluster.Each(hosts, func(host *cluster.Host) ([]string, error) { return devices.Labels(ctx, call.cluster, host) }) {
			host := answer.Host
			if answer.Err != nil && (!errors.Is(answer.Err, cluster.ErrNoAdmin) || len(host.Providers) > 0) {
				call.warn("%s did not answer, so only its attributes are shown: %v", host.Name, answer.Err)
			}
			row := hostRow{host.Name, host.ID.GetValue(), "up", append([]string{}, answer.Value...)}
			if !host.Connected {
				row.Status = "unreachable"
			} else if host.Drained {
				row.Status = "drained"
			}
			rows = append(rows, row)
		}
		return printList(call.printer, rows, []string{"HOST", "AGENT ID", "STATUS", "LABELS"}, func(row hostRow) []string {
			return []string{row.Name, row.AgentID, row.Status, strings.Join(row.Labels, ",")}
		})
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
		hosts, err := call.cluster.Hosts(ctx)
		if err != nil {
			return err
		}
		host, err := cluster.FindHost(hosts, call.args[0])
		if err != nil {
			return err
		}
		change := deviceapi.LabelChange{Add: call.args[1:]}
		if verb == "rm" {
			change = deviceapi.LabelChange{Remove: call.args[1:]}
		}
		row := hostRow{Name: host.Name, AgentID: host.ID.GetValue()}
		if err := postToHost(ctx, call, host, deviceapi.LabelsRoute, change, &row.Labels); err != nil {
			return err
		}
		for _, attribute := range placement.AttributeLabels(host.Info.GetAttributes()) {
			if slices.Contains(change.Remove, attribute) {
				return fmt.Errorf("%s keeps the label %s, which is an attribute of its agent", host.Name, attribute)
			}
		}
		if len(row.Labels) == 0 {
			return call.printResult(row, "%s has no labels of its own", host.Name)
		}
		return call.printResult(row, "%s has the labels %s", host.Name, strings.Join(row.Labels, ", "))
	})
}
