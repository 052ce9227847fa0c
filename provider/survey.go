package provider

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

const (
	defaultInterval = 10 * time.Second
	firstResurvey   = 100 * time.Millisecond
	// An interval is kept between these, so that it can neither spin nor overflow.
	minInterval, maxInterval = 10 * time.Millisecond, 10 * 365 * 24 * time.Hour
)

// survey is what the provider learns from ListVolumes and GetCapacity. It never holds up an operation. Instead it notes
// which volumes operations touched meanwhile, and ignores the answers about those.
type survey struct {
	listing, capacity question

	// volumes and free are findings that wait for a moment at which the total may change.
	volumes []csiclient.Volume
	free    map[string]csiclient.Capacity
	// recalled has what was found beside the data of each listed volume that the total lacked.
	recalled map[string]recollection
	// news is the part of volumes that the latest plan believed and had not seen before.
	news []csiclient.Volume
	roll roll

	// touched holds the volumes on which an operation has ended since the listing began.
	touched map[string]bool
	// listedAfter is the latest operation at the end of the listing.
	listedAfter uint64
	// strangers maps each listed volume that is not offered yet to the value of listedAfter when it was first listed.
	strangers map[string]uint64
	// running maps each disk operation to when it began.
	running map[*record.Operation]time.Time
	// disturbed means that a disk operation began or ended since the capacity was asked for.
	disturbed bool
	// guessing means that a capacity was used while a disk operation was stuck, so the plugin must be asked again when
	// that ends.
	guessing bool
	// cannotList means that the plugin has no ListVolumes.
	cannotList bool
	// unmeasured means that the plugin could make volumes, but that nothing tells how much room it has.
	unmeasured bool
	// snapshotsDue means that the plugin may have other snapshots than the records say. They are listed only then.
	snapshotsDue, listingSnapshots bool
	snapshotsErr                   error

	maxVolumeBytes map[string]int64
	// missing, abnormal and unusable are what the last listing found wrong.
	missing  []string
	abnormal map[string]string
	unusable error
}

// question is the state of one repeated query to the plugin: the listing, or the capacities.
type question struct {
	requested bool
	asking    bool
	// answered is true from when the answer arrives until it has been used.
	answered bool
	// inconclusive means that the question must be asked again soon.
	inconclusive bool
	err          error
	wake         turn.Signal
}

func (q *question) request() {
	q.requested = true
	q.wake.Broadcast()
}

func (q *question) used() {
	q.answered = false
	q.wake.Broadcast()
}

func (p *Provider) startSurveys() {
	p.survey.running, p.survey.maxVolumeBytes = map[*record.Operation]time.Time{}, map[string]int64{}
	p.survey.snapshotsDue = true
	p.run.Go(func() { p.keepAsking(&p.survey.listing, p.list) })
	p.run.Go(func() { p.keepAsking(&p.survey.capacity, p.measure) })
}

// interval returns the time between reconciliations, and whether the timer is on.
func (p *Provider) interval() (time.Duration, bool) {
	storage := p.config.Info.GetStorage()
	if storage.ReconciliationIntervalSeconds == nil {
		return defaultInterval, true
	}
	seconds := storage.GetReconciliationIntervalSeconds()
	if seconds <= 0 || math.IsNaN(seconds) {
		return defaultInterval, false
	}
	return max(time.Duration(min(seconds, maxInterval.Seconds())*float64(time.Second)), minInterval), true
}

func (p *Provider) keepAsking(q *question, ask func() (answered bool, err error)) {
	interval, timed := p.interval()
	delays := backoff.Delays{First: firstResurvey, Limit: min(interval, defaultInterval), Rand: p.run.Rand()}
	for {
		q.requested, q.inconclusive, q.asking = false, false, true
		answered, err := ask()
		if err != nil && (q.err == nil || q.err.Error() != err.Error()) {
			p.log.WithError(err).Warn("Cannot reconcile with the plugin; will retry")
		}
		q.asking, q.answered, q.err = false, answered, err
		p.changed.Broadcast()
		q.wake.Await(p.run, turn.Never, func() bool { return !q.answered })

		next := turn.Never
		if err != nil || q.inconclusive {
			next = p.run.Now().Add(delays.Next())
		} else if delays.Reset(); timed {
			next = p.run.Now().Add(interval)
		}
		q.wake.Await(p.run, next, func() bool { return q.requested })
	}
}

