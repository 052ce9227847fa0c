package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/spec"
)

// A scheduler that is restarting is back within this time.
const schedulerPatience = 5 * time.Second

// scheduler finds the scheduler, and gives one that is restarting a moment.
func (c *clientCall) scheduler(ctx context.Context) (schedulerapi.Client, error) {
	for began := time.Now(); ; {
		client, err := c.cluster.Scheduler(ctx)
		if !errors.Is(err, schedulerapi.ErrSchedulerDown) || time.Since(began) > schedulerPatience {
			return client, err
		}
		c.progress("waiting for the scheduler")
		if err := backoff.Sleep(ctx, 100*time.Millisecond); err != nil {
			return client, err
		}
	}
}

func (c *clientCall) scheduledServices(ctx context.Context) ([]schedulerapi.Service, error) {
	client, err := c.scheduler(ctx)
	if err != nil {
		return nil, err
	}
	return client.Services(ctx)
}

func (c *clientCall) tellScheduler(ctx context.Context, route string, target schedulerapi.Target) (schedulerapi.Outcome, error) {
	client, err := c.scheduler(ctx)
	if err != nil {
		return schedulerapi.Outcome{}, err
	}
	return client.Command(ctx, route, target)
}

// changeService sends a command, prints its outcome and, if asked, waits for the service.
func (c *clientCall) changeService(ctx context.Context, route string, target schedulerapi.Target, wait bool) error {
	outcome, err := c.tellScheduler(ctx, route, target)
	if err != nil {
		return err
	}
	if err := c.printResult(outcome, "%s", outcome.Message); err != nil || !wait {
		return err
	}
	return c.awaitServices(ctx, outcome.Service)
}

// awaitServices waits until each of the services has settled or is gone. It outlasts a restart of the scheduler.
func (c *clientCall) awaitServices(ctx context.Context, names ...string) error {
	for delays := (backoff.Delays{First: 20 * time.Millisecond, Limit: 250 * time.Millisecond}); ; {
		services, err := c.scheduledServices(ctx)
		switch doing := unsettled(services, names); {
		case ctx.Err() != nil:
		case err != nil:
			c.progress("waiting for the scheduler: " + err.Error())
		case doing == "":
			return nil
		default:
			c.progress(doing)
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
}

// unsettled says what is being waited for: the member that is furthest from running.
func unsettled(services []schedulerapi.Service, names []string) string {
	doing := ""
	for _, service := range services {
		for _, m := range service.Members {
			if m.Settled || !slices.Contains(names, service.Name) {
				continue
			}
			doing = strings.TrimSuffix(fmt.Sprintf("waiting for %s, which is %s: %s", m.Name, m.Status, m.Reason), ": ")
			if m.Status != schedulerapi.Running || m.Trouble != "" {
				return doing
			}
		}
	}
	return doing
}

func bindYes(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask before volumes are deleted, even on a terminal")
}

func bindVouch(cmd *cobra.Command, force *bool) {
	cmd.Flags().BoolVar(force, "force", false, "give members new, empty volumes although a host or provider that may have theirs is out of reach")
}

// confirmDeletes asks, on a terminal, before volumes go to the trash. It returns the context in which to go on.
func (c *clientCall) confirmDeletes(ctx context.Context, volumes []string) (context.Context, error) {
	if len(volumes) == 0 {
		return ctx, nil
	}
	err := c.confirm(c.cmd.Context(), fmt.Sprintf("As the spec says, these volumes go to the trash: %s. Go on?", strings.Join(volumes, ", ")))
	return c.restartTimeout(), err
}

// confirmSpecs is confirmDeletes for the volumes that applying the specs would delete. A refusal is left for the real request to report.
func (c *clientCall) confirmSpecs(ctx context.Context, specs ...spec.Service) (context.Context, error) {
	if !isTerminal(c.cmd.InOrStdin()) || len(specs) == 0 {
		return ctx, nil
	}
	client, err := c.scheduler(ctx)
	if err != nil {
		return ctx, err
	}
	applied, err := client.Apply(ctx, schedulerapi.Apply{Specs: specs, DryRun: true})
	if err != nil {
		return ctx, err
	}
	var volumes []string
	for _, change := range applied.Changes {
		volumes = append(volumes, change.Deletes...)
	}
	return c.confirmDeletes(ctx, volumes)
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
