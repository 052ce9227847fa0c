package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

const (
	// An operation that crosses a disconnect may never get a status, so the master is asked this often.
	statusPoll = 500 * time.Millisecond
	// undoLimit bounds the wait for the master to take back a speculative operation that came to nothing.
	undoLimit = 15 * time.Second
)

// step is one operation on a disk, which must be offered to role.
type step struct {
	disk  cluster.Disk
	role  string
	build func(offered *mesos.Resource) *mesos.Offer_Operation
	// prepare, if set, runs first, in the command's turn. A step without build is only that, and needs no disk.
	prepare func(context.Context) error
	// contested is set for a disk that is not yet the command's own.
	contested bool
}

func (c *Client) naming(d cluster.Disk, name string) *step {
	owner := c.Cluster.Owner
	return &step{disk: d, role: owner.NamingRole(d.Resource), contested: true, build: func(r *mesos.Resource) *mesos.Offer_Operation {
		return owner.Name(r, name, time.Now())
	}}
}

func (c *Client) advancing(d cluster.Disk, goal framework.Goal) *step {
	return &step{disk: d, role: d.LastReservation().GetRole(), build: func(r *mesos.Resource) *mesos.Offer_Operation { return c.Cluster.Owner.Advance(r, goal) }}
}

func retreating(d cluster.Disk) *step {
	return &step{disk: d, role: d.LastReservation().GetRole(), build: framework.Retreat}
}

// OperationError is the refusal of an operation by the provider, its plugin or the master.
type OperationError struct {
	Type    mesos.Offer_Operation_Type
	Host    string
	Message string
}

func (e *OperationError) Error() string {
	return fmt.Sprintf("%s failed on %s: %s", e.Type, e.Host, e.Message)
}

var activities = map[mesos.Offer_Operation_Type]string{
	mesos.Offer_Operation_RESERVE:      "reserving the name",
	mesos.Offer_Operation_CREATE_DISK:  "creating the disk",
	mesos.Offer_Operation_CREATE:       "making the volume persistent",
	mesos.Offer_Operation_DESTROY:      "erasing the volume",
	mesos.Offer_Operation_DESTROY_DISK: "deleting the disk",
	mesos.Offer_Operation_UNRESERVE:    "releasing the name",
}

// take carries out a step. It returns errReplan if the step is worth another try.
func (e *errand) take(ctx context.Context, b *bidder, s *step) error {
	if !s.contested {
		return e.operate(ctx, b, s)
	}
	return e.inTurn(ctx, diskQueue(cluster.KeyOf(s.disk.Resource)), func(t *turn) error {
		hosts, err := e.Cluster.Hosts(ctx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(hosts, func(host *cluster.Host) bool { return unused(host).Contains(s.disk.Resource) }) {
			return errReplan
		}
		err = e.operate(ctx, b, s)
		if ctx.Err() != nil || masterLost(err) {
			t.quarantinedUntil = time.Now().Add(e.quarantine())
		}
		return err
	})
}

func (e *errand) operate(ctx context.Context, b *bidder, s *step) error {
	host := s.disk.Host
	e.say("waiting for an offer of %s on %s", s.disk.Describe(), host.Name)
	offers, err := b.acquire(ctx, host, s.role, s.disk.Resource)
	if err != nil {
		return err
	}
	op := framework.WithID(s.build(s.disk.AllocatedTo(s.role)))
	e.say("%s on %s", activities[op.GetType()], host.Name)
	e.unsettled = !op.Speculative()
	if err := b.Accept(ctx, offers.ids(), 0, op); err != nil {
		return err
	}
	status, rescinded, err := b.outcome(ctx, op, offers)
	if errors.Is(err, errReplan) && op.Speculative() {
		return cmp.Or(e.awaitUndo(ctx, op), err)
	}
	if err != nil {
		return err
	}
	e.unsettled = false
	state := status.GetState()
	if state == mesos.OperationState_OPERATION_FINISHED {
		return nil
	}
	if op.Speculative() && state != mesos.OperationState_OPERATION_ERROR {
		if err := e.awaitUndo(ctx, op); err != nil {
			return err
		}
	}
	if state == mesos.OperationState_OPERATION_DROPPED || state == mesos.OperationState_OPERATION_ERROR && rescinded {
		return errReplan
	}
	message := status.GetMessage()
	if message == "" {
		message = state.String()
	}
	return &OperationError{Type: op.GetType(), Host: host.Name, Message: message}
}

// outcome waits for an operation's terminal status, and reports whether one of its offers was rescinded.
// It returns errReplan if the master does not know the operation.
func (b *bidder) outcome(ctx context.Context, op *mesos.Offer_Operation, offers holding) (_ *mesos.OperationStatus, rescinded bool, _ error) {
	poll := time.NewTicker(statusPoll)
	defer poll.Stop()
	for unknown := false; ; {
		event, err := b.nextUpdate(ctx, poll.C)
		if err != nil {
			return nil, false, err
		}
		if event != nil {
			rescinded = rescinded || offers[event.GetRescind().GetOfferId().GetValue()] != nil
			status := event.GetUpdateOperationStatus().GetStatus()
			if status.GetOperationId().GetValue() == op.GetId().GetValue() && status.GetState().Terminal() {
				return status, rescinded, nil
			}
			continue
		}
		// The verdict waits for one more poll, since a refusal may still be on its way.
		if unknown {
			return nil, false, errReplan
		}
		known, err := b.cluster.Operations(ctx)
		if err != nil {
			return nil, false, err
		}
		i := slices.IndexFunc(known, func(o *mesos.Operation) bool { return o.GetInfo().GetId().GetValue() == op.GetId().GetValue() })
		if unknown = i < 0; !unknown && known[i].GetLatestStatus().GetState().Terminal() {
			status := known[i].GetLatestStatus()
			return status, rescinded, b.AcknowledgeOperation(ctx, status)
		}
	}
}

// awaitUndo waits until the master no longer shows the result of a speculative operation that did not
// happen. It does so until the provider's next UPDATE_STATE, and a step from there would build on nothing.
func (e *errand) awaitUndo(ctx context.Context, op *mesos.Offer_Operation) error {
	for pause, start, first := polling(), time.Now(), true; time.Since(start) < undoLimit; first = false {
		v, err := e.look(ctx, e.name)
		if err != nil {
			return err
		}
		shows := func(r *mesos.Resource) bool {
			return slices.ContainsFunc(v.named, func(d cluster.Disk) bool { return d.Same(r) })
		}
		undone := shows(op.Consumed()[0])
		if op.GetType() == mesos.Offer_Operation_RESERVE {
			undone = !shows(op.Converted()[0])
		}
		if undone && first {
			// The update that undid it came before the refusal, so the two may have crossed.
			e.say("waiting for the provider to correct the agent after a lost %s", op.GetType())
			return backoff.Sleep(ctx, e.quarantine())
		}
		if undone || !v.hasProvider(e.provider) {
			return nil
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}