func (p *Provider) list() (answered bool, err error) {
	can, err := turn.Call(p.run, p.config.Plugin.Capabilities)
	if can.ListSnapshots {
		p.listSnapshotsIfDue()
	}
	if p.survey.cannotList = err == nil && !can.ListVolumes; err != nil || !can.ListVolumes {
		return false, err
	}
	if !p.ledger.Restored() {
		p.volumes.MoveIdentities(can)
	}
	p.survey.touched = map[string]bool{}
	if p.survey.volumes, err = turn.Call(p.run, p.config.Plugin.ListVolumes); err != nil {
		p.survey.touched = nil
	}
	p.survey.listedAfter = p.ledger.LastSequence()
	if err == nil {
		p.recallStrangers(can)
	}
	return err == nil, err
}

// listSnapshotsIfDue works in the background. A volume that is missing may take its snapshots along, and bring them back.
func (p *Provider) listSnapshotsIfDue() {
	s := &p.survey
	if s.listingSnapshots || !s.snapshotsDue && len(s.missing) == 0 {
		return
	}
	s.listingSnapshots = true
	p.run.Go(func() {
		for delays := (backoff.Delays{First: time.Second, Limit: time.Minute, Rand: p.run.Rand()}); ; {
			s.snapshotsDue = false
			complete, err := p.volumes.ReconcileSnapshots()
			if s.snapshotsErr = err; complete && !s.snapshotsDue {
				break
			}
			turn.Sleep(p.run, delays.Next())
		}
		s.listingSnapshots, s.snapshotsDue = false, len(s.missing) > 0
	})
}

// measure asks the plugin for each profile's capacity. It counts as answered even after an error, because a withdrawn
// profile loses its pool whatever the plugin says.
func (p *Provider) measure() (answered bool, err error) {
	profiles := p.profiles
	p.survey.free = map[string]csiclient.Capacity{}
	can, err := turn.Call(p.run, p.config.Plugin.Capabilities)
	if err != nil {
		return true, err
	}
	p.survey.disturbed = false
	p.survey.unmeasured = can.CreateDelete && !can.GetCapacity && p.config.FixedCapacity == 0
	for _, name := range slices.Sorted(maps.Keys(profiles)) {
		var capacity csiclient.Capacity
		if can.GetCapacity {
			var failure error
			if capacity, failure = p.getCapacity(profiles[name]); failure != nil {
				err = errors.Join(err, fmt.Errorf("profile %q: %w", name, failure))
				continue
			}
		}
		capacity, _ = p.withinFixed(capacity, can)
		p.survey.free[name], p.survey.maxVolumeBytes[name] = capacity, capacity.MaxVolumeBytes
	}
	return true, err
}

func (s *survey) began(op *record.Operation, now time.Time) {
	if !op.GetInfo().Speculative() {
		s.running[op], s.disturbed = now, true
	}
}

// touch marks a volume as just changed, so that the running listing and earlier ones are ignored for it.
func (s *survey) touch(id string) {
	s.roll.forget(id)
	if s.touched != nil {
		s.touched[id] = true
	}
}

func (s *survey) ended(op *record.Operation) {
	for _, r := range slices.Concat(op.GetInfo().Consumed(), op.GetStatus().GetConvertedResources()) {
		s.touch(r.VolumeID())
	}
	// Forget the destroyed volume, since a plugin may give its ID to a new one.
	delete(s.strangers, op.GetInfo().GetDestroyDisk().GetSource().VolumeID())
	if _, ran := s.running[op]; !ran {
		return
	}
	delete(s.running, op)
	s.disturbed = true
	// Ask the plugin again: a call that failed may still have had its effect.
	if s.guessing || op.GetAbandoned() || op.GetStatus().GetState() != mesos.OperationState_OPERATION_FINISHED {
		s.guessing = s.guessing && len(s.running) > 0
		s.listing.request()
		s.capacity.request()
	}
}
