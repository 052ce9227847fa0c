package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

const (
	unreachableMetric = "master/slaves_unreachable"
	// registryRoute is the only place where the master names its unreachable agents.
	registryRoute = "/registrar(1)/registry"
)

// Unreachable returns the agents that the master has given up on, and no longer lists.
// It leaves out one that is known to have come back, among hosts, under a new ID.
func (c *Cluster) Unreachable(ctx context.Context, hosts []*Host) ([]Absence, error) {
	// The registry is large and rarely has such an agent, so the count comes first.
	reply, err := c.Call(ctx,
		&masterpb.Call{Type: masterpb.Call_GET_METRICS.Enum(), GetMetrics: &masterpb.Call_GetMetrics{}})
	if countOf(reply, unreachableMetric) == 0 {
		if err == nil && countOf(reply, "master/slaves_connected")+countOf(reply, "master/slaves_disconnected") > len(hosts) {
			// It may have been unreachable when the hosts were read.
			return []Absence{{Host: "an agent", Reason: "has only just joined"}}, nil
		}
		return nil, err
	}
	ids, err := c.unreachableIDs(ctx)
	if err != nil {
		return nil, fmt.Errorf("the master has unreachable agents, and does not say which: %w", err)
	}
	if reply, err = c.get(ctx, masterpb.Call_GET_TASKS); err != nil {
		return nil, err
	}
	returned := returnedAgents(hosts,
		slices.Concat(reply.GetGetTasks().GetUnreachableTasks(), reply.GetGetTasks().GetCompletedTasks()))
	var absences []Absence
	for _, id := range ids {
		if !returned[id] {
			absences = append(absences, Absence{AgentID: id, Reason: "is unreachable"})
		}
	}
	return absences, nil
}

func countOf(metrics *masterpb.Response, name string) int {
	for _, m := range metrics.GetGetMetrics().GetMetrics() {
		if m.GetName() == name {
			return int(m.GetValue())
		}
	}
	return 0
}

// returnedAgents finds the agents whose tasks used a volume that one of the hosts has now, under another agent ID.
func returnedAgents(hosts []*Host, tasks []*mesos.Task) map[string]bool {
	type volume struct{ plugin, id, name string }
	agentOf := map[volume]string{}
	for _, d := range Disks(hosts) {
		if d.VolumeID() != "" && naming.Of(d.Resource) != "" {
			agentOf[volume{d.Source().GetVendor(), d.VolumeID(), naming.Of(d.Resource)}] = d.Host.ID.GetValue()
		}
	}
	returned := map[string]bool{}
	for _, task := range tasks {
		for _, r := range task.GetResources() {
			if now, then := agentOf[volume{r.Source().GetVendor(), r.VolumeID(), naming.Of(r)}], task.GetAgentId().
				GetValue(); now != "" &&
				now != then {
				returned[then] = true
			}
		}
	}
	return returned
}

func (c *Cluster) unreachableIDs(ctx context.Context) ([]string, error) {
	address, err := c.leaderURL(ctx)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address+registryRoute, nil)
	if err != nil {
		return nil, err
	}
	response, err := cmp.Or[http.RoundTripper](c.options.MesosTransport,
		&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, &mesos.StatusError{URL: address + registryRoute, Code: response.StatusCode}
	}
	var registry struct {
		Unreachable struct {
			Slaves []struct{ ID struct{ Value string } }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&registry); err != nil {
		return nil, err
	}
	var ids []string
	for _, agent := range registry.Unreachable.Slaves {
		ids = append(ids, agent.ID.Value)
	}
	return ids, nil
}

// leaderURL is needed for the registry, which another master answers as empty instead of redirecting.
func (c *Cluster) leaderURL(ctx context.Context) (string, error) {
	reply, err := c.get(ctx, masterpb.Call_GET_MASTER)
	if err != nil {
		return "", err
	}
	given, err := url.Parse(c.Master.URL())
	if err != nil {
		return "", err
	}
	leader := reply.GetGetMaster().GetMasterInfo()
	return given.Scheme + "://" + net.JoinHostPort(leader.GetHostname(), strconv.Itoa(int(leader.GetPort()))), nil
}

// MarkGoneCommand is the shell command that tells the master that an agent will never come back under its ID.
func (c *Cluster) MarkGoneCommand(agentID string) string {
	return fmt.Sprintf(
		`curl -L %s/api/v1 -H 'Content-Type: application/json' -d '{"type":"MARK_AGENT_GONE","mark_agent_gone":{"agent_id":{"value":%q}}}'`,
		c.Master.URL(), agentID)
}
