package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/services"
)

func (c *clientCall) services() services.Client {
	return services.Client{Cluster: c.cluster, Progress: c.progress}
}

// changeService sends a command, prints its outcome and, if asked, waits for the service.
func (c *clientCall) changeService(ctx context.Context, route string, target schedulerapi.Target, wait bool) error {
	outcome, err := c.services().Command(ctx, route, target)
	if err != nil {
		return err
	}
	if err := c.printResult(outcome, "%s", outcome.Message); err != nil || !wait {
		return err
	}
	return c.services().Await(ctx, outcome.Service)
}

func bindYes(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask before volumes are deleted, even on a terminal")
}

func bindVouch(cmd *cobra.Command, force *bool) {
	cmd.Flags().
		BoolVar(force, "force", false, "give members new, empty volumes although a host or provider that may have theirs is out of reach")
}

// confirmDeletes asks, on a terminal, before volumes go to the trash. It returns the context in which to go on.
func (c *clientCall) confirmDeletes(ctx context.Context, yes bool, list func() ([]string, error)) (context.Context, error) {
	if yes || !isTerminal(c.cmd.InOrStdin()) {
		return ctx, nil
	}
	volumes, err := list()
	if err != nil || len(volumes) == 0 {
		return ctx, err
	}
	question := fmt.Sprintf("As the spec says, these volumes go to the trash: %s. Go on?", strings.Join(volumes, ", "))
	err = c.confirm(c.cmd.Context(), question)
	return c.restartTimeout(), err
}

func bindWait(cmd *cobra.Command, wait *bool) {
	cmd.Flags().BoolVar(wait, "wait", false, "return only when every member runs as its spec says, or at --timeout")
}

// completeServices offers, for the first argument, the names of services, of their members, or of both.
func (f *clientFlags) completeServices(services, members bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		c, err := f.connect()
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		var known []schedulerapi.Service
		if client, err := c.Scheduler(ctx); err == nil {
			known, _ = client.Services(ctx)
		}
		for _, service := range known {
			if services {
				names = append(names, service.Name)
			}
			for _, m := range service.Members {
				if members {
					names = append(names, m.Name)
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
