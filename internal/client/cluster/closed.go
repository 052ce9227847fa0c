package cluster

import (
	"context"
	"slices"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// ClosedHosts has the agent IDs of the hosts that say that they have been evacuated. One with a pool is not asked.
func (c *Cluster) ClosedHosts(ctx context.Context, hosts []*Host) map[string]bool {
	poolless := slices.DeleteFunc(slices.Clone(hosts), func(host *Host) bool {
		return !slices.ContainsFunc(host.Providers, (*Provider).Advertises) ||
			slices.ContainsFunc(host.Total, func(r *mesos.Resource) bool { return r.IsPool() && !framework.Labelled(r) })
	})
	closed := map[string]bool{}
	for _, answer := range Each(poolless, func(host *Host) (Node, error) { return c.Node(ctx, host) }) {
		closed[answer.Host.ID.GetValue()] = answer.Value.Greeting.Closed
	}
	return closed
}
