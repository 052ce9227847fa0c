package cluster

import (
	"context"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos/masterpb"
)

// A new leader knows no disk, task or framework until the agents and schedulers have found it.
const (
	// agentsReturn and schedulerReturn are how long after an election those are waited for.
	agentsReturn    = 15 * time.Second
	schedulerReturn = 3 * time.Second
	// providersLag covers the moment between an agent's return and its report of its providers.
	providersLag = 3 * time.Second
	returnPoll   = 100 * time.Millisecond
)

// recent allows for the master's clock being ahead of this machine's.
func recent(moment time.Time, within time.Duration) bool { return time.Since(moment).Abs() < within }

// awaitReturn pauses and reports true if the master was elected within the given time.
func (c *Cluster) awaitReturn(ctx context.Context, within time.Duration) bool {
	if c.options.StartPatience == 0 {
		return false
	}
	reply, err := c.get(ctx, masterpb.Call_GET_MASTER)
	master := reply.GetGetMaster()
	// Standalone leads from the moment of its start, and has nobody to wait for.
	if err != nil || master.GetElectedTime() == master.GetStartTime() {
		return false
	}
	return recent(time.UnixMilli(int64(master.GetElectedTime()*1000)), within) && backoff.Sleep(ctx, returnPoll) == nil
}
