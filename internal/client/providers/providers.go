// Package providers does the work of stowage provider: it edits a host's provider configs,
// and waits until an edit is in effect.
package providers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/mesos"
)

// Edit is a change to one provider on one host.
type Edit struct {
	Host *cluster.Host
	Node cluster.Node
	Name string

	cluster  *cluster.Cluster
	progress func(doing string)
}

// Begin finds the host and its admin API. An empty hostName is the only host.
func Begin(ctx context.Context, c *cluster.Cluster, hostName, name string, progress func(doing string)) (Edit, error) {
	e := Edit{Name: name, cluster: c, progress: progress}
	if name == "" || name == "." || name == ".." {
		return e, errors.New("name a provider, as stowage provider ls shows it")
	}
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return e, err
	}
	if e.Host, err = cluster.FindHost(hosts, hostName); err != nil {
		return e, err
	}
	switch e.Node, err = c.Node(ctx, e.Host); {
	case err == nil:
		return e, nil
	case len(e.Host.Providers) == 0 && c.NamedAdmin() == "":
		return e, fmt.Errorf("%s: %w\nIt has no provider to advertise where stowage serve listens: say that with --admin",
			e.Host.Name, err)
	default:
		return e, fmt.Errorf("%s: %w", e.Host.Name, err)
	}
}

// Before returns the provider as it was when the edit began.
func (e Edit) Before() (p node.Provider, listed bool) { return find(e.Node.Greeting, e.Name) }

func find(status node.Status, name string) (p node.Provider, listed bool) {
	i := slices.IndexFunc(status.Providers, func(p node.Provider) bool { return p.Name == name })
	if i < 0 {
		return p, false
	}
	return status.Providers[i], true
}

// AwaitReady waits until the provider is ready, and the master has it as wanted. It fails only when ctx ends.
func (e Edit) AwaitReady(ctx context.Context, wanted *mesos.ResourceProviderInfo) error {
	asWanted := func(p *cluster.Provider) bool { return proto.Equal(offeredAs(p.Info), offeredAs(wanted)) }
	return e.await(ctx, "be ready", func(p node.Provider, listed bool) string {
		if !listed || !p.Ready {
			return cmp.Or(p.Reason, "it has not started")
		}
		hosts, err := e.cluster.HostsNamed(ctx, e.Host.ID.GetValue())
		if err != nil {
			return err.Error()
		}
		if !slices.ContainsFunc(hosts[0].Providers, asWanted) {
			return "the master learns of the change once operations have paused"
		}
		return ""
	})
}

// AwaitGone waits until the provider has stopped. It fails only when ctx ends.
func (e Edit) AwaitGone(ctx context.Context) error {
	return e.await(ctx, "stop", func(p node.Provider, listed bool) string {
		if !listed {
			return ""
		}
		return cmp.Or(strings.Join(p.Warnings, "; "), p.Reason, "its operations have not paused")
	})
}

// await asks for the provider's status until pending has nothing more to say.
func (e Edit) await(ctx context.Context, goal string, pending func(p node.Provider, listed bool) string) error {
	delays := backoff.Delays{First: 20 * time.Millisecond, Limit: 500 * time.Millisecond}
	for {
		status, err := e.Node.Status(ctx)
		why := fmt.Sprint(err)
		if err == nil {
			if why = pending(find(status, e.Name)); why == "" {
				return nil
			}
		}
		if ctx.Err() == nil {
			e.progress(fmt.Sprintf("waiting for %s to %s: %s", e.Name, goal, why))
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
}

// offeredAs is the part of a config that shows in offers, and so takes a new subscription to change.
func offeredAs(info *mesos.ResourceProviderInfo) *mesos.ResourceProviderInfo {
	plugin := info.GetStorage().GetPlugin()
	isAddress := func(a *mesos.Attribute) bool { return a.GetName() == node.Attribute }
	return &mesos.ResourceProviderInfo{
		Type: info.Type, Name: info.Name, DefaultReservations: info.DefaultReservations,
		Attributes: slices.DeleteFunc(slices.Clone(info.Attributes), isAddress),
		Storage: &mesos.ResourceProviderInfo_Storage{
			Plugin: &mesos.CSIPluginInfo{Type: new(plugin.GetType()), Name: new(plugin.GetName())},
		},
	}
}
