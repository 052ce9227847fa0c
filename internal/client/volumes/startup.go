package volumes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/mesos"
)

const (
	// startLimit bounds the wait for a provider of which its host says that it is starting.
	startLimit = 30 * time.Second
	// A plugin that has ended this often is not just starting.
	startRestarts = 3
)

// delay is a reason to think that the master does not show all of the disks yet, and how long that may last.
type delay struct {
	what  string
	limit time.Duration
}

// startup keeps a command from failing for lack of a disk that a provider is about to report.
type startup struct{ since map[time.Duration]time.Time }

// wait returns errReplan while something on the hosts may still be starting, and otherwise nil.
func (s *startup) wait(ctx context.Context, c *Client, hosts []*cluster.Host) error {
	if s.since == nil {
		s.since = map[time.Duration]time.Time{}
	}
	for _, d := range c.delays(ctx, hosts) {
		if s.since[d.limit] = firstSeen(s.since, d.limit); time.Since(s.since[d.limit]) < d.limit {
			return c.wait("%s", d.what)
		}
	}
	return nil
}

// delays returns the longest first.
func (c *Client) delays(ctx context.Context, hosts []*cluster.Host) (delays []delay) {
	if len(cluster.Disks(hosts)) == 0 {
		delays = append(delays, delay{"a provider to report its disks", reachPatience})
	}
	for _, answer := range cluster.Each(hosts, func(host *cluster.Host) (cluster.Node, error) { return c.Cluster.Node(ctx, host) }) {
		host := answer.Host
		for _, p := range answer.Value.Greeting.Providers {
			if !p.Damaged && starting(host, p) {
				what := "the provider " + p.Name + " on " + host.Name + " to start"
				delays = append(delays,
					delay{what + " (" + cmp.Or(p.Reason, "it has not reported its disks") + ")", startLimit})
			}
		}
		// A provider may report its volumes first, and its pools when the plugin has answered.
		unknown := answer.Err != nil && !errors.Is(answer.Err, cluster.ErrNoAdmin)
		for _, p := range host.Providers {
			switch what := "the provider " + p.Info.GetName() + " on " + host.Name + " to report its pools"; {
			case len(p.Resources) == 0 && unknown:
				delays = append(delays, delay{what, startLimit})
			case len(p.Resources) == 0:
				delays = append(delays, delay{what, reachPatience})
			case !slices.ContainsFunc(p.Resources, (*mesos.Resource).IsPool):
				delays = append(delays, delay{what, listingLag})
			}
		}
	}
	slices.SortStableFunc(delays, func(a, b delay) int { return cmp.Compare(b.limit, a.limit) })
	return delays
}

// starting tells a provider that is on its way from one that has run for long, and whose plugin has since failed.
func starting(host *cluster.Host, p node.Provider) bool {
	listed := slices.ContainsFunc(host.Providers, func(listed *cluster.Provider) bool {
		return listed.Info.GetId().GetValue() == p.ID
	})
	if p.Ready {
		return !listed
	}
	return p.Plugin.Restarts < startRestarts && (!listed || time.Since(p.Started) < startLimit)
}
