package main

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/setup"
)

func newHostRenewCommand() *cobra.Command {
	var f rootFlags
	var days lifetimeFlag
	cmd := &cobra.Command{
		Use:   "renew",
		Short: "Renew the certificates of every host, the scheduler and the administrator",
		Long: `Renew every certificate of the cluster. Run this where stowage init was run.

Each host keeps its key, and nothing restarts. The exit status is 1 if a host could not be renewed.`,
		Args: argsLike(0, 0),
	}
	f.bind(cmd)
	f.output.bind(cmd)
	days.bind(cmd)
	cmd.RunE = suggestSudo(func(cmd *cobra.Command, _ []string) error {
		lifetime, err := days.get()
		if err != nil {
			return err
		}
		root, saved, err := f.load()
		if err != nil {
			return err
		}
		authority, err := root.Authority()
		if err != nil {
			return err
		}
		// These come first, since the calls need the administrator's.
		renewals, err := setup.RenewOwn(root, authority, lifetime)
		if err != nil {
			return err
		}
		f.administer(saved)
		return f.call(cmd, func(ctx context.Context, call *clientCall) error {
			others, failure := setup.RenewHosts(ctx, call.cluster, root, authority, lifetime)
			if err := printRenewals(call.printer, append(renewals, others...)); err != nil {
				return err
			}
			if slices.ContainsFunc(others, func(r setup.Renewal) bool { return r.Result == setup.Failed }) {
				return exitStatus(1)
			}
			return failure
		})
	})
	return cmd
}

func printRenewals(p *printer, renewals []setup.Renewal) error {
	return printList(p, renewals, []string{"NAME", "RESULT", "EXPIRES", "REASON"}, func(r setup.Renewal) []string {
		expires := ""
		if !r.Expires.IsZero() {
			expires = r.Expires.UTC().Format(time.DateOnly)
		}
		return []string{r.Name, string(r.Result), expires, r.Reason}
	})
}
