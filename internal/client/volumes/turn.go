package volumes

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

// Commands take turns, with the master's list of frameworks as their queues. There is a queue for each
// name, one for making room, and one for each disk or provider's pools. A command joins them only in that order, so none
// can deadlock. The slash keeps the last two kinds apart from names.
const (
	roomQueue = "trash/room"
	// diskPrefix marks the queues that all roles share, as they do the pools.
	diskPrefix = "disk/"

	longestTurnPoll = 2 * time.Second
)

func diskQueue(key cluster.VolumeKey) string { return diskPrefix + key.ProviderID + "/" + key.VolumeID }

// queueOf is "" for a framework that is not a volume command's.
func queueOf(f *cluster.Framework) string {
	return f.GetFrameworkInfo().GetLabels().Get(naming.NameLabel)
}

// join subscribes a new framework at the end of a queue. The others in the queue can read its labels.
func (c *Client) join(ctx context.Context, queue string, failover time.Duration, labels ...*mesos.Label) (*bidder, error) {
	info := c.frameworkInfo("stowage volume "+queue, currentUser(), failover)
	info.Labels = mesos.LabelsOf(map[string]string{naming.NameLabel: queue})
	info.Labels.Labels = append(info.Labels.Labels, labels...)
	// A framework that the master admits after an interruption would be left behind, so this call may finish.
	subscribing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(farewellLimit, cancel) })()
	return c.subscribe(subscribing, info)
}

func hasID(f *cluster.Framework, id *mesos.FrameworkID) bool {
	return f.GetFrameworkInfo().GetId().GetValue() == id.GetValue()
}

func (c *Client) inRole(f *cluster.Framework) bool {
	roles := f.GetFrameworkInfo().GetRoles()
	return slices.Contains(roles, c.Cluster.Owner.Role) && slices.Contains(roles, c.Cluster.Owner.ChildRole())
}

// queued returns the frameworks in a queue, oldest first.
func (c *Client) queued(ctx context.Context, queue string) ([]*cluster.Framework, error) {
	frameworks, err := c.Cluster.Frameworks(ctx)
	frameworks = slices.DeleteFunc(frameworks, func(f *cluster.Framework) bool {
		return queueOf(f) != queue || !strings.HasPrefix(queue, diskPrefix) && !c.inRole(f)
	})
	slices.SortFunc(frameworks, func(a, b *cluster.Framework) int {
		return cmp.Or(cmp.Compare(a.GetRegisteredTime().GetNanoseconds(), b.GetRegisteredTime().GetNanoseconds()),
			cmp.Compare(a.GetFrameworkInfo().GetId().GetValue(), b.GetFrameworkInfo().GetId().GetValue()))
	})
	return frameworks, err
}

// awaitTurn waits until b is the first in the queue that counts. Each command subscribes before it
// reads the list, so the later of two always sees the earlier.
func (c *Client) awaitTurn(ctx context.Context, b *bidder, queue string, counts func(*cluster.Framework) bool) error {
	for pause := (backoff.Delays{First: 20 * time.Millisecond, Limit: 200 * time.Millisecond}); ; {
		waiting, err := c.queued(ctx, queue)
		if err != nil {
			return err
		}
		waiting = slices.DeleteFunc(waiting, func(f *cluster.Framework) bool { return !counts(f) })
		ahead := slices.IndexFunc(waiting, func(f *cluster.Framework) bool { return hasID(f, b.ID()) })
		switch {
		case ahead == 0:
			return nil
		case ahead < 0 && len(waiting) == 0:
			// With ACLs, the master may hide every framework.
			return b.Err()
		case ahead < 0:
			ahead = len(waiting)
		}
		c.say("waiting for another command, run on %s, to finish its turn", waiting[0].GetFrameworkInfo().GetHostname())
		// Those far back ask rarely, so that a long queue does not slow its head.
		if err := b.idle(ctx, min(time.Duration(ahead)*pause.Next(), longestTurnPoll)); err != nil {
			return err
		}
	}
}

// turn is a command's place at the head of a queue. If the command dies, the master keeps
// its framework for the quarantine, and so no successor can repeat an operation too soon.
type turn struct {
	*bidder
	// quarantinedUntil follows an operation whose outcome the command has not seen.
	quarantinedUntil time.Time
}

// inTurn runs work at the head of a queue.
func (c *Client) inTurn(ctx context.Context, queue string, work func(*turn) error, labels ...*mesos.Label) error {
	b, err := c.join(ctx, queue, c.quarantine(), labels...)
	if err != nil {
		return err
	}
	t := &turn{bidder: b}
	defer t.leave(ctx)
	if err := c.awaitTurn(ctx, b, queue, func(*cluster.Framework) bool { return true }); err != nil {
		return err
	}
	return work(t)
}

func (t *turn) quarantined() bool { return time.Now().Before(t.quarantinedUntil) }

func (t *turn) leave(ctx context.Context) {
	defer t.Close()
	if !t.quarantined() {
		ctx, cancel := farewell(ctx)
		defer cancel()
		// If this fails, the failover timeout does the same.
		_ = t.Teardown(ctx)
	}
}

// outlastingMaster repeats attempt for as long as it fails because the master is away or has changed.
func (c *Client) outlastingMaster(ctx context.Context, attempt func() error) error {
	for retry := polling(); ; {
		err := attempt()
		if ctx.Err() != nil || !masterLost(err) {
			return err
		}
		c.say("waiting for the master (%v)", err)
		if err := retry.Wait(ctx); err != nil {
			return err
		}
	}
}
