package provider

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/volume"
)

const (
	maxVolumeWarnings = 10
	statsWorkers      = 16
	// statsPatience bounds the usage queries for one listing; volumes not reached have no usage.
	statsPatience = 3 * time.Second
)

// Status is the provider's health, apart from its plugin's process.
type Status struct {
	ID string
	// Subscribed is false while the agent cannot use the provider, and Reason then says why.
	Subscribed bool
	Reason     string
	// Warnings are troubles that leave the provider working, such as one bad volume.
	Warnings          []string
	Volumes           int
	PendingOperations int
	// MaxVolumeBytes is, by profile, the largest volume that the plugin can make, or 0 if it does not say.
	MaxVolumeBytes map[string]int64
	// Unlisting means that the plugin cannot list its volumes.
	Unlisting bool
}

// Operation is a pending operation, or an entry in the bounded history.
type Operation struct {
	UUID string
	// ID is the one that the framework gave, if any.
	ID, FrameworkID string
	// Type is UNKNOWN for an operation that was dropped without ever arriving.
	Type     mesos.Offer_Operation_Type
	State    mesos.OperationState
	VolumeID string
	Bytes    int64
	Message  string
	// Ended is zero while the operation is pending.
	Started, Ended time.Time
}

func operationOf(s *record.Summary) Operation {
	op := Operation{
		UUID: s.GetUuid().Text(), ID: string(s.GetOperationId()), FrameworkID: string(s.GetFrameworkId()),
		Type: mesos.Offer_Operation_Type(s.GetType()), State: mesos.OperationState(s.GetState()),
		VolumeID: string(s.GetVolumeId()), Bytes: s.GetSizeBytes(), Message: s.GetMessage(),
		Started: time.Unix(0, s.GetAcceptedUnixNanos()).UTC(),
	}
	if s.GetEndedUnixNanos() != 0 {
		op.Ended = time.Unix(0, s.GetEndedUnixNanos()).UTC()
	}
	return op
}

// Status reports the provider's health from memory. It makes no call to the plugin or the agent.
func (p *Provider) Status() Status {
	volumes := p.ledger.Volumes()
	status := Status{
		ID:                p.ledger.ProviderID(),
		Subscribed:        p.session != nil,
		Volumes:           len(volumes),
		PendingOperations: len(p.ledger.Pending()),
		MaxVolumeBytes:    maps.Clone(p.survey.maxVolumeBytes),
		Unlisting:         p.survey.cannotList,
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
	for _, err := range []error{p.survey.listing.err, p.survey.capacity.err, p.survey.unusable, p.survey.snapshotsErr} {
		if err != nil {
			warn("reconciling: %v", err)
		}
	}
	if p.survey.unmeasured {
		warn("the plugin does not report its capacity, so no pool is offered: give one with capacity in the provider's config")
	}
	for _, j := range p.jobs.all {
		if j.stuckInSwitch() {
			warn("job %s cannot finish its switch to %s yet: %v", j.GetId(), j.GetDestination(), j.problem)
		} else if j.problem != nil {
			warn("job %s failed, and cannot be undone yet: %v", j.GetId(), j.problem)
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

func (p *Provider) described(resources []*mesos.Resource) []volume.Description {
	problems := map[string]string{}
	maps.Copy(problems, p.survey.abnormal)
	maps.Copy(problems, p.holds.problems)
	for _, id := range p.survey.missing {
		problems[id] = "the plugin no longer lists it"
	}
	volumes := make([]volume.Description, len(resources))
	for i, r := range resources {
		v := p.volumes.Describe(r.VolumeID())
		v.Name, v.Problem = naming.Of(r), cmp.Or(v.Problem, problems[v.ID])
		v.Bytes = p.volumes.Bytes(r)
		volumes[i] = v
	}
	return volumes
}

// Volumes describes each volume of the total. With usage, it also asks the plugin about published ones.
func (p *Provider) Volumes(usage bool) []volume.Description {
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
	for i := range volumes {
		volumes[i].Undeletable = !can.CreateDelete
	}
	var finished turn.Signal
	next, working := 0, statsWorkers
	for range working {
		p.run.Go(func() {
			for next < len(volumes) && p.run.Now().Before(deadline) {
				v := &volumes[next]
				next++
				if stats, known := p.volumes.Stats(v.ID, can); known {
					v.Stats, v.Problem = &stats, cmp.Or(v.Problem, stats.Problem)
				}
			}
			working--
			finished.Broadcast()
		})
	}
	// A frozen filesystem holds up its worker, which may then write to volumes after this has returned.
	finished.Await(p.run, deadline.Add(statsPatience), func() bool { return working == 0 })
	return slices.Clone(volumes)
}

// Operations returns the pending operations and the history, oldest first.
func (p *Provider) Operations() []Operation {
	history := p.ledger.History()
	described := make([]Operation, len(history))
	for i, s := range history {
		described[i] = operationOf(s)
	}
	return described
}

// AgentID is the agent that the provider last found.
func (p *Provider) AgentID() string { return p.ledger.AgentID() }

// ID is the provider's ID, or empty until the agent has given one.
func (p *Provider) ID() string { return p.ledger.ProviderID() }

// HasDisks reports whether volumes or pending operations tie the provider to its plugin.
func (p *Provider) HasDisks() bool { return p.volumes.Len()+len(p.ledger.Pending()) > 0 }
