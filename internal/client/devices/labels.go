package devices

import (
	"context"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec/placement"
)

// Host is one row of stowage host ls.
type Host struct {
	Name    string   `json:"name"`
	AgentID string   `json:"agentId"`
	Status  string   `json:"status,omitempty"`
	Labels  []string `json:"labels"`
}

// Labels returns a host's labels: its agent's attributes and, unless there is an error, those from stowage host label.
func Labels(ctx context.Context, c *cluster.Cluster, host *cluster.Host) ([]string, error) {
	var labels []string
	client, err := c.Admin(ctx, host)
	if err == nil {
		err = client.Get(ctx, deviceapi.LabelsRoute, &labels)
	}
	labels = append(labels, placement.AttributeLabels(host.Info.GetAttributes())...)
	slices.Sort(labels)
	return slices.Compact(labels), err
}

// Hosts lists every host with its labels.
func Hosts(ctx context.Context, c *cluster.Cluster, warn cluster.Warn) ([]Host, error) {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	var rows []Host
	for _, answer := range cluster.Each(hosts, func(host *cluster.Host) (Host, error) { return describeHost(ctx, c, host) }) {
		if answer.Missed() {
			warn("%s did not answer, so only its attributes are shown: %v", answer.Host.Name, answer.Err)
		}
		rows = append(rows, answer.Value)
	}
	return rows, nil
}

func describeHost(ctx context.Context, c *cluster.Cluster, host *cluster.Host) (Host, error) {
	labels, err := Labels(ctx, c, host)
	row := Host{Name: host.Name, AgentID: host.ID.GetValue(), Status: "up", Labels: append([]string{}, labels...)}
	var admin cluster.Node
	if err == nil {
		admin, err = c.Node(ctx, host)
	}
	switch {
	case !host.Connected:
		row.Status = "unreachable"
	case host.Drained:
		row.Status = "drained"
	case admin.Greeting.Closed:
		row.Status = "evacuated"
	}
	return row, err
}

// ChangeLabels returns the host with the labels that it now has, leaving out its agent's attributes.
func ChangeLabels(ctx context.Context, c *cluster.Cluster, name string, change deviceapi.LabelChange) (Host, error) {
	host, err := c.Host(ctx, name)
	if err != nil {
		return Host{}, err
	}
	row := Host{Name: host.Name, AgentID: host.ID.GetValue()}
	if err := post(ctx, c, host, deviceapi.LabelsRoute, change, &row.Labels); err != nil {
		return Host{}, err
	}
	for _, attribute := range placement.AttributeLabels(host.Info.GetAttributes()) {
		if slices.Contains(change.Remove, attribute) {
			return Host{}, fmt.Errorf("%s keeps the label %s, which is an attribute of its agent", host.Name, attribute)
		}
	}
	return row, nil
}
