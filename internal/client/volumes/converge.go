package volumes

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/mesos/masterpb"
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
	// unsettled is set while a disk operation of the current framework may be pending.
	unsettled bool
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
			e.sweep(ctx)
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
	e.unsettled = false
	defer e.leave(ctx, b)
	// The framework of a command that was killed stays, but is no longer connected.
	if err := e.awaitTurn(ctx, b, e.name, (*cluster.Framework).GetConnected); err != nil {
		return err
	}
	for pause := polling(); ; {
		done, err := e.advance(ctx, b)
		switch {
		case errors.Is(err, errReplan):
			err = pause.Wait(ctx)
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
	e.unsettled = false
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
	if e.unsettled {
		return
	}
	ctx, cancel := farewell(ctx)
	defer cancel()
	// If this fails, a later sweep or the failover timeout removes the framework.
	_ = b.Teardown(ctx)
	e.sweep(ctx)
}

// sweep removes the frameworks that interrupted commands left under this name, once their operations have ended.
func (e *errand) sweep(ctx context.Context) {
	left, err := e.queued(ctx, e.name)
	if left = slices.DeleteFunc(left, (*cluster.Framework).GetConnected); err != nil || len(left) == 0 {
		return
	}
	// The master forgets the operations of a provider that is down, so none pending means little without the disk in sight.
	v, err := e.look(ctx, e.name)
	if err != nil || v.pending != nil || len(v.named) == 0 && !v.hasProvider(e.provider) {
		return
	}
	for _, f := range left {
		_, _ = e.Cluster.Call(ctx, &masterpb.Call{
			Type:     masterpb.Call_TEARDOWN.Enum(),
			Teardown: &masterpb.Call_Teardown{FrameworkId: f.GetFrameworkInfo().GetId()},
		})
	}
}
