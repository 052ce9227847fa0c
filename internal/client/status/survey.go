// Package status puts together what the master and each host's admin API say, to tell which
// providers work, and what to do about those that do not.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
)

// Survey is what is known of one host.
type Survey struct {
	Host *cluster.Host
	// Node is valid unless NodeErr says why the admin API did not answer.
	Node    cluster.Node
	NodeErr error
	// Unlisted is set if the master could not be asked, or does not know the host.
	Unlisted bool
}

// Take surveys the hosts.
func Take(ctx context.Context, c *cluster.Cluster, hosts []*cluster.Host) []Survey {
	var surveys []Survey
	for _, answer := range cluster.Each(hosts, func(host *cluster.Host) (cluster.Node, error) { return c.Node(ctx, host) }) {
		surveys = append(surveys, Survey{Host: answer.Host, Node: answer.Value, NodeErr: answer.Err})
	}
	return surveys
}

// TakeAt surveys the admin API at an address, without the master's help.
func TakeAt(ctx context.Context, c *cluster.Cluster, address string) Survey {
	s := Survey{Host: &cluster.Host{Name: address}, Unlisted: true}
	if s.Node.Client, s.NodeErr = c.AdminAt(address); s.NodeErr == nil {
		s.Node.Greeting, s.NodeErr = s.Node.Status(ctx)
	}
	return s
}

// TakeNamed surveys the host of that name, or all hosts, and also the admin API at an address if one is given.
// It returns the master's error, if any, together with what that address alone could tell.
func TakeNamed(ctx context.Context, c *cluster.Cluster, host, address string) ([]Survey, error) {
	hosts, err := c.HostsNamed(ctx, host)
	surveys := Take(ctx, c, hosts)
	if address == "" || host != "" && err == nil {
		return surveys, err
	}
	named := TakeAt(ctx, c, address)
	if !slices.ContainsFunc(surveys, func(s Survey) bool {
		return s.NodeErr == nil && named.NodeErr == nil && s.Node.Greeting.AgentID == named.Node.Greeting.AgentID
	}) {
		surveys = append(surveys, named)
	}
	return surveys, err
}

// Bare reports whether nothing suggests that the host should have a provider.
func (s Survey) Bare() bool {
	return len(s.Host.Providers) == 0 && errors.Is(s.NodeErr, cluster.ErrNoAdmin)
}

// The states of a Provider, besides Unknown.
const (
	Ready    = "ready"
	NotReady = "not ready"
)

// Provider is one row of stowage status. Name is empty for a trouble of the whole host, or of a service.
type Provider struct {
	Host  string `json:"host"`
	Name  string `json:"name"`
	Type  string `json:"type"`
	ID    string `json:"id"`
	Ready bool   `json:"ready"`
	// State is Ready, NotReady, or Unknown for a subscribed provider whose host does not answer.
	State string `json:"state"`
	// Reason says why the provider is not ready.
	Reason   string   `json:"reason,omitempty"`
	Warnings []string `json:"warnings"`
	Volumes  int      `json:"volumes"`
	// Trash is the size in bytes of the removed volumes, which Volumes leaves out.
	Trash int64 `json:"trash"`
	// Version, Worker and Plugin are known only from the admin API.
	Version string       `json:"version,omitempty"`
	Worker  *node.Worker `json:"worker,omitempty"`
	Plugin  *node.Plugin `json:"plugin,omitempty"`
}

// Providers returns the rows of stowage status, for the named host or for all hosts. The error is the master's. Rows
// come with it if the admin API that the user named could be asked instead, and are otherwise nil.
func Providers(ctx context.Context, c *cluster.Cluster, host string) ([]Provider, error) {
	surveys, err := TakeNamed(ctx, c, host, c.NamedAdmin())
	if len(surveys) == 0 {
		return nil, err
	}
	rows := []Provider{}
	for _, survey := range surveys {
		rows = append(rows, survey.Providers()...)
	}
	if err == nil && len(rows) > 0 {
		rows = append(rows, TroubleRows(ExamineServices(ctx, c, surveys, host != ""))...)
	}
	return rows, err
}

