package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/serve/migrate"
)

type migrateFlags struct {
	options migrate.Options
	dirs    dirFlags
	to      string
	output  outputFormat
	config  configFlag
}

func newMigrateCommand() *cobra.Command {
	var f migrateFlags
	cmd := &cobra.Command{
		Use:     "migrate --work-dir DIR --config-dir DIR [--to builtin] [--dry-run]",
		GroupID: groupHosts,
		Short:   "Take over from Mesos' built-in provider, or hand back to it",
		Long: `Move the state of each provider in --config-dir between Mesos' built-in provider and Stowage.

stowage serve takes over by itself; this command shows the plan, or does it beforehand.
Handing back needs stowage serve to be stopped. Either way tasks keep running, no state
is deleted, and a command that was interrupted can be run again.`,
		Example: `  stowage migrate --work-dir /var/lib/mesos --config-dir /etc/stowage/providers --dry-run
  stowage migrate --work-dir /var/lib/mesos --config-dir /etc/stowage/providers --to builtin`,
		Args: argsLike(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context(), newPrinter(cmd, f.output)) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.options.Agent, "agent", "http://127.0.0.1:5051", "`URL` of the Mesos agent on this host")
	f.dirs.bind(cmd)
	flags.StringVar(&f.options.ConfigDir, "config-dir", "", "`DIR` with one provider config in each file")
	flags.StringVar(&f.to, "to", "stowage", "`provider` that gets the state: stowage or builtin")
	flags.BoolVar(&f.options.DryRun, "dry-run", false, "show the plan, and change nothing")
	flags.StringVar(&f.options.JWTSecretKey, "jwt-secret-key", "",
		"`file` that is the agent's --jwt_secret_key, if there is no other credential")
	_ = cmd.MarkFlagRequired("work-dir")
	_ = cmd.MarkFlagRequired("config-dir")
	_ = cmd.RegisterFlagCompletionFunc("to",
		cobra.FixedCompletions([]string{"stowage", "builtin"}, cobra.ShellCompDirectiveNoFileComp))
	f.options.Access.BindMesos(cmd)
	f.config.bind(cmd)
	f.output.bind(cmd)
	return cmd
}

func (f *migrateFlags) run(ctx context.Context, out *printer) (err error) {
	if f.options.HandBack = f.to == "builtin"; !f.options.HandBack && f.to != "stowage" {
		return fmt.Errorf("--to %q: use stowage or builtin", f.to)
	}
	if err := f.config.apply(); err != nil {
		return err
	}
	if _, err := os.ReadDir(f.dirs.work); err != nil {
		return fmt.Errorf("--work-dir: %w", err)
	}
	if f.options.WorkDir, err = f.dirs.locate(); err != nil {
		return err
	}
	outcome, err := migrate.Run(ctx, f.options)
	if len(outcome.Plans) == 0 {
		return err
	}
	for _, key := range outcome.Remaining {
		out.warn("Stowage still has a store for %s, which has no config in %s or has never run", key, f.options.ConfigDir)
	}
	return errlist.Of(f.print(out, outcome.Plans), err)
}

func (f *migrateFlags) print(out *printer, plans []*migrate.Plan) error {
	if out.format != formatTable {
		return printList(out, plans, nil, nil)
	}
	verbs := map[migrate.Action]string{
		migrate.ActionTakeOver: "Took over",
		migrate.ActionHandBack: "Handed back",
		migrate.ActionTidy:     "Tidied up after",
		migrate.ActionNone:     "Nothing to do for",
	}
	if f.options.DryRun {
		verbs[migrate.ActionTakeOver], verbs[migrate.ActionHandBack], verbs[migrate.ActionTidy] = "Would take over", "Would hand back", "Would tidy up after"
	}
	for _, plan := range plans {
		detail := plan.Reason
		if plan.ProviderID != "" {
			detail = fmt.Sprintf("ID %s on agent %s", plan.ProviderID, plan.AgentID)
		}
		fmt.Fprintln(out.stdout,
			oneLine(strings.TrimSuffix(fmt.Sprintf("%s provider %s: %s", verbs[plan.Action], plan.Provider, detail), ": ")))
		if err := printMigrationPlan(out, plan); err != nil {
			return err
		}
	}
	return nil
}

func printMigrationPlan(out *printer, plan *migrate.Plan) error {
	if len(plan.Disks) > 0 {
		err := printList(
			out,
			plan.Disks,
			[]string{"TYPE", "ID", "NAME", "PROFILE", "SIZE", "CSI STATE"},
			func(d migrate.PlanDisk) []string {
				row := []string{d.Type, d.ID, d.Name, d.Profile, "", d.CSIState}
				if d.Size > 0 {
					row[4] = size.Format(d.Size)
				}
				return row
			},
		)
		if err != nil {
			return err
		}
	}
	for _, op := range plan.Operations {
		fmt.Fprintf(out.stdout, "Operation: %s %s, %s\n", op.Type, op.UUID, op.State)
	}
	for _, name := range plan.Profiles {
		fmt.Fprintln(out.stdout, "Profile:", oneLine(name))
	}
	for _, id := range plan.Containers {
		fmt.Fprintln(out.stdout, "Plugin container:", oneLine(id))
	}
	for _, warning := range plan.Warnings {
		out.warn("%s: %s", plan.Provider, oneLine(warning))
	}
	return nil
}
