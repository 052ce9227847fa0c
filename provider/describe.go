package provider

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

const (
	maxVolumeWarnings = 10
	statsWorkers      = 16
	// statsPatience bounds the usage queries for one listing; volumes not reached have no usage.
	statsPatience = 3 * time.Second
)

// Status reports all of the provider's health that does not concern its plugin's process.
func (p *Provider) Status() node.Provider {
	info, volumes := p.config.Info, p.ledger.Volumes()
	status := node.Provider{
		Type: info.GetType(), Name: info.GetName(), ID: p.ledger.ProviderID(), Ready: p.session != nil,
		Volumes: len(volumes), PendingOperations: len(p.ledger.Pending()), Warnings: []string{},
	}
	warn := func(format string, args ...any) {
		status.Warnings = append(status.Warnings, fmt.Sprintf(format, args...))
	}
	switch {
	case p.session == nil && p.trouble != nil:
		status.Reason = "not subscribed: " + p.trouble.Error()
	case p.session == nil:
		status.Reason = "subscribing to the agent"
	case p.session.outdated || p.retired:
		warn("its config has changed; the subscription closes once operations have paused")
	}
	for _, err := range []error{p.survey.listing.err, p.survey.capacity.err, p.survey.unusable} {
		if err != nil {
			warn("reconciling: %v", err)
		}
	}
	bad := 0
	for _, v := range p.described(volumes) {
		if v.Problem != "" {
			if bad++; bad <= maxVolumeWarnings {
				warn("volume %q: %s", v.ID, v.Problem)
			}
		}
	}
	if bad > maxVolumeWarnings {
		warn("%d more volumes have problems", bad-maxVolumeWarnings)
	}
	return status
}

func (p *Provider) described(resources []*mesos.Resource) []node.Volume {
	problems := map[string]string{}
	maps.Copy(problems, p.survey.abnormal)
	maps.Copy(problems, p.holds.problems)
	for _, id := range p.survey.missing {
		problems[id] = "the plugin no longer lists it"
	}
	volumes := make([]node.Volume, len(resources))
	for i, r := range resources {
		v := p.volumes.Describe(r.VolumeID())
		v.Provider, v.ProviderID, v.Problem = p.config.Info.GetName(), p.ledger.ProviderID(), cmp.Or(v.Problem, problems[v.ID])
		volumes[i] = v
	}
	return volumes
}

// Volumes describes each volume of the total. With usage, it also asks the plugin about published ones.
func (p *Provider) Volumes(usage bool) []node.Volume {
	volumes := p.described(p.ledger.Volumes())
	if !usage {
		return volumes
	}
	deadline := p.run.Now().Add(statsPatience)
	can, err := turn.Call(p.run, func(ctx context.Context) (csiclient.Capabilities, error) {
		ctx, cancel := context.WithTimeout(ctx, statsPatience)
		defer cancel()
		return p.config.Plugin.Capabilities(ctx)
	})
	if err != nil {
		return volumes
	}
	var finished turn.Signal
	next, working := 0, statsWorkers
	for range working {
		p.run.Go(func() {
			for next < len(volumes) && p.run.Now().Before(deadline) {
				v := &volumes[next]
				next++
				if stats, known := p.volumes.Stats(v.ID, can); known {
					v.Problem = cmp.Or(v.Problem, stats.Problem)
					if stats.UsedBytes >= 0 {
						v.UsedBytes = &stats.UsedBytes
					}
				}
			}
			working--
			finished.Broadcast()
		})
	}
	finished.Await(p.run, turn.Never, func() bool { return working == 0 })
	return volumes
}

// Operations returns the pending operations and the history, oldest first.
func (p *Provider) Operations() []node.Operation {
	history := p.ledger.History()
	described := make([]node.Operation, len(history))
	for i, s := range history {
		described[i] = s.Described(p.config.Info.GetName())
	}
	return described
}

// AgentID is the agent that the provider last found.
func (p *Provider) AgentID() string { return p.ledger.AgentID() }
