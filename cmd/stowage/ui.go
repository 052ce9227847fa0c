package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/ui"
)

func newUICommand() *cobra.Command {
	var flags clientFlags
	var options ui.Options
	cmd := &cobra.Command{
		Use:     "ui",
		Short:   "Serve a page that shows the whole cluster, and what is wrong with it",
		GroupID: groupHosts,
		Long: `Serve a read-only page on loopback, and print its address. It shows problems with their remedies,
capacity, volumes, sets and jobs, and updates by itself.

It uses this command's credentials, so it serves only this user and root. To reach it from another
machine, forward its port with ssh -L.`,
		Example: "  stowage ui\n  sudo stowage ui --allow-user $USER",
		Args:    argsLike(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := flags.connect()
			if err != nil {
				return err
			}
			server, err := ui.Listen(c, options)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), server.URL())
			fmt.Fprintln(cmd.ErrOrStderr(), "Open that in a browser. Ctrl-C ends the page.")
			return server.Serve(cmd.Context())
		},
	}
	flags.bind(cmd)
	cmd.Flag("timeout").Hidden, cmd.Flag("output").Hidden = true, true
	cmd.Flags().StringVar(&options.Listen, "listen", "",
		"loopback `address` to listen on (default "+ui.DefaultAddress+", or a free port if that is taken)")
	cmd.Flags().StringSliceVar(&options.AllowUsers, "allow-user", nil,
		"also serve this local `user`, by name or number; may be repeated")
	return cmd
}
