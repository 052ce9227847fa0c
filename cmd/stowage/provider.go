package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/configapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/mesos"
)

func init() { register(newProviderCommand) }

func newProviderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "provider",
		Aliases: []string{"providers"},
		Short:   "Add, change, remove and list a host's provider configs",
		GroupID: groupHosts,
		Long: `Add, change, remove and list a host's provider configs.

These commands edit the host's --config-dir through its admin API. Editing the files has the same effect.`,
	}
	cmd.AddCommand(
		newProviderEditCommand(&cobra.Command{
			Use:     "add FILE",
			Short:   "Add a provider, and wait until it is ready",
			Long:    "Add a provider, and wait until it is ready. Adding the same config again changes nothing; another of that name is refused.",
			Example: "  stowage provider add lvm.json --host node2",
		}, http.MethodPost, "added"),
		newProviderEditCommand(&cobra.Command{
			Use:   "update FILE",
			Short: "Replace a provider's config, and wait until it is in effect",
			Long: `Replace the config of the provider that FILE names, and wait until it is in effect.

The provider keeps its ID, and tasks run on. A change to its attributes, its default reservations
or its plugin's name waits until operations have paused.`,
			Example: "  stowage provider update lvm.json --host node2",
		}, http.MethodPut, "updated"),
		newProviderRemoveCommand(), newProviderListCommand())
	return cmd
}

type providerOutcome struct {
	Host string `json:"host"`
	configapi.Result
}

// providerEdit is a change to one provider on one host.
type providerEdit struct {
	*clientCall
	host *cluster.Host
	node cluster.Node
	name string
}

func beginProviderEdit(ctx context.Context, call *clientCall, hostName, name string) (providerEdit, error) {
	hosts, err := call.cluster.Hosts(ctx)
	if err != nil {
		return providerEdit{}, err
	}
	e := providerEdit{clientCall: call, name: name}
	if e.host, err = cluster.FindHost(hosts, hostName); err != nil {
		return e, err
	}
	switch e.node, err = call.cluster.Node(ctx, e.host); {
	case err == nil:
		return e, nil
	case len(e.host.Providers) == 0 && call.flags.admin == "":
		return e, fmt.Errorf("%s: %w\nIt has no provider to advertise where stowage serve listens: say that with --admin", e.host.Name, err)
	default:
		return e, fmt.Errorf("%s: %w", e.host.Name, err)
	}
}

func (e providerEdit) find(status node.Status) (node.Provider, bool) {
	i := slices.IndexFunc(status.Providers, func(p node.Provider) bool { return p.Name == e.name })
	if i < 0 {
		return node.Provider{}, false
	}
	return status.Providers[i], true
}

// await asks for the provider's status until pending has nothing more to say.
func (e providerEdit) await(ctx context.Context, goal string, pending func(p node.Provider, listed bool) string) error {
	delays := backoff.Delays{First: 20 * time.Millisecond, Limit: 500 * time.Millisecond}
	for {
		status, err := e.node.Status(ctx)
		why := fmt.Sprint(err)
		if err == nil {
			if why = pending(e.find(status)); why == "" {
				return nil
			}
		}
		if ctx.Err() == nil {
			e.progress(fmt.Sprintf("waiting for %s to %s: %s", e.name, goal, why))
		}
		if err := delays.Wait(ctx); err != nil {
			return fmt.Errorf("%s\nThe change is saved, and takes effect when it can: see stowage status", e.explain(ctx, err).Error())
		}
	}
}

func newProviderEditCommand(cmd *cobra.Command, method, done string) *cobra.Command {
	var flags clientFlags
	var host string
	var noWait bool
	cmd.Args = argsLike(1, 1)
	flags.bindHost(cmd, &host, "host of the provider; needed if there are several")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the config is saved")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		c, body, err := readProviderConfig(call)
		if err != nil {
			return err
		}
		e, err := beginProviderEdit(ctx, call, host, c.Info.GetName())
		if err != nil {
			return err
		}
		outcome := providerOutcome{Host: e.host.Name}
		if err := e.node.Do(ctx, method, configapi.Route, body, &outcome.Result); err != nil {
			return err
		}
		if !noWait {
			if err := e.awaitReady(ctx, c.Info); err != nil {
				return err
			}
		}
		if !outcome.Changed {
			return call.printResult(outcome, "%s on %s has this config already", e.name, e.host.Name)
		}
		return call.printResult(outcome, "%s %s on %s", done, e.name, e.host.Name)
	})
}

func readProviderConfig(call *clientCall) (providerconfig.Config, json.RawMessage, error) {
	name, data, err := readInput(call.cmd, call.args[0])
	if err != nil {
		return providerconfig.Config{}, nil, err
	}
	c, err := providerconfig.Parse(name, data)
	for _, warning := range c.Warnings {
		call.warn("%s", oneLine(warning))
	}
	if err != nil {
		return c, nil, err
	}
	body, err := c.JSON()
	return c, body, err
}

