package setup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
)

const resumeLimit = 30 * time.Second

// Systemctl is the program that manages the units.
type Systemctl string

func (s Systemctl) run(ctx context.Context, args ...string) error {
	if output, err := exec.CommandContext(ctx, string(s), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", s, strings.Join(args, " "), err, bytes.TrimSpace(output))
	}
	return nil
}

// Check fails unless systemd answers.
func (s Systemctl) Check(ctx context.Context) error {
	if err := s.run(ctx, "show", "--property=Version"); err != nil {
		return fmt.Errorf("%w\nWithout systemd, --no-start writes the files and leaves the daemons to you", err)
	}
	return nil
}

// Start enables the units, and starts them. It restarts one only if its settings have changed.
func (p *Plan) Start(ctx context.Context, c *cluster.Cluster, systemctl Systemctl, progress func(doing string)) error {
	// Reload once, before anything starts. A reload removes empty cgroups, such as those of a plugin that is being launched.
	for _, unit := range p.Units {
		if err := systemctl.run(ctx, "enable", "--no-reload", unit); err != nil {
			return err
		}
	}
	if err := systemctl.run(ctx, "daemon-reload"); err != nil {
		return err
	}
	for _, unit := range p.Units {
		progress("starting " + unit)
		mark := p.request.Root.restartMark(unit)
		var err error
		switch {
		case !exists(mark):
			err = systemctl.run(ctx, "start", unit)
		case unit == serveUnit:
			err = p.whileDrained(ctx, c, progress, func() error {
				// A restart may keep the subscriptions, and with them the address that was advertised.
				return errors.Join(systemctl.run(ctx, "stop", unit), systemctl.run(ctx, "start", unit))
			})
		default:
			err = systemctl.run(ctx, "restart", unit)
		}
		if err != nil {
			return fmt.Errorf("%w\nSee journalctl -u %s, and run this command again", err, unit)
		}
		if err := durable.Remove(mark); err != nil {
			return err
		}
	}
	return nil
}

// whileDrained keeps operations from crossing a restart of the providers, which could abort Mesos.
func (p *Plan) whileDrained(ctx context.Context, c *cluster.Cluster, progress func(string), act func() error) (err error) {
	host, err := c.Host(ctx, p.Host.ID.GetValue())
	if err != nil {
		return err
	}
	if len(host.Providers) == 0 {
		return act()
	}
	if !host.Drained {
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resumeLimit)
			defer cancel()
			err = errors.Join(err, c.Resume(ctx, host))
		}()
	}
	if err := c.Drain(ctx, host, progress); err != nil {
		return fmt.Errorf("draining %s for a restart: %w", host.Name, err)
	}
	return act()
}

// Await returns when what was started works, with the new certificates, or else when ctx ends.
func (p *Plan) Await(ctx context.Context, c *cluster.Cluster, progress func(doing string)) error {
	pause := backoff.Delays{First: 50 * time.Millisecond, Limit: time.Second}
	for {
		missing := p.missing(ctx, c)
		if missing == "" {
			return nil
		}
		if ctx.Err() == nil {
			progress("waiting for " + missing)
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}

func (p *Plan) missing(ctx context.Context, c *cluster.Cluster) string {
	host, err := c.Host(ctx, p.Host.ID.GetValue())
	if err != nil {
		return "the master: " + err.Error()
	}
	survey := status.TakeAt(ctx, c, p.URL)
	if survey.NodeErr != nil {
		return "stowage serve: " + survey.NodeErr.Error()
	}
	survey.Host, survey.Unlisted = host, false
	for _, provider := range survey.Providers() {
		if !provider.Ready {
			return "the providers: " + provider.Reason
		}
	}
	if p.newProvider && len(cluster.Disks([]*cluster.Host{host})) == 0 {
		return "the pool"
	}
	if slices.Contains(p.Units, schedulerUnit) {
		scheduler, err := c.Scheduler(ctx)
		if err == nil {
			_, err = scheduler.Services(ctx)
		}
		if err != nil {
			return "the scheduler: " + err.Error()
		}
	}
	return ""
}
