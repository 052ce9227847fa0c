package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/launcher"
	"github.com/stowage/stowage/internal/serve/migrate"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
)

func init() { register(newMigrateCommand) }

type migrateFlags struct {
	dirs                         dirFlags
	agent, configDir, to, jwtKey string
	dryRun                       bool
	access                       access.Files
	output                       outputFormat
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
	flags.StringVar(&f.agent, "agent", "http://127.0.0.1:5051", "`URL` of the Mesos agent on this host")
	f.dirs.bind(cmd)
	flags.StringVar(&f.configDir, "config-dir", "", "`DIR` with one provider config in each file")
	flags.StringVar(&f.to, "to", "stowage", "`provider` that gets the state: stowage or builtin")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the plan, and change nothing")
	flags.StringVar(&f.jwtKey, "jwt-secret-key", "", "`file` that is the agent's --jwt_secret_key, if there is no other credential")
	_ = cmd.MarkFlagRequired("work-dir")
	_ = cmd.MarkFlagRequired("config-dir")
	_ = cmd.RegisterFlagCompletionFunc("to", cobra.FixedCompletions([]string{"stowage", "builtin"}, cobra.ShellCompDirectiveNoFileComp))
	f.access.BindMesos(cmd)
	f.output.bind(cmd)
	return cmd
}

func (f *migrateFlags) handsBack() bool { return f.to == "builtin" }

func (f *migrateFlags) run(ctx context.Context, out *printer) error {
	if f.to != "stowage" && !f.handsBack() {
		return fmt.Errorf("--to %q: use stowage or builtin", f.to)
	}
	if _, err := os.ReadDir(f.dirs.work); err != nil {
		return fmt.Errorf("--work-dir: %w", err)
	}
	dir, err := f.dirs.locate()
	if err != nil {
		return err
	}
	configs := providerconfig.NewDir(f.configDir).Read()
	if len(configs.Problems) > 0 {
		return errors.New(strings.Join(configs.Problems, "\n"))
	} else if len(configs.Configs) == 0 {
		return fmt.Errorf("--config-dir: %s has no provider's config", f.configDir)
	}
	if !f.dryRun {
		unlock, err := dir.Lock()
		if err != nil {
			return fmt.Errorf("%w\nstowage serve must be stopped while this command runs", err)
		}
		defer unlock()
	}
	plans, failure := f.migrateAll(ctx, dir, configs.Configs)
	if failure == nil && f.handsBack() && !f.dryRun {
		var remaining []string
		remaining, failure = migrate.RetireProfiles(dir)
		for _, key := range remaining {
			out.warn("Stowage still has a store for %s, which has no config in %s or has never run", key, f.configDir)
		}
	}
	return errors.Join(f.print(out, plans), failure)
}

// migrateAll goes on after a provider that fails.
func (f *migrateFlags) migrateAll(ctx context.Context, dir workdir.Dir, configs []providerconfig.Config) (plans []*migrate.Plan, failure error) {
	open := checkpoint.OpenReadOnly
	if !f.dryRun && !f.handsBack() {
		open = checkpoint.Open
	}
	var catalog *profiles.Catalog
	switch store, err := open(dir.ProfileStore()); {
	case errors.Is(err, checkpoint.ErrLocked) && f.handsBack():
		return nil, errors.New("stowage serve is running, and holds the state: stop it first")
	case err == nil:
		defer store.Close()
		if catalog, err = profiles.Open(store, profiles.Options{}); err != nil {
			return nil, err
		}
	case !errors.Is(err, fs.ErrNotExist) && (!errors.Is(err, checkpoint.ErrLocked) || !f.dryRun):
		return nil, err
	}
	for _, c := range configs {
		plan, err := f.migrateOne(ctx, migrate.Provider{WorkDir: dir, Config: c, Profiles: catalog})
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("provider %s: %w", c.Info.GetName(), err))
		} else {
			plans = append(plans, plan)
		}
	}
	return plans, failure
}

func (f *migrateFlags) migrateOne(ctx context.Context, p migrate.Provider) (*migrate.Plan, error) {
	transport, err := f.access.Mesos()
	if f.jwtKey != "" && f.access.Credential == "" && f.access.Token == "" {
		transport, err = f.access.Containers(f.jwtKey, launcher.Prefix(p.Config.Info))
	}
	if err != nil {
		return nil, err
	}
	if p.Agent, err = mesos.NewClient(f.agent, transport); err != nil {
		return nil, fmt.Errorf("--agent: %w", err)
	}
	switch {
	case f.handsBack() && f.dryRun:
		return p.PlanHandBack()
	case f.handsBack():
		return p.HandBack(ctx)
	case !f.dryRun:
		return p.TakeOver(ctx)
	}
	plan, err := p.PlanTakeOver()
	if err == nil && plan.Action != migrate.ActionNone {
		if obstacle := p.CheckAgent(ctx); obstacle != nil {
			plan.Warnings = append(plan.Warnings, "it cannot be done yet: "+obstacle.Error())
		}
	}
	return plan, err
}

func (f *migrateFlags) print(out *printer, plans []*migrate.Plan) error {
	if out.format != formatTable {
		return printList(out, plans, nil, nil)
	}
	verbs := map[migrate.Action]string{
		migrate.ActionTakeOver: "Took over", migrate.ActionHandBack: "Handed back", migrate.ActionTidy: "Tidied up after", migrate.ActionNone: "Nothing to do for",
	}
	if f.dryRun {
		verbs[migrate.ActionTakeOver], verbs[migrate.ActionHandBack], verbs[migrate.ActionTidy] = "Would take over", "Would hand back", "Would tidy up after"
	}
	for _, plan := range plans {
		detail := plan.Reason
		if plan.ProviderID != "" {
			detail = fmt.Sprintf("ID %s on agent %s", plan.ProviderID, plan.AgentID)
		}
		fmt.Fprintln(out.stdout, oneLine(strings.TrimSuffix(fmt.Sprintf("%s provider %s: %s", verbs[plan.Action], plan.Provider, detail), ": ")))
		if err := printMigrationPlan(out, plan); err != nil {
			return err
		}
	}
	return nil
}

func printMigrationPlan(out *printer, plan *migrate.Plan) error {
	if len(plan.Disks) > 0 {
		err := printList(out, plan.Disks, []string{"TYPE", "ID", "NAME", "PROFILE", "SIZE", "CSI STATE"}, func(d migrate.PlanDisk) []string {
			row := []string{d.Type, d.ID, d.Name, d.Profile, "", d.CSIState}
			if d.Size > 0 {
				row[4] = size.Format(d.Size)
			}
			return row
		})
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