// Providers returns a row for each provider that the master or the host knows of. The master
// drops a provider that is down without a trace, so its absence has to be explained from elsewhere.
func (s Survey) Providers() []Provider {
	var rows []Provider
	status := s.Node.Greeting
	for _, p := range status.Providers {
		row := Provider{
			Name: p.Name, Type: p.Type, ID: p.ID, Volumes: p.Volumes, Warnings: slices.Clone(p.Warnings),
			Version: status.Version, Worker: &status.Worker, Plugin: &p.Plugin,
		}
		listed := slices.ContainsFunc(s.Host.Providers, func(m *cluster.Provider) bool {
			return m.Info.GetId().GetValue() == p.ID
		})
		switch {
		case !p.Ready:
			row.Reason = cmp.Or(p.Reason, p.Plugin.Reason, "it is starting")
		case !p.Plugin.Ready:
			row.Reason = "its plugin is not ready: " + p.Plugin.Reason
		case !listed && !s.Unlisted:
			row.Reason = "the master has not heard of it yet"
		}
		rows = append(rows, row)
	}
	for _, p := range s.Host.Providers {
		if !slices.ContainsFunc(rows, func(row Provider) bool { return row.ID == p.Info.GetId().GetValue() }) {
			rows = append(rows, s.fromMaster(p))
		}
	}
	if len(rows) == 0 && !s.Bare() {
		rows = append(rows, Provider{Reason: s.whyNoProvider()})
	}
	for i := range rows {
		if trouble := s.hostTrouble(); trouble != "" {
			rows[i].State, rows[i].Reason = NotReady, trouble
		}
	}
	for _, problem := range status.Problems {
		rows = append(rows, Provider{Reason: problem})
	}
	for i := range rows {
		row := &rows[i]
		row.Host, row.Ready, row.Warnings = s.Host.Name, row.Reason == "", append([]string{}, row.Warnings...)
		if row.State = cmp.Or(row.State, NotReady); row.Ready {
			row.State = Ready
		}
		for _, d := range cluster.Disks([]*cluster.Host{s.Host}) {
			if d.InTrash() && d.GetProviderId().GetValue() == row.ID {
				row.Volumes, row.Trash = max(row.Volumes-1, 0), row.Trash+d.Bytes()
			}
		}
		if w := row.Worker; w != nil && w.Crashes > 0 && !w.CrashLoop {
			row.Warnings = append(row.Warnings,
				fmt.Sprintf("its process was restarted after %d crashes; the last: %s", w.Crashes, w.LastExit))
		}
		if s.Host.Drained {
			row.Warnings = append(row.Warnings,
				"the host is drained, so nothing on it is offered until: stowage resume "+s.Host.Name)
		}
	}
	return rows
}

func (s Survey) fromMaster(p *cluster.Provider) Provider {
	row := Provider{Name: p.Info.GetName(), Type: p.Info.GetType(), ID: p.Info.GetId().GetValue()}
	for _, r := range p.Resources {
		if r.VolumeID() != "" {
			row.Volumes++
		}
	}
	switch {
	case !p.Advertises():
		row.Warnings = []string{"it is not run by stowage serve, so only the master's view is known"}
	case errors.Is(s.NodeErr, cluster.ErrAdminElsewhere) || cluster.Denied(s.NodeErr):
		row.Warnings = []string{"only the master's view is known: " + s.NodeErr.Error()}
	case s.NodeErr != nil:
		row.State, row.Reason = Unknown, "it is subscribed, but its admin API does not answer: "+s.NodeErr.Error()
	default:
		row.Reason = "it is subscribed, but stowage serve does not run it now"
	}
	return row
}

func (s Survey) whyNoProvider() string {
	switch {
	case s.NodeErr == nil:
		return "stowage serve runs, but has no provider: put a config in its --config-dir"
	case errors.Is(s.NodeErr, cluster.ErrAdminElsewhere) || cluster.Denied(s.NodeErr):
		return "no provider is subscribed, and the host cannot be asked why: " + s.NodeErr.Error()
	default:
		return "no provider is subscribed, and stowage serve does not answer: " + s.NodeErr.Error()
	}
}

// hostTrouble is what keeps all of a host's providers from working, or "".
func (s Survey) hostTrouble() string {
	switch worker := s.Node.Greeting.Worker; {
	case worker.CrashLoop:
		return fmt.Sprintf("the providers' process is in a crash loop, after %d crashes; the last: %s",
			worker.Crashes, worker.LastExit)
	case !s.Unlisted && !s.Host.Connected:
		return "the agent is not connected to the master"
	default:
		return ""
	}
}
