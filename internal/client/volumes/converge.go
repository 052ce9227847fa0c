package volumes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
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
		if next, err := p.plan(ctx, v); next == nil {
			e.sweep(ctx)
			return err
		}
	}
	for retry := polling(); ; {
		err := e.attempt(ctx)
		if ctx.Err() != nil || !masterLost(err) {
			return err
		}
		c.say("waiting for the master (%v)", err)
		if err := retry.Wait(ctx); err != nil {
			return err
		}
	}
}

// attempt works as one new framework. None is ever subscribed twice, so a disconnected one starts nothing more.
func (e *errand) attempt(ctx context.Context) error {
	info := e.frameworkInfo("stowage volume "+e.name, currentUser(), volumeFailover)
	info.Labels = mesos.LabelsOf(map[string]string{naming.NameLabel: e.name})
	// A framework that the master admits after an interruption would be left behind, so this call may finish.
	subscribing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(farewellLimit, cancel) })()
	b, err := e.subscribe(subscribing, info)
	if err != nil {
		return err
	}
	e.unsettled = false
	defer e.leave(ctx, b)
	if err := e.awaitTurn(ctx, b); err != nil {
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
		return true, err
	}
	e.provider = next.disk.GetProviderId().GetValue()
	if why := unfit(next.disk.Host); why != "" {
		e.say("waiting for %s, which %s", next.disk.Host.Name, why)
		return false, errReplan
	}
	return false, e.take(ctx, b, next)
}

// namesakes returns the frameworks of commands on this name, oldest first.
func (e *errand) namesakes(ctx context.Context) ([]*cluster.Framework, error) {
	frameworks, err := e.Cluster.Frameworks(ctx)
	frameworks = slices.DeleteFunc(frameworks, func(f *cluster.Framework) bool {
		info := f.GetFrameworkInfo()
		return info.GetLabels().Get(naming.NameLabel) != e.name || !slices.Contains(info.GetRoles(), e.Cluster.Owner.Role)
	})
	slices.SortFunc(frameworks, func(a, b *cluster.Framework) int {
		return cmp.Or(cmp.Compare(a.GetRegisteredTime().GetNanoseconds(), b.GetRegisteredTime().GetNanoseconds()),
			cmp.Compare(a.GetFrameworkInfo().GetId().GetValue(), b.GetFrameworkInfo().GetId().GetValue()))
	})
	return frameworks, err
}

// awaitTurn uses the master's list of frameworks as a queue. Each command subscribes before it
// reads the list, so the later of two always sees the earlier; a killed one is no longer connected.
func (e *errand) awaitTurn(ctx context.Context, b *bidder) error {
	for pause := (backoff.Delays{First: 20 * time.Millisecond, Limit: 200 * time.Millisecond}); ; {
		queue, err := e.namesakes(ctx)
		if err != nil {
			return err
		}
		first := slices.IndexFunc(queue, (*cluster.Framework).GetConnected)
		if first < 0 || queue[first].GetFrameworkInfo().GetId().GetValue() == b.ID().GetValue() {
			return nil
		}
		e.say("waiting for another command on this volume, run on %s", queue[first].GetFrameworkInfo().GetHostname())
		if _, err := b.nextUpdate(ctx, time.After(pause.Next())); err != nil {
			return err
		}
	}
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
	left, err := e.namesakes(ctx)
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
