package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/setup"
)

func newJoinCommand() *cobra.Command {
	var f setupFlags
	cmd := &cobra.Command{
		Use:     "join FILE",
		Short:   "Set up this host with a bundle from stowage host add",
		GroupID: groupHosts,
		Long: `Set up this host with its bundle: a provider, a profile, its own certificate, a config for
commands, and the unit of stowage serve. Then run stowage doctor. A FILE of - is standard input.

It says what it will write, and can be run again. The bundle has no credentials for Mesos,
so a secured Mesos needs the flags for them here.`,
		Example: "  sudo stowage join node2.bundle",
		Args:    argsLike(1, 1),
	}
	f.bind(cmd)
	cmd.RunE = suggestSudo(func(cmd *cobra.Command, args []string) error {
		bundle, err := readBundle(cmd, args[0])
		if err != nil {
			return err
		}
		root, saved, err := f.load()
		if err != nil {
			return err
		}
		if f.role = bundle.Role; !f.config.given("master") {
			f.master = bundle.Master
		}
		request, err := f.request(cmd, root, saved)
		if err != nil {
			return err
		}
		return f.call(cmd, func(ctx context.Context, call *clientCall) error {
			plan, err := setup.Join(ctx, call.cluster, request, bundle)
			if err != nil {
				return err
			}
			return f.carryOut(ctx, call, plan)
		})
	})
	return cmd
}

func readBundle(cmd *cobra.Command, name string) (_ setup.Bundle, err error) {
	var text []byte
	if name == "-" {
		name = "standard input"
		text, err = document.Read(name, cmd.InOrStdin())
	} else {
		text, err = document.ReadFile(name)
	}
	if err != nil {
		return setup.Bundle{}, err
	}
	return setup.ParseBundle(name, text)
}
