package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/providers"
	"github.com/stowage/stowage/internal/serve/providerconfig"
)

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
		}, (*node.Client).AddConfig, "added"),
		newProviderEditCommand(&cobra.Command{
			Use:   "update FILE",
			Short: "Replace a provider's config, and wait until it is in effect",
			Long: `Replace the config of the provider that FILE names, and wait until it is in effect.

The provider keeps its ID, and tasks run on. A change to its attributes, its default reservations
or its plugin's name waits until operations have paused.`,
			Example: "  stowage provider update lvm.json --host node2",
		}, (*node.Client).UpdateConfig, "updated"),
		newProviderRemoveCommand(), newProviderListCommand())
	return cmd
}

type providerOutcome struct {
	Host string `json:"host"`
	node.ConfigChange
}

// saveConfig is the admin API's call that adds or updates a config.
type saveConfig func(*node.Client, context.Context, json.RawMessage) (node.ConfigChange, error)

// explainUnfinished is for a wait that ended before a saved change took effect.
func explainUnfinished(ctx context.Context, call *clientCall, err error) error {
	return fmt.Errorf("%s\nThe change is saved, and takes effect when it can: see stowage status",
		call.explain(ctx, err).Error())
}

func newProviderEditCommand(cmd *cobra.Command, save saveConfig, done string) *cobra.Command {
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
		e, err := providers.Begin(ctx, call.cluster, host, c.Info.GetName(), call.progress)
		if err != nil {
			return err
		}
		outcome := providerOutcome{Host: e.Host.Name}
		if outcome.ConfigChange, err = save(e.Node.Client, ctx, body); err != nil {
			return err
		}
		if !noWait {
			if err := e.AwaitReady(ctx, c.Info); err != nil {
				return explainUnfinished(ctx, call, err)
			}
		}
		if !outcome.Changed {
			return call.printResult(outcome, "%s on %s has this config already", e.Name, e.Host.Name)
		}
		return call.printResult(outcome, "%s %s on %s", done, e.Name, e.Host.Name)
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
		e, err := providers.Begin(ctx, call.cluster, host, call.args[0], call.progress)
		if err != nil {
			return err
		}
		if p, listed := e.Before(); listed && !yes {
			if err := call.confirm(ctx,
				fmt.Sprintf("Delete the config of %s on %s, and withdraw its %d volumes?", e.Name, e.Host.Name, p.Volumes)); err != nil {
				return err
			}
			ctx = call.restartTimeout()
		}
		outcome := providerOutcome{Host: e.Host.Name}
		if outcome.ConfigChange, err = e.Node.RemoveConfig(ctx, e.Name); err != nil {
			return err
		}
		if !noWait {
			if err := e.AwaitGone(ctx); err != nil {
				return explainUnfinished(ctx, call, err)
			}
		}
		if !outcome.Changed {
			return call.printResult(outcome, "%s has no provider %s", e.Host.Name, e.Name)
		}
		return call.printResult(outcome, "removed %s from %s", e.Name, e.Host.Name)
	})
}

type providerItem struct {
	Host string `json:"host"`
	providers.Item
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
		for _, answer := range cluster.Answered(cluster.Ask(ctx, call.cluster, hosts, providers.List), call.warn) {
			for _, problem := range answer.Value.Problems {
				call.warn("%s: %s", answer.Host.Name, oneLine(problem))
			}
			for _, item := range answer.Value.Items {
				items = append(items, providerItem{answer.Host.Name, item})
			}
		}
		return printList(
			call.printer,
			items,
			[]string{"NAME", "HOST", "PLUGIN", "STATE", "FILE"},
			func(p providerItem) []string {
				state := "not ready"
				if p.Ready {
					state = "ready"
				}
				return []string{p.Name, p.Host, p.Plugin, state, p.File}
			},
		)
	})
}
