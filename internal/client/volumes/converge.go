package volumes

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
)

// A framework must outlive its disk operations (see Session.Teardown), even if its command is killed.
const volumeFailover = 7 * 24 * time.Hour

// A planner decides, from the state of the cluster alone, what a command does next.
type planner interface {
	// plan returns nil when the command is done.
	plan(ctx context.Context, v *view) (*step, error)
	// failed hears of an operation that failed. It returns nil to be asked for another step.
	failed(*OperationError) error
}

// errand is one command's work on one name.
type errand struct {
	*Client
	name    string
	planner planner
	// provider is the ID of the provider last operated on. While it is away, its disks only seem to be gone.
	provider string
}

func (c *Client) converge(ctx context.Context, name, provider string, p planner) error {
	e := &errand{Client: c, name: name, planner: p, provider: provider}
	// A command with nothing to do, or that cannot be done, needs no framework.
	v, err := c.look(ctx, name)
	if err != nil {
		return err
	}
	if v.pending == nil && (provider == "" || v.hasProvider(provider)) {
		if next, err := p.plan(ctx, v); next == nil && !errors.Is(err, errReplan) {
			e.sweep(ctx, e.name, e.provider)
			return err
		}
	}
	return c.outlastingMaster(ctx, func() error { return e.attempt(ctx) })
}

// attempt works as one new framework. None is ever subscribed twice, so a disconnected one starts nothing more.
func (e *errand) attempt(ctx context.Context) error {
	b, err := e.join(ctx, e.name, volumeFailover)
	if err != nil {
		return err
	}
	defer e.leave(ctx, b)
	// The framework of a command that was killed stays, but is no longer connected.
	if err := e.awaitTurn(ctx, b, e.name, (*cluster.Framework).GetConnected); err != nil {
		return err
	}
	for pause := polling(); ; {
		done, err := e.advance(ctx, b)
		switch {
		case errors.Is(err, errReplan):
			err = b.idle(ctx, pause.Next())
		case err == nil:
			pause.Reset()
		}
		if failure, ok := errors.AsType[*OperationError](err); ok && !done {
			err = e.planner.failed(failure)
		}
		if done || err != nil {
			return err
		}
	}
}

func (e *errand) advance(ctx context.Context, b *bidder) (done bool, err error) {
	v, err := e.look(ctx, e.name)
	switch {
	case err != nil:
		return false, err
	case e.provider != "" && !v.hasProvider(e.provider):
		e.say("waiting for the volume's provider to come back")
		return false, errReplan
	case v.pending != nil:
		e.provider = v.pending.GetInfo().Consumed()[0].GetProviderId().GetValue()
		e.say("waiting for an earlier %s to finish", v.pending.GetInfo().GetType())
		return false, errReplan
	}
	maps.DeleteFunc(b.diskOperations, func(_, name string) bool { return name == e.name })
	next, err := e.planner.plan(ctx, v)
	if next == nil {
		return !errors.Is(err, errReplan), err
	}
	if next.disk.Resource != nil {
		e.provider = next.disk.GetProviderId().GetValue()
		if why := unfit(next.disk.Host); why != "" {
			return false, e.wait("%s, which %s", next.disk.Host.Name, why)
		}
	}
	if next.prepare != nil {
		if err := next.prepare(ctx); err != nil || next.build == nil {
			return err != nil && !errors.Is(err, errReplan), err
		}
	}
	return false, e.take(ctx, b, next)
}

func (e *errand) leave(ctx context.Context, b *bidder) {
	defer b.Close()
	if len(b.diskOperations) > 0 {
		return
	}
	leaving, cancel := farewell(ctx)
	defer cancel()
	// The next command need not wait for the offer that this one has used.
	_ = b.nudge(leaving)
	// If this fails, a later sweep or the failover timeout removes the framework.
	_ = b.Teardown(leaving)
	e.sweep(ctx, e.name, e.provider)
}
