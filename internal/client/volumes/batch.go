package volumes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// An ACCEPT costs the master time that grows with the square of the host's volumes, so commands share them.
// One that waits for a pool describes its volume in these labels. The head of the queue makes the volumes of all,
// and wakes each command by removing its framework from the queue. It tries each step once: whatever goes wrong
// is left to the volume's own command, which carries on from there as a rerun would.
const (
	orderName    = "stowage.order.name"
	orderProfile = "stowage.order.profile"
	orderSize    = "stowage.order.size"
	orderBlock   = "stowage.order.block"

	// openRounds is how many of the head's ACCEPTs take on new orders. Its own command has to end some time.
	openRounds = 3
)

// order is a volume that the head of a queue is making.
type order struct {
	waiter *mesos.FrameworkID
	name   string
	goal   framework.Goal
	// disk is what the next step starts from.
	disk *mesos.Resource
	op   *mesos.Offer_Operation
}

// batch is one turn at the head of a disk's queue.
type batch struct {
	*errand
	bidder *bidder
	turn   *turn
	// first is the command's own step.
	first *step
	// hosts are as they were when the turn began.
	hosts  []*cluster.Host
	orders []*order
	seen   map[string]bool
}

// contest reserves a disk that other commands may want too, in the disk's queue.
func (e *errand) contest(ctx context.Context, b *bidder, s *step) error {
	var labels *mesos.Labels
	if s.disk.IsPool() && !s.unshared {
		labels = mesos.LabelsOf(map[string]string{
			orderName: e.name, orderProfile: s.disk.Source().GetProfile(),
			orderSize: strconv.FormatInt(int64(s.disk.Quantity()), 10), orderBlock: strconv.FormatBool(s.goal.Block),
		})
	}
	headed := false
	err := e.inTurn(ctx, diskQueue(cluster.KeyOf(s.disk.Resource)), func(t *turn) error {
		headed = true
		return (&batch{errand: e, bidder: b, turn: t, first: s, seen: map[string]bool{e.name: true}}).run(ctx)
	}, labels.GetLabels()...)
	if woken := !headed && ctx.Err() == nil && (masterLost(err) || evicted(err)); woken {
		return errReplan
	}
	return err
}

func (h *batch) run(ctx context.Context) (err error) {
	if h.hosts, err = h.Cluster.Hosts(ctx); err != nil {
		return err
	}
	s := h.first
	free := slices.ContainsFunc(h.hosts, func(host *cluster.Host) bool { return unused(host).Contains(s.disk.Resource) })
	if served := s.disk.IsPool() && h.exists(h.name); served || !free {
		return errReplan
	}
	offers, err := h.offersFor(ctx, h.bidder, s)
	if err != nil {
		return err
	}
	own := &order{waiter: h.turn.ID(), name: h.name, goal: s.goal, disk: s.disk.Resource, op: s.operation()}
	h.orders = []*order{own}
	result, err := h.round(ctx, offers, s.disk.IsPool())
	if err != nil {
		return err
	}
	reserved := result.verdict(own.op)
	if len(h.seen) == 1 {
		// A command that is alone has no reason to keep the pool from others while its disk is made.
		return reserved
	}
	for rounds := 1; len(h.orders) > 0 && err == nil; rounds++ {
		err = h.advance(ctx, rounds < openRounds)
	}
	if errors.Is(err, errReplan) {
		h.wake(ctx, h.orders)
	}
	return cmp.Or(err, reserved)
}

func (h *batch) exists(name string) bool { return len(Named(h.Cluster.Owner, h.hosts, name)) > 0 }

// advance takes the next step for each order.
func (h *batch) advance(ctx context.Context, open bool) error {
	var wanted []*mesos.Resource
	for _, o := range h.orders {
		wanted = append(wanted, o.disk)
		o.op = commandOperation(h.Cluster.Owner.Advance(o.disk.AllocatedTo(h.first.role), o.goal))
	}
	h.say("waiting for an offer of %d new disks on %s", len(wanted), h.first.disk.Host.Name)
	offers, err := h.bidder.acquire(ctx, h.first.disk.Host, h.first.role, wanted...)
	if err == nil {
		_, err = h.round(ctx, offers, open)
	}
	return err
}

// round sends one ACCEPT for the orders, and keeps those that have another step to take.
func (h *batch) round(ctx context.Context, offers holding, open bool) (*result, error) {
	// The queue is read last, so that nothing is done for a command that has given up meanwhile.
	waiting, err := h.queued(ctx, diskQueue(cluster.KeyOf(h.first.disk.Resource)))
	if err != nil {
		return nil, err
	}
	waiting = slices.DeleteFunc(waiting, func(f *cluster.Framework) bool { return !f.GetConnected() })
	h.orders = slices.DeleteFunc(h.orders, func(o *order) bool {
		return o.name != h.name &&
			!slices.ContainsFunc(waiting, func(f *cluster.Framework) bool { return hasID(f, o.waiter) })
	})
	if open {
		h.admit(waiting, offers)
	}
	var ops []*mesos.Offer_Operation
	for _, o := range h.orders {
		ops = append(ops, o.op)
	}
	if len(ops) == 0 {
		return nil, h.bidder.Decline(ctx, offers.ids(), longRefusal)
	}
	result, err := h.operate(ctx, h.bidder, h.first.disk.Host, offers, ops, batchPolls)
	if err != nil {
		h.turn.quarantinedUntil = time.Now().Add(h.quarantine())
		return nil, err
	}
	var going, done []*order
	for _, o := range h.orders {
		if o.disk = result.made(o.op); o.disk != nil && framework.StageOf(o.disk) != framework.Complete {
			going = append(going, o)
		} else {
			done = append(done, o)
		}
	}
	h.orders = going
	h.wake(ctx, done)
	return result, nil
}

// admit takes on the waiting commands' orders, as far as the offers have room in the pool.
func (h *batch) admit(waiting []*cluster.Framework, offers holding) {
	room, pool := offers.resources(), h.first.disk
	for _, o := range h.orders {
		_ = room.Subtract(o.disk) // The offers were acquired for it.
	}
	for _, f := range waiting {
		info, labels := f.GetFrameworkInfo(), f.GetFrameworkInfo().GetLabels()
		name := labels.Get(orderName)
		quantity, err := strconv.ParseInt(labels.Get(orderSize), 10, 64)
		// The volume is made with this command's rights, so only for one that has the same.
		peer := info.GetPrincipal() == h.Cluster.Owner.Principal && h.inRole(f)
		fit := err == nil && quantity > 0 && naming.CheckName(name) == nil &&
			labels.Get(orderProfile) == pool.Source().GetProfile()
		if !peer || !fit || h.seen[name] || h.exists(name) {
			continue
		}
		part := pool
		if part.Resource = pool.WithQuantity(mesos.Quantity(quantity)); room.Subtract(part.Resource) == nil {
			h.seen[name] = true
			h.orders = append(h.orders, &order{
				waiter: info.GetId(), name: name, goal: framework.Goal{Block: labels.Get(orderBlock) == "true"},
				disk: part.Resource, op: h.naming(part, name).operation(),
			})
		}
	}
}

// wake may fail: a command that is not woken finds what was done for it when its own turn comes.
func (h *batch) wake(ctx context.Context, orders []*order) {
	var calls sync.WaitGroup
	for _, o := range orders {
		if o.name != h.name {
			calls.Go(func() { _ = h.Cluster.Teardown(ctx, o.waiter) })
		}
	}
	calls.Wait()
}
