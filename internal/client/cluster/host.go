package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

// Host is one agent. Its resources, and its providers', are in the current reservation format.
type Host struct {
	ID *mesos.AgentID
	// Name is the agent's hostname, with its port added if another agent has the same one.
	Name string
	Info *mesos.AgentInfo
	// Connected is false while the master has lost touch with the agent.
	Connected bool
	// Drained is true between DEACTIVATE_AGENT and REACTIVATE_AGENT.
	Drained bool
	// Evacuated is true as well if that came from an operator's DRAIN_AGENT, which ends the host's tasks.
	Evacuated bool
	// Allocated is the part of Total that tasks and pending operations use.
	Total, Allocated []*mesos.Resource
	Providers        []*Provider

	pid string
	// returning is true for an agent that may be about to show its providers to a new leader.
	returning bool
	outranked map[VolumeKey]bool
}

// Provider is a resource provider that the master knows of. One that is down is not listed.
type Provider struct {
	Info      *mesos.ResourceProviderInfo
	Resources []*mesos.Resource
}

// Hosts returns every agent, sorted by name. Just after an election it gives them time to return.
func (c *Cluster) Hosts(ctx context.Context) ([]*Host, error) {
	for {
		hosts, err := c.hostsNow(ctx)
		if !slices.ContainsFunc(hosts, func(h *Host) bool { return h.returning }) || !c.awaitReturn(ctx, agentsReturn) {
			return hosts, err
		}
	}
}

func (c *Cluster) hostsNow(ctx context.Context) ([]*Host, error) {
	reply, err := c.get(ctx, masterpb.Call_GET_AGENTS)
	if err != nil {
		return nil, err
	}
	var hosts []*Host
	for _, agent := range reply.GetGetAgents().GetAgents() {
		host := &Host{
			Info:      agent.GetAgentInfo(),
			Connected: agent.GetActive() || agent.GetDeactivated(),
			Drained:   agent.GetDeactivated(),
			Total:     upgraded(agent.GetTotalResources()),
			Allocated: upgraded(agent.GetAllocatedResources()),
			Evacuated: agent.GetDrainInfo() != nil,
			pid:       agent.GetPid(),
			returning: len(agent.GetResourceProviders()) == 0 &&
				recent(time.Unix(0, agent.GetReregisteredTime().GetNanoseconds()), providersLag),
		}
		for _, p := range agent.GetResourceProviders() {
			host.Providers = append(host.Providers,
				&Provider{Info: p.GetResourceProviderInfo(), Resources: upgraded(p.GetTotalResources())})
		}
		slices.SortFunc(host.Providers, func(a, b *Provider) int { return cmp.Compare(a.Info.GetName(), b.Info.GetName()) })
		hosts = append(hosts, host)
	}
	// These have not come back since the master restarted.
	for _, info := range reply.GetGetAgents().GetRecoveredAgents() {
		hosts = append(hosts, &Host{Info: info, returning: true})
	}
	namesakes := map[string]int{}
	for _, host := range hosts {
		namesakes[host.Info.GetHostname()]++
	}
	for _, host := range hosts {
		host.ID, host.Name = host.Info.GetId(), host.Info.GetHostname()
		if namesakes[host.Name] > 1 {
			host.Name = host.address()
		}
	}
	slices.SortFunc(hosts, func(a, b *Host) int { return cmp.Compare(a.Name, b.Name) })
	rankNamesakes(hosts)
	return hosts, nil
}

func upgraded(resources []*mesos.Resource) []*mesos.Resource {
	for i, r := range resources {
		resources[i] = r.Upgraded()
	}
	return resources
}

func (h *Host) address() string {
	return net.JoinHostPort(h.Info.GetHostname(), strconv.Itoa(int(h.Info.GetPort())))
}

// Is reports whether name is the host's hostname, HOST:PORT or agent ID.
func (h *Host) Is(name string) bool {
	return strings.EqualFold(name, h.Info.GetHostname()) || strings.EqualFold(name, h.address()) || name == h.ID.GetValue()
}

// FindHost returns the one host that name means. An empty name means the only host that there is.
func FindHost(hosts []*Host, name string) (*Host, error) {
	found := slices.DeleteFunc(slices.Clone(hosts), func(h *Host) bool { return name != "" && !h.Is(name) })
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(hosts) == 0:
		return nil, fmt.Errorf("the master knows no agent")
	case name == "":
		return nil, fmt.Errorf("name one of the hosts: %s", hostNames(hosts))
	case len(found) == 0:
		return nil, fmt.Errorf("there is no host %q; the hosts are %s", name, hostNames(hosts))
	default:
		return nil, fmt.Errorf("%q could mean any of %s", name, hostNames(found))
	}
}

// Host asks the master for the hosts, and returns the one that FindHost picks.
func (c *Cluster) Host(ctx context.Context, name string) (*Host, error) {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	return FindHost(hosts, name)
}

// HostsNamed is like Host, but an empty name means every host.
func (c *Cluster) HostsNamed(ctx context.Context, name string) ([]*Host, error) {
	if name == "" {
		return c.Hosts(ctx)
	}
	host, err := c.Host(ctx, name)
	if err != nil {
		return nil, err
	}
	return []*Host{host}, nil
}

func hostNames(hosts []*Host) string {
	const most = 10
	var names []string
	for _, host := range hosts[:min(len(hosts), most)] {
		names = append(names, host.Name)
	}
	if len(hosts) > most {
		names = append(names, fmt.Sprintf("and %d more", len(hosts)-most))
	}
	return strings.Join(names, ", ")
}

// Disk is one of a provider's resources: a pool, a part of one, or a volume.
type Disk struct {
	*mesos.Resource
	Host     *Host
	Provider *Provider
}

// Disks returns the resources of every provider on the hosts.
func Disks(hosts []*Host) []Disk {
	var disks []Disk
	for _, host := range hosts {
		for _, provider := range host.Providers {
			for _, r := range provider.Resources {
				disks = append(disks, Disk{Resource: r, Host: host, Provider: provider})
			}
		}
	}
	return disks
}

// VolumeKey identifies a volume in the cluster.
type VolumeKey struct{ ProviderID, VolumeID string }

// KeyOf returns the key of the volume behind a disk.
func KeyOf(r *mesos.Resource) VolumeKey { return VolumeKey{r.GetProviderId().GetValue(), r.VolumeID()} }

// Users indexes tasks by the volumes that they hold.
func Users(tasks []*mesos.Task) map[VolumeKey][]*mesos.Task {
	users := map[VolumeKey][]*mesos.Task{}
	for _, task := range tasks {
		for _, r := range task.GetResources() {
			if r.VolumeID() != "" {
				users[KeyOf(r)] = append(users[KeyOf(r)], task)
			}
		}
	}
	return users
}
