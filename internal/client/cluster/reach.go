package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/mesos/agentpb"
)

// containersLimit keeps agents behind a firewall from holding up every new name.
const containersLimit = 2 * time.Second

// Absence is a provider or an agent that may have volumes which the master does not show.
type Absence struct {
	// Host is "" for an unreachable agent, of which the master keeps only the ID.
	Host, AgentID string
	// Provider is "" if the whole host is meant, or if the provider's name is not known.
	Provider string
	// Reason completes a sentence about the provider or host, as in "is not connected to the master".
	Reason string
}

func (a Absence) String() string {
	switch {
	case a.Host == "":
		return "the agent " + a.AgentID + " " + a.Reason
	case a.Provider == "":
		return a.Host + " " + a.Reason
	default:
		return "the provider " + a.Provider + " on " + a.Host + " " + a.Reason
	}
}

// OutOfReach returns what keeps hosts, which must be all that Hosts returned, from showing every
// volume of the cluster. While it returns anything, a name that seems free may be taken.
func (c *Cluster) OutOfReach(ctx context.Context, hosts []*Host) ([]Absence, error) {
	absences, err := c.Unreachable(ctx, hosts)
	if err != nil {
		return nil, err
	}
	absences = append(absences, c.Absences(ctx, hosts)...)
	return absences, ctx.Err()
}

// Absences is the part of OutOfReach that concerns the given hosts.
func (c *Cluster) Absences(ctx context.Context, hosts []*Host) (absences []Absence) {
	for _, answer := range Each(hosts, func(host *Host) ([]Absence, error) { return c.absencesOn(ctx, host), nil }) {
		for _, absence := range answer.Value {
			absence.Host, absence.AgentID = answer.Host.Name, answer.Host.ID.GetValue()
			absences = append(absences, absence)
		}
	}
	return absences
}

// absencesOn has to ask the host, because the master drops a provider that is down without a trace.
func (c *Cluster) absencesOn(ctx context.Context, host *Host) []Absence {
	switch {
	case !host.Connected && len(host.Total) == 0:
		return []Absence{{Reason: "has not come back since the master restarted"}}
	case !host.Connected:
		return []Absence{{Reason: "is not connected to the master"}}
	}
	admin, err := c.Node(ctx, host)
	switch {
	case err == nil:
		return unlisted(host, admin.Greeting)
	case len(host.Providers) == 0 && !errors.Is(err, ErrNoAdmin):
		return []Absence{{Reason: "has no provider running, and stowage serve cannot be asked there"}}
	case host.returning:
		return []Absence{{Reason: "has just come back, and may not have reported its providers yet"}}
	default:
		return traces(host, c.pluginContainers(ctx, host))
	}
}

// unlisted compares the providers that a host says it has with those that the master shows.
func unlisted(host *Host, status node.Status) (absences []Absence) {
	for _, p := range status.Providers {
		i := slices.IndexFunc(host.Providers, func(listed *Provider) bool {
			return listed.Info.GetType() == p.Type && listed.Info.GetName() == p.Name
		})
		switch {
		case i < 0:
			absences = append(
				absences,
				Absence{
					Provider: p.Name,
					Reason:   "is down (" + cmp.Or(p.Reason, "the master has not heard of it yet") + ")",
				},
			)
		case len(host.Providers[i].Resources) == 0 && (!p.Ready || p.Volumes > 0):
			absences = append(absences, Absence{Provider: p.Name, Reason: "has not reported its disks"})
		}
	}
	for _, key := range status.Unconfigured {
		absences = append(absences,
			Absence{Provider: key, Reason: "is down, and its config may be one that cannot be read"})
	}
	if len(host.Providers) == 0 && len(status.Providers) == 0 && (status.Worker.CrashLoop || len(status.Problems) > 0) {
		absences = append(absences, Absence{Reason: "has no provider running, because stowage serve cannot start one"})
	}
	return absences
}

// traces finds what a provider that is down leaves behind: its plugin runs on, and so do tasks on its volumes.
func traces(host *Host, pluginContainers []string) (absences []Absence) {
	listed := map[string]bool{}
	for _, p := range host.Providers {
		listed[p.Info.GetId().GetValue()] = true
		pluginContainers = slices.DeleteFunc(pluginContainers, func(id string) bool {
			return strings.HasPrefix(id, p.Info.ContainerPrefix())
		})
		if len(p.Resources) == 0 {
			absences = append(absences, Absence{Provider: p.Info.GetName(), Reason: "has not reported its disks"})
		}
	}
	if len(pluginContainers) > 0 {
		return append(absences,
			Absence{Reason: fmt.Sprintf("runs the plugin %s, whose provider is down", pluginContainers[0])})
	}
	for _, r := range host.Allocated {
		if r.GetProviderId() != nil && !listed[r.GetProviderId().GetValue()] {
			return append(absences, Absence{Reason: "has a task on a disk whose provider is down"})
		}
	}
	return absences
}

// pluginContainers returns the IDs of the containers that providers have started on a host, or none if its agent does not say.
func (c *Cluster) pluginContainers(ctx context.Context, host *Host) (ids []string) {
	ctx, cancel := context.WithTimeout(ctx, containersLimit)
	defer cancel()
	agent, err := c.Agent(host)
	if err != nil {
		return nil
	}
	reply := &agentpb.Response{}
	_ = agent.Call(
		ctx,
		&agentpb.Call{
			Type:          agentpb.Call_GET_CONTAINERS.Enum(),
			GetContainers: &agentpb.Call_GetContainers{ShowStandalone: new(true)},
		},
		reply,
	)
	for _, container := range reply.GetGetContainers().GetContainers() {
		// Such an ID ends with the CSI services that the container offers.
		if id := container.GetContainerId().
			GetValue(); container.GetFrameworkId() == nil &&
			strings.HasSuffix(id, "_SERVICE") {
			ids = append(ids, id)
		}
	}
	return ids
}
