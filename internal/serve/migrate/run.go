package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
)

// Options are the flags of stowage migrate.
type Options struct {
	WorkDir      workdir.Dir
	ConfigDir    string
	Agent        string
	Access       access.Files
	JWTSecretKey string
	// HandBack moves the state to the built-in provider, and not from it.
	HandBack bool
	DryRun   bool
}

// Outcome is what a migration did, or would do.
type Outcome struct {
	Plans []*Plan
	// Remaining are the providers that still have a store of Stowage's after a hand-back.
	Remaining []string
}

// Run migrates each provider in the config directory. It goes on after
// one that fails, so an error may come with the others' plans.
func Run(ctx context.Context, o Options) (outcome Outcome, err error) {
	configs, err := o.configs()
	if err != nil {
		return outcome, err
	}
	if !o.DryRun {
		unlock, err := o.WorkDir.Lock()
		if err != nil {
			return outcome, fmt.Errorf("%w\nstowage serve must be stopped while this command runs", err)
		}
		defer unlock()
	}
	outcome.Plans, err = o.migrateAll(ctx, configs)
	if err == nil && o.HandBack && !o.DryRun {
		outcome.Remaining, err = RetireProfiles(o.WorkDir)
	}
	return outcome, err
}

func (o Options) configs() ([]providerconfig.Config, error) {
	snapshot := providerconfig.NewDir(o.ConfigDir).Read()
	var problems []error
	for _, problem := range snapshot.Problems {
		problems = append(problems, errors.New(problem))
	}
	if len(snapshot.Configs)+len(problems) == 0 {
		return nil, fmt.Errorf("--config-dir: %s has no provider's config", o.ConfigDir)
	}
	return snapshot.Configs, errlist.Of(problems...)
}

func (o Options) migrateAll(ctx context.Context, configs []providerconfig.Config) (plans []*Plan, failures error) {
	open := checkpoint.OpenReadOnly
	if !o.DryRun && !o.HandBack {
		open = checkpoint.Open
	}
	var catalog *profiles.Catalog
	switch store, err := open(o.WorkDir.ProfileStore()); {
	case errors.Is(err, checkpoint.ErrLocked) && o.HandBack:
		return nil, errors.New("stowage serve is running, and holds the state: stop it first")
	case err == nil:
		defer store.Close()
		if catalog, err = profiles.Open(store, profiles.Options{}); err != nil {
			return nil, err
		}
	case !errors.Is(err, fs.ErrNotExist) && (!errors.Is(err, checkpoint.ErrLocked) || !o.DryRun):
		return nil, err
	}
	for _, c := range configs {
		plan, err := o.migrateOne(ctx, Provider{WorkDir: o.WorkDir, Config: c, Profiles: catalog})
		if err != nil {
			failures = errlist.Of(failures, fmt.Errorf("provider %s: %w", c.Info.GetName(), err))
		} else {
			plans = append(plans, plan)
		}
	}
	return plans, failures
}

func (o Options) migrateOne(ctx context.Context, p Provider) (*Plan, error) {
	transport, err := o.Access.Mesos()
	if o.JWTSecretKey != "" && o.Access.Credential == "" && o.Access.Token == "" {
		transport, err = o.Access.Containers(o.JWTSecretKey, p.Config.Info.ContainerPrefix())
	}
	if err != nil {
		return nil, err
	}
	if p.Agent, err = mesos.NewClient(o.Agent, transport); err != nil {
		return nil, fmt.Errorf("--agent: %w", err)
	}
	switch {
	case o.HandBack && o.DryRun:
		return p.PlanHandBack()
	case o.HandBack:
		return p.HandBack(ctx)
	case !o.DryRun:
		return p.TakeOver(ctx)
	}
	plan, err := p.PlanTakeOver()
	if err == nil && plan.Action != ActionNone {
		if obstacle := p.CheckAgent(ctx); obstacle != nil {
			plan.Warnings = append(plan.Warnings, "it cannot be done yet: "+obstacle.Error())
		}
	}
	return plan, err
}
