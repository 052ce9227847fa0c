// Package services creates, changes, removes and waits for stateful sets, NFS servers, disk pools and drive groups.
package services

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
)

// A scheduler that is restarting is back within this time.
const schedulerPatience = 5 * time.Second

// Client acts on the services of one role.
type Client struct {
	Cluster *cluster.Cluster
	// Progress is told what is being waited for.
	Progress func(doing string)
}

// scheduler finds the scheduler, and gives one that is restarting a moment.
func (c Client) scheduler(ctx context.Context) (schedulerapi.Client, error) {
	for began := time.Now(); ; {
		client, err := c.Cluster.Scheduler(ctx)
		if !errors.Is(err, schedulerapi.ErrSchedulerDown) || time.Since(began) > schedulerPatience {
			return client, err
		}
		c.Progress("waiting for the scheduler")
		if err := backoff.Sleep(ctx, 100*time.Millisecond); err != nil {
			return client, err
		}
	}
}

// Scheduled lists the sets and NFS servers.
func (c Client) Scheduled(ctx context.Context) ([]schedulerapi.Service, error) {
	client, err := c.scheduler(ctx)
	if err != nil {
		return nil, err
	}
	return client.Services(ctx)
}

// Command posts a target to one of the scheduler's routes.
func (c Client) Command(ctx context.Context, route string, target schedulerapi.Target) (schedulerapi.Outcome, error) {
	client, err := c.scheduler(ctx)
	if err != nil {
		return schedulerapi.Outcome{}, err
	}
	return client.Command(ctx, route, target)
}

// await returns once look names nothing to wait for.
func (c Client) await(ctx context.Context, look func() (doing string, _ error)) error {
	for delays := (backoff.Delays{First: 20 * time.Millisecond, Limit: 250 * time.Millisecond}); ; {
		switch doing, err := look(); {
		case ctx.Err() != nil:
		case err != nil:
			c.Progress("waiting for the scheduler: " + err.Error())
		case doing == "":
			return nil
		default:
			c.Progress(doing)
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
}

// unsettled says what is being waited for: the first member that is stuck or does not run, or else the last.
func unsettled(members []schedulerapi.Member) (doing string) {
	for _, m := range members {
		if m.Settled {
			continue
		}
		if doing = waitingFor(m); m.Status != schedulerapi.Running || m.Trouble != "" {
			break
		}
	}
	return doing
}

func waitingFor(m schedulerapi.Member) string {
	return strings.TrimSuffix(fmt.Sprintf("waiting for %s, which is %s: %s", m.Name, m.Status, m.Reason), ": ")
}

// membersOf returns the members that have one of the names, or whose service has.
func membersOf(services []schedulerapi.Service, names []string) (members []schedulerapi.Member) {
	for _, service := range services {
		for _, m := range service.Members {
			if slices.Contains(names, service.Name) || slices.Contains(names, m.Name) {
				members = append(members, m)
			}
		}
	}
	return members
}
