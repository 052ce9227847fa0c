package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/setup"
)

func newHostAddCommand() *cobra.Command {
	var f rootFlags
	var lifetime lifetimeFlag
	var to setup.Invitation
	var file string
	var force bool
	cmd := &cobra.Command{
		Use:   "add NAME -o FILE",
		Short: "Write the bundle with which a host joins",
		Long: `Write the bundle with which the agent NAME joins. Run this where stowage init was run.

The bundle holds that host's key, so copy it as a secret, and delete it after stowage join.`,
		Example: "  sudo stowage host add node2 -o node2.bundle\n  sudo stowage host add node2 -o - | ssh node2 sudo stowage join -",
		Args:    argsLike(1, 1),
	}
	f.bind(cmd)
	lifetime.bind(cmd)
	cmd.Flags().StringVarP(&file, "output", "o", "", "`file` to write, or - for standard output")
	cmd.Flags().StringVar(&to.Address, "address", "", "`hostname or IP` at which others reach the host (default: its agent's IP)")
	cmd.Flags().BoolVar(&force, "force", false, "replace the file, whatever it holds")
	cmd.RunE = suggestSudo(func(cmd *cobra.Command, args []string) error {
		if file == "" || args[0] == "" {
			return errors.New("name the host and the bundle's file: stowage host add NAME -o FILE")
		}
		root, _, err := f.load()
		if err != nil {
			return err
		}
		authority, err := root.Authority()
		if err != nil {
			return err
		}
		if to.Lifetime, err = lifetime.get(); err != nil {
			return err
		}
		to.Master, to.Host = f.master, args[0]
		return f.call(cmd, func(ctx context.Context, call *clientCall) error {
			bundle, err := setup.NewBundle(ctx, call.cluster, authority, to)
			if err != nil {
				return err
			}
			if bundle.MasterOutOfReach() {
				call.warn("%s may not reach the master at %s: give stowage join another with --master",
					bundle.Host, call.cluster.Master.URL())
			}
			if file == "-" {
				_, err := call.stdout.Write(bundle.Text())
				return err
			}
			if err := bundle.Save(file, force); err != nil {
				return err
			}
			_, err = fmt.Fprintln(call.stdout, printable(fmt.Sprintf(
				"wrote %s, which holds a secret key; copy it to %s, and there run: sudo stowage join %s",
				file, bundle.Host, filepath.Base(file))))
			return err
		})
	})
	return cmd
}
