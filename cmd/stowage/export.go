package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/status"
)

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export", Short: "List what NFS servers share", GroupID: groupServices}
	var flags clientFlags
	list := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List each NFS export, with the command that mounts it",
		Args:    argsLike(0, 0),
	}
	cmd.AddCommand(flags.attach(list, func(ctx context.Context, call *clientCall) error {
		services, err := call.services().Scheduled(ctx)
		if err != nil {
			return err
		}
		header := []string{"SERVER", "VOLUME", "PATH", "STATUS", "CLIENTS", "MOUNT"}
		return printList(call.printer, status.Exports(services), header, func(e status.Export) []string {
			var rules []string
			for _, rule := range e.Clients {
				rules = append(rules, fmt.Sprintf("%s(%s)", strings.Join(rule.Addresses, ","), rule.Access))
			}
			return []string{e.Server, e.Volume, e.Path, e.Status, strings.Join(rules, " "), e.Mount}
		})
	}))
	return cmd
}
