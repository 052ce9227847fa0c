package worker

import (
	"context"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/internal/serve/migrate"
)

// takeOver imports the files of Mesos' built-in provider, if there are any and the provider has no state of its own.
func (i *instance) takeOver(ctx context.Context, agent *agent) error {
	plan, err := migrate.Provider{
		WorkDir:  i.daemon.WorkDir,
		Config:   i.config,
		Agent:    agent.operator,
		Profiles: i.daemon.catalog,
	}.TakeOver(ctx)
	if err != nil {
		return Explain(err)
	}
	for _, warning := range plan.Warnings {
		i.log.Warn("Taking over: ", warning)
	}
	switch plan.Action {
	case migrate.ActionTakeOver:
		i.log.WithFields(logrus.Fields{"id": plan.ProviderID, "disks": len(plan.Disks), "operations": len(plan.Operations)}).
			Info("Took over from the built-in provider")
	case migrate.ActionTidy:
		i.log.Warn("Set aside stale files of the built-in provider")
	}
	return nil
}
