package volumes

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// sweepLimit keeps a host that does not answer from holding up a command whose work is done.
const sweepLimit = 5 * time.Second

// operationPrefix tells a command's operations from the scheduler's, when the master has forgotten their frameworks.
const operationPrefix = "stowage-command-"

func commandOperation(op *mesos.Offer_Operation) *mesos.Offer_Operation {
	op.Id = &mesos.OperationID{Value: new(operationPrefix + framework.WithID(op).GetId().GetValue())}
	return op
}

// leftover is the framework of a command that was killed, or that lost its master.
type leftover struct {
	info *mesos.FrameworkInfo
	// name is "" for a framework that a restarted master knows only from its operations.
	name       string
	operations []*mesos.Operation
}

// leftovers returns the owner's, by ID. No command subscribes one of them again, so they start nothing more.
func (c *Client) leftovers(ctx context.Context) (map[string]*leftover, error) {
	// Operations come first: the framework of each is then in the list, unless the master has lost it.
	operations, err := c.Cluster.Operations(ctx)
	if err != nil {
		return nil, err
	}
	frameworks, err := c.Cluster.Frameworks(ctx)
	if err != nil {
		return nil, err
	}
	left, listed := map[string]*leftover{}, map[string]bool{}
	for _, f := range frameworks {
		id, name := f.GetFrameworkInfo().GetId().GetValue(), queueOf(f)
		// A framework in one of the other queues has a short timeout, and must stay for its quarantine.
		lasting := name != "" && f.GetFrameworkInfo().GetFailoverTimeout() == volumeFailover.Seconds()
		if listed[id] = true; lasting && !f.GetConnected() && c.inRole(f) {
			left[id] = &leftover{info: f.GetFrameworkInfo(), name: name}
		}
	}
	kept := func(r *mesos.Resource) bool { return c.Cluster.Owner.Keeps(r.Upgraded()) }
	for _, op := range operations {
		id, info := op.GetFrameworkId(), op.GetInfo()
		ours := strings.HasPrefix(info.GetId().GetValue(), operationPrefix) &&
			slices.ContainsFunc(slices.Concat(info.Consumed(), info.Converted()), kept)
		if ours && !listed[id.GetValue()] && left[id.GetValue()] == nil {
			left[id.GetValue()] = &leftover{info: c.frameworkInfo("stowage volume", currentUser(), c.quarantine())}
			left[id.GetValue()].info.Id = id
		}
		if l := left[id.GetValue()]; l != nil {
			l.operations = append(l.operations, op)
		}
	}
	return left, nil
}

// sweep removes leftovers whose operations have ended: those under a name, or all if name is "", and those that
// have operations to acknowledge. provider is where the name's disk was last seen, or "". What fails is left to the next sweep.
func (c *Client) sweep(ctx context.Context, name, provider string) {
	ctx, cancel := context.WithTimeout(ctx, sweepLimit)
	defer cancel()
	left, _ := c.leftovers(ctx)
	for id, l := range left {
		if name != "" && l.name != name && len(l.operations) == 0 {
			continue
		}
		if slices.ContainsFunc(l.operations, unfinished) {
			continue
		}
		// This look comes after the framework was seen to be disconnected, so it shows its last operation.
		v, err := c.look(ctx, l.name)
		if err != nil {
			return
		}
		busy := slices.ContainsFunc(v.unfinished, func(op *mesos.Operation) bool {
			return op.GetFrameworkId().GetValue() == id
		})
		// The master forgets the operations of a provider that is down, so none pending means little without it in sight.
		inSight := len(l.operations) > 0 || len(v.named) > 0 || v.hasProvider(provider)
		if !busy && (inSight || c.allInReach(ctx, v.hosts)) {
			_ = c.bury(ctx, l)
		}
	}
}

func (c *Client) allInReach(ctx context.Context, hosts []*cluster.Host) bool {
	absences, err := c.Cluster.OutOfReach(ctx, hosts)
	// After a restart, a master without a registry knows nothing of the agents that have yet to come back.
	return err == nil && len(absences) == 0 && len(cluster.Disks(hosts)) > 0
}

// bury removes a leftover. It first subscribes in its place if there are operations, since only their own
// framework can acknowledge them. The master would not do so for ten minutes after a restart.
func (c *Client) bury(ctx context.Context, l *leftover) error {
	if len(l.operations) == 0 {
		return c.Cluster.Teardown(ctx, l.info.GetId())
	}
	b, err := c.subscribe(ctx, l.info)
	if err != nil {
		return err
	}
	defer b.Close()
	operations, err := c.Cluster.Operations(ctx)
	if err != nil {
		return err
	}
	for _, op := range operations {
		if op.GetFrameworkId().GetValue() == b.ID().GetValue() {
			if err := b.AcknowledgeOperation(ctx, op.GetLatestStatus()); err != nil {
				return err
			}
		}
	}
	return b.Teardown(ctx)
}
