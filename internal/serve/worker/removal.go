package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
	"github.com/stowage/stowage/volume"
)

const removalRetry = time.Second

var errRemoved = errors.New("the provider's config was removed")

// retireWhenRemoved stops the provider once its config is gone and no task needs it. Its state stays.
func (i *instance) retireWhenRemoved(ctx context.Context, l *live) {
	select {
	case <-ctx.Done():
		return
	case <-i.leaving:
	}
	for {
		err := i.checkUnused(ctx)
		i.mu.Lock()
		if err != nil && i.staying == nil {
			i.log.WithError(err).Warn("The provider's config is gone, but the provider stays for now")
		}
		i.staying = err
		i.mu.Unlock()
		if err == nil {
			break
		}
		if backoff.Sleep(ctx, removalRetry) != nil {
			return
		}
	}
	if l.runner.Enter(ctx, l.provider.Retire) == nil {
		l.runner.Stop(errRemoved)
	}
}

// checkUnused returns an error if tasks use the provider, or if that cannot be ruled out.
func (i *instance) checkUnused(ctx context.Context) error {
	volumes, notRunning := ask(ctx, i, func(p *provider.Provider) []volume.Description { return p.Volumes(false) })
	if notRunning == nil && len(volumes) == 0 {
		return nil
	}
	agent, err := i.daemon.newAgent(i.config)
	if err != nil {
		return err
	}
	if agent.blind {
		for _, v := range volumes {
			if v.Path != "" {
				return fmt.Errorf(
					"volume %q is published, and without --credential-file the agent does not say whether a task uses it",
					v.ID)
			}
		}
		return nil
	}
	// A provider that cannot run does not know its ID, but its disks name its plugin.
	users, err := agent.usersOf(ctx, i.config.Vendor())
	if err != nil {
		return fmt.Errorf("cannot tell whether tasks use it: %w", err)
	}
	if len(users) > 0 {
		return fmt.Errorf("tasks still use its volumes: %s", strings.Join(users, ", "))
	}
	return nil
}

// usersOf names the tasks and executors that hold disks of a plugin. A pod's volumes are often its executor's.
func (a *agent) usersOf(ctx context.Context, vendor string) (users []string, err error) {
	ours := func(r *mesos.Resource) bool { return r.Source().GetVendor() == vendor }
	tasks, executors, err := a.api().Workload(ctx)
	if err != nil {
		return nil, err
	}
	for _, task := range slices.Concat(tasks.GetPendingTasks(), tasks.GetQueuedTasks(), tasks.GetLaunchedTasks()) {
		if slices.ContainsFunc(task.GetResources(), ours) {
			users = append(users, task.GetName())
		}
	}
	for _, executor := range executors {
		if info := executor.GetExecutorInfo(); slices.ContainsFunc(info.GetResources(), ours) {
			users = append(users, info.GetExecutorId().GetValue())
		}
	}
	return users, nil
}

func (i *instance) stopPlugin(ctx context.Context, l *live) {
	for {
		err := l.launcher.Stop(ctx)
		if err == nil || backoff.Sleep(ctx, removalRetry) != nil {
			return
		}
		i.set(nil, fmt.Errorf("its config is gone, but its plugin cannot be stopped: %w", err))
	}
}

// forget closes a subscription that no provider is left to close, as when its store is damaged.
func (i *instance) forget(ctx context.Context) {
	key := i.config.Key()
	if subscription, _ := i.daemon.link.Resume(ctx, key); subscription != nil {
		subscription.Close(ctx)
	}
	if err := durable.Remove(i.daemon.WorkDir.ProviderConfig(key)); err != nil {
		i.log.WithError(err).Warn("Cannot remove the copy of the config")
	}
	i.daemon.forgetMetrics(key)
	i.log.Info("The provider is removed; its state and volumes are kept")
}