func (e providerEdit) awaitReady(ctx context.Context, wanted *mesos.ResourceProviderInfo) error {
	return e.await(ctx, "be ready", func(p node.Provider, listed bool) string {
		if !listed || !p.Ready {
			return cmp.Or(p.Reason, "it has not started")
		}
		hosts, err := e.cluster.HostsNamed(ctx, e.host.ID.GetValue())
		if err != nil {
			return err.Error()
		}
		if !slices.ContainsFunc(hosts[0].Providers, func(p *cluster.Provider) bool { return proto.Equal(offeredAs(p.Info), offeredAs(wanted)) }) {
			return "the master learns of the change once operations have paused"
		}
		return ""
	})
}

// offeredAs is the part of a config that shows in offers, and so takes a new subscription to change.
func offeredAs(info *mesos.ResourceProviderInfo) *mesos.ResourceProviderInfo {
	plugin := info.GetStorage().GetPlugin()
	return &mesos.ResourceProviderInfo{
		Type: info.Type, Name: info.Name, DefaultReservations: info.DefaultReservations,
		Attributes: slices.DeleteFunc(slices.Clone(info.Attributes), func(a *mesos.Attribute) bool { return a.GetName() == node.Attribute }),
		Storage:    &mesos.ResourceProviderInfo_Storage{Plugin: &mesos.CSIPluginInfo{Type: new(plugin.GetType()), Name: new(plugin.GetName())}},
	}
}

func newProviderRemoveCommand() *cobra.Command {
	var flags clientFlags
	var host string
	var noWait, yes bool
	cmd := &cobra.Command{
		Use:     "rm NAME",
		Aliases: []string{"remove"},
		Short:   "Remove a provider's config, and stop its plugin",
		Long: `Remove a provider's config, withdraw its disks and stop its plugin. This is refused while tasks use it.

Its volumes, their data and its ID are kept: adding the config again brings them back.`,
		Args: argsLike(1, 1),
	}
	flags.bindHost(cmd, &host, "host of the provider; needed if there are several")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the config is deleted")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		e, err := beginProviderEdit(ctx, call, host, call.args[0])
		if err != nil {
			return err
		}
		if e.name == "" || e.name == "." || e.name == ".." {
			return errors.New("name a provider, as stowage provider ls shows it")
		}
		if p, listed := e.find(e.node.Greeting); listed && !yes {
			if err := call.confirm(ctx, fmt.Sprintf("Delete the config of %s on %s, and withdraw its %d volumes?", e.name, e.host.Name, p.Volumes)); err != nil {
				return err
			}
			ctx = call.restartTimeout()
		}
		outcome := providerOutcome{Host: e.host.Name}
		if err := e.node.Do(ctx, http.MethodDelete, configapi.Route+"/"+url.PathEscape(e.name), nil, &outcome.Result); err != nil {
			return err
		}
		if !noWait {
			if err := e.awaitGone(ctx); err != nil {
				return err
			}
		}
		if !outcome.Changed {
			return call.printResult(outcome, "%s has no provider %s", e.host.Name, e.name)
		}
		return call.printResult(outcome, "removed %s from %s", e.name, e.host.Name)
	})
}

func (e providerEdit) awaitGone(ctx context.Context) error {
	return e.await(ctx, "stop", func(p node.Provider, listed bool) string {
		if !listed {
			return ""
		}
		return cmp.Or(strings.Join(p.Warnings, "; "), p.Reason, "its operations have not paused")
	})
}

type providerItem struct {
	Host string `json:"host"`
	configapi.Item
	ID     string `json:"id"`
	Ready  bool   `json:"ready"`
	Reason string `json:"reason,omitempty"`
}

func newProviderListCommand() *cobra.Command {
	var flags clientFlags
	var host string
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the provider configs in force; -o json or -o yaml shows them whole",
		Args:    argsLike(0, 0),
	}
	flags.bindHost(cmd, &host, "list only this host's providers")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		hosts, err := call.cluster.HostsNamed(ctx, host)
		if err != nil {
			return err
		}
		var items []providerItem
		for _, answer := range answered(call.printer, cluster.Ask(ctx, call.cluster, hosts, askProviders)) {
			for _, problem := range answer.Value.status.Problems {
				call.warn("%s: %s", answer.Host.Name, oneLine(problem))
			}
			for _, item := range answer.Value.configs {
				p, _ := providerEdit{name: item.Name}.find(answer.Value.status)
				items = append(items, providerItem{Host: answer.Host.Name, Item: item, ID: p.ID, Ready: p.Ready, Reason: p.Reason})
			}
		}
		return printList(call.printer, items, []string{"NAME", "HOST", "PLUGIN", "STATE", "FILE"}, func(p providerItem) []string {
			state := "not ready"
			if p.Ready {
				state = "ready"
			}
			return []string{p.Name, p.Host, p.Plugin, state, p.File}
		})
	})
}

type hostProviders struct {
	status  node.Status
	configs []configapi.Item
}

func askProviders(ctx context.Context, node *node.Client) (h hostProviders, err error) {
	if err := node.Get(ctx, configapi.Route, &h.configs); err != nil {
		return h, err
	}
	h.status, err = node.Status(ctx)
	return h, err
}
