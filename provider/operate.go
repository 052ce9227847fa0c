package provider

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

// enqueue lines up a pending operation, new or recovered.
func (p *Provider) enqueue(op *record.Operation) {
	p.queued[op] = &ticket{
		lanes:  lanesOf(op.GetInfo().Consumed()...),
		start:  func(t *ticket) { p.start(op, t) },
		cancel: func(cause error) { p.drop(op, cause) },
	}
	p.lanes.enter(p.queued[op])
}

func (p *Provider) drop(op *record.Operation, cause error) {
	delete(p.queued, op)
	p.ledger.Drop(op, cause)
	p.ended(op)
}

// dropQueued drops the operations that have not begun and that keep refuses. keep sees every pending one, oldest first.
func (p *Provider) dropQueued(keep func(*record.Operation) bool, cause error) {
	for _, op := range p.ledger.Pending() {
		if kept, t := keep(op), p.queued[op]; !kept && t != nil {
			p.drop(op, cause)
			p.lanes.leave(t)
		}
	}
}

// dropBaseless drops the queued operations whose source is not in the total, since an UPDATE_STATE may not list them.
// An operation that waits behind a publish has not been checked yet, and may build on one that was dropped.
func (p *Provider) dropBaseless() {
	taken := map[string]bool{}
	p.dropQueued(func(op *record.Operation) bool {
		source := op.GetInfo().Consumed()[0]
		free := !taken[source.VolumeID()]
		taken[source.VolumeID()] = true
		return free && p.ledger.Holds(source)
	}, errors.New("its source is not in the provider's total"))
}

func (p *Provider) start(op *record.Operation, t *ticket) {
	delete(p.queued, op)
	resumed := op.GetBegun()
	if !resumed {
		if err := p.begin(op); err != nil {
			p.conclude(op, t, nil, err)
			return
		}
	}
	var work func() ([]*mesos.Resource, error)
	switch info := op.GetInfo(); info.GetType() {
	case mesos.Offer_Operation_DESTROY:
		work = func() ([]*mesos.Resource, error) { return info.Converted(), p.wipe(info.Consumed()) }
	case mesos.Offer_Operation_DESTROY_DISK:
		work = func() ([]*mesos.Resource, error) { return p.destroyDisk(op) }
	case mesos.Offer_Operation_CREATE_DISK:
		work = func() ([]*mesos.Resource, error) { return p.createDisk(op, resumed) }
		if info.GetCreateDisk().GetSource().IsPool() {
			// Leave the pool's lane early. This operation's share is already set aside, so others need not wait for the
			// plugin.
			p.lanes.leave(t)
			t = &ticket{}
		}
	default:
		p.conclude(op, t, info.Converted(), nil)
		return
	}
	p.survey.began(op, p.run.Now())
	if op.GetOrigin() == nil {
		p.evict(errErased, contentsOf(op)...)
		p.breakOffMoves(errErased, contentsOf(op)...)
	}
	recorded, contents := p.journal.Latest(), p.lineUp(contentsOf(op)...)
	p.throttle.Go(func() {
		p.journal.Wait(recorded)
		contents.await()
		converted, err := work()
		contents.leave()
		p.conclude(op, t, converted, err)
	})
}

// begin checks an operation against the total and the profiles as they are now.
func (p *Provider) begin(op *record.Operation) (err error) {
	var class *record.Class
	switch info := op.GetInfo(); info.GetType() {
	case mesos.Offer_Operation_CREATE_DISK:
		if class, err = p.classFor(info.GetCreateDisk()); err == nil {
			op.Origin, err = p.originOf(info.GetCreateDisk().GetSource())
		}
	case mesos.Offer_Operation_DESTROY_DISK:
		if source := info.GetDestroyDisk().GetSource(); source.IsPool() || source.IsPersistent() {
			err = fmt.Errorf("DESTROY_DISK cannot take %s", source.Describe())
		}
	default:
		err = checkConversion(info)
	}
	if err != nil {
		return err
	}
	return p.ledger.Begin(op, class)
}

// checkConversion makes sure that a speculative operation gives back the disks that it takes.
func checkConversion(info *mesos.Offer_Operation) error {
	var taken, given mesos.ResourceSet
	essence := func(r *mesos.Resource) *mesos.Resource {
		return &mesos.Resource{
			Name:   r.Name,
			Type:   r.Type,
			Scalar: r.Scalar,
			Disk:   &mesos.Resource_DiskInfo{Source: r.Source()},
		}
	}
	for _, r := range info.Consumed() {
		if info.GetType() == mesos.Offer_Operation_DESTROY && !r.IsPersistent() {
			return fmt.Errorf("%s is not a persistent volume", r.Describe())
		}
		taken.Add(essence(r))
	}
	for _, r := range info.Converted() {
		if err := vetPersistence(r); err != nil {
			return err
		}
		given.Add(essence(r))
	}
	if !taken.Contains(given.List()...) || !given.Contains(taken.List()...) {
		return errors.New("the operation would change the disks themselves")
	}
	return nil
}

func (p *Provider) wipe(volumes []*mesos.Resource) error {
	for _, r := range volumes {
		if p.volumes.Lineage(r.VolumeID()) != "" {
			// Its snapshots go too.
			defer p.spending()()
		}
		if err := p.volumes.Wipe(r.VolumeID()); err != nil {
			return err
		}
	}
	return nil
}

// conclude records an operation's outcome. It must run in the turn in which the work ended, so that the volume's
// record, the converted resource and the status share one commit.
func (p *Provider) conclude(op *record.Operation, t *ticket, converted []*mesos.Resource, err error) {
	if err == nil {
		err = vetResult(op.GetInfo(), converted)
	}
	if err == nil {
		p.ledger.Finish(op, converted)
	} else {
		p.ledger.Fail(op, err)
	}
	p.ended(op)
	if err != nil && op.GetInfo().Speculative() {
		p.lanes.abort(t, fmt.Errorf("it depended on a %s that failed", op.GetInfo().GetType()))
	} else {
		p.lanes.leave(t)
	}
}

// ended follows up on the terminal status that the ledger has just recorded.
func (p *Provider) ended(op *record.Operation) {
	summary, state := op.Summary(), op.GetStatus().GetState()
	log := p.log.WithFields(
		logrus.Fields{
			"operation": op.GetUuid().Text(),
			"type":      op.GetInfo().GetType().String(),
			"volume":    string(summary.GetVolumeId()),
		},
	)
	if state == mesos.OperationState_OPERATION_FINISHED {
		log.Info("Operation finished")
	} else {
		log.WithField("state", state.String()).WithField("cause", summary.GetMessage()).Warn("Operation did not finish")
	}
	if p.config.Ended != nil {
		p.config.Ended(operationOf(summary))
	}
	p.survey.ended(op)
	if p.closed() {
		// The operation may have given room back to a pool.
		p.survey.capacity.request()
	}
	for _, r := range slices.Concat(op.GetInfo().Consumed(), op.GetStatus().GetConvertedResources()) {
		p.volumeChanged(r.VolumeID())
	}
	if !op.GetAbandoned() {
		p.report(op)
	}
	if op.GetInfo().Speculative() || op.GetAbandoned() {
		p.changed.Broadcast()
	}
}
