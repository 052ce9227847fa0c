package cluster

import (
	"cmp"
	"context"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

// SchedulerFramework returns the scheduler's framework, a connected one if there is one, or nil.
func (c *Cluster) SchedulerFramework(ctx context.Context) (*Framework, error) {
	for {
		frameworks, err := c.Frameworks(ctx)
		var found *Framework
		for _, f := range frameworks {
			if schedulerapi.Schedules(f.GetFrameworkInfo(), c.Owner) && !found.GetConnected() {
				found = f
			}
		}
		if err != nil || found != nil || !c.awaitReturn(ctx, schedulerReturn) {
			return found, cmp.Or(err, ctx.Err())
		}
	}
}

// Scheduler asks the master where the scheduler is. With schedulerapi.ErrSchedulerDown, the client's Framework is still set.
func (c *Cluster) Scheduler(ctx context.Context) (schedulerapi.Client, error) {
	f, err := c.SchedulerFramework(ctx)
	switch {
	case err != nil:
		return schedulerapi.Client{}, err
	case f == nil:
		return schedulerapi.Client{}, schedulerapi.ErrNoScheduler
	case !f.GetConnected():
		return schedulerapi.Client{Framework: f}, schedulerapi.ErrSchedulerDown
	}
	client, err := c.AdminAt(f.GetFrameworkInfo().GetWebuiUrl())
	return schedulerapi.Client{Framework: f, API: client}, err
}
