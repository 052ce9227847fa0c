package provider

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// A MOVE job copies its volumes into a FILL job, of this provider or another, and hands their names over. It talks to
// that target through its TransferFunc, which goes by the job's step:
//
//	FIRST_PASSES  has the target begin and, in a live move, copies the volumes in use
//	AWAIT_HOLDS   does that once more, now and then
//	LAST_PASS     copies the volumes, which are held and idle
//	SWITCH        has the target give the names to its copies, and returns once it has told Mesos
//	RECALL        has the target erase its copies
//
// From SWITCH on the target may have the names. So the volumes return to service only on its word that it never will.

const (
	// A client holds idle volumes at once. A live move's member may first have to wait for the others of its set.
	idleHoldPatience, liveHoldPatience = time.Minute, 30 * time.Minute
	catchUpInterval                    = time.Minute
	// stragglerPatience lets the last processes of a task that has just ended go.
	stragglerPatience = 30 * time.Second
	// handOverGrace lets the master hear of the copies first, so that it never shows the names as free.
	handOverGrace                     = time.Second
	firstSwitchRetry, slowSwitchRetry = 100 * time.Millisecond, 5 * time.Second
)

// ErrTargetFailed is a TransferFunc's word that a move's target has given up, and will never take the names.
var ErrTargetFailed = errors.New("the copy has been given up")

func (p *Provider) checkMove(order *record.Job) error {
	for _, id := range order.GetVolumeIds() {
		r := p.ledger.Volume(id)
		other := p.jobs.find(func(j *job) bool {
			return j.GetKind() == record.Job_MOVE && !j.ended() && j.GetFailure() == "" && slices.Contains(j.GetVolumeIds(), id)
		})
		switch {
		case other != nil:
			return fmt.Errorf("volume %s is being moved already, by job %.8s", naming.Of(r), other.GetId())
		case !naming.Labelled(r):
			return fmt.Errorf("%s was made by another framework, which would lose track of it", r.Describe())
		}
	}
	return nil
}

func (p *Provider) performMoveStep(j *job) error {
	switch j.GetStep() {
	case record.Job_WAIT:
		disks, err := p.disksOf(j)
		if err != nil {
			return err
		}
		return p.describeSubjects(j, disks)
	case record.Job_FIRST_PASSES:
		return p.watchingVolumes(j, p.makePasses)
	case record.Job_AWAIT_HOLDS:
		return p.watchingVolumes(j, p.awaitHolds)
	case record.Job_LAST_PASS:
		return p.watchingVolumes(j, p.makeLastPass)
	case record.Job_SWITCH:
		return p.switchOver(j)
	case record.Job_RETIRE:
		turn.Sleep(p.run, handOverGrace)
		return p.endMoveHolds(j, p.retire)
	case record.Job_RECALL:
		// A target that is not told gives up by itself.
		_ = p.callTarget(j)
		return nil
	default:
		return p.endMoveHolds(j, withoutRequest)
	}
}

// watchingVolumes runs a step that breaks off as soon as a volume is no longer the one to move. It takes no turn at
// their contents, so they can grow and be backed up during a long copy.
func (p *Provider) watchingVolumes(j *job, step func(*job) error) error {
	defer j.beginTransfer()()
	for _, id := range j.GetVolumeIds() {
		p.jobs.movers[id] = j
		defer delete(p.jobs.movers, id)
		p.reviewMove(id)
	}
	if err := j.transfer.stopped(); err != nil {
		return err
	}
	return step(j)
}

// reviewMove follows each change of a volume. A wipe ends its lineage, so no later owner's data is ever handed over.
func (p *Provider) reviewMove(id string) {
	j := p.jobs.movers[id]
	if j == nil {
		return
	}
	r, was := p.ledger.Volume(id), j.GetSubjects()[slices.Index(j.GetVolumeIds(), id)]
	inService := slices.Contains([]naming.Reason{"", naming.Withheld, naming.Resize, naming.Move}, naming.HoldOf(r).Reason)
	switch {
	case !inService || naming.Of(r) != was.GetName() || p.volumes.Lineage(id) != was.GetLineage() || p.ledger.Claimed(id):
		p.breakOffMoves(fmt.Errorf("volume %s was removed, renamed or reverted meanwhile", was.GetName()), id)
	case j.GetStep() == record.Job_LAST_PASS && !p.heldToMove(j, id):
		p.breakOffMoves(errHoldGone, id)
	}
}

func (p *Provider) breakOffMoves(cause error, ids ...string) {
	for _, id := range ids {
		if j := p.jobs.movers[id]; j != nil {
			j.transfer.stop(cause)
			p.jobs.moved.Broadcast()
		}
	}
}

func (p *Provider) heldToMove(j *job, id string) bool {
	r := p.ledger.Volume(id)
	hold := naming.HoldOf(r)
	return hold.Reason == naming.Move && hold.Job == j.GetId() && !naming.Held(withoutRequest(r))
}

func (p *Provider) allHeldToMove(j *job) bool {
	return !slices.ContainsFunc(j.GetVolumeIds(), func(id string) bool { return !p.heldToMove(j, id) })
}

// tendMoving ends a hold that no move is waiting for, as one that arrives after its job has failed.
func (p *Provider) tendMoving(r *mesos.Resource) {
	id, j := r.VolumeID(), p.jobs.withID(naming.HoldOf(r).Job)
	if j == nil || j.GetKind() != record.Job_MOVE || j.ended() || j.GetFailure() != "" ||
		!slices.Contains(j.GetVolumeIds(), id) || !p.heldToMove(j, id) {
		p.replace(id, withoutRequest(r))
	}
	p.jobs.moved.Broadcast()
}

func (p *Provider) makePasses(j *job) error {
	if !j.GetLive() {
		return p.runTransfer(j, nil)
	}
	paths, err := p.mountAll(j.GetVolumeIds())
	if err != nil {
		return err
	}
	return p.runTransfer(j, paths)
}

func (p *Provider) awaitHolds(j *job) error {
	patience := idleHoldPatience
	if j.GetLive() {
		patience = liveHoldPatience
	}
	began := p.run.Now()
	for passed := began; !p.allHeldToMove(j); {
		switch now := p.run.Now(); {
		case j.transfer.stopped() != nil:
			return j.transfer.stopped()
		case now.Sub(began) >= patience && j.GetLive():
			return fmt.Errorf("the scheduler did not stop the volume's task within %s", patience)
		case now.Sub(began) >= patience:
			return errors.New("the command that began it did not take the volume out of service")
		case now.Sub(passed) >= catchUpInterval:
			if err := p.makePasses(j); err != nil {
				return err
			}
			passed = p.run.Now()
		default:
			p.jobs.moved.Wait(p.run, now.Add(min(patience-now.Sub(began), catchUpInterval-now.Sub(passed))))
		}
	}
	return nil
}

func (p *Provider) makeLastPass(j *job) error {
	paths, err := p.mountAll(j.GetVolumeIds())
	if err != nil {
		return err
	}
	// Mesos knows only of tasks. A process that has outlived one, or a person's shell, could still write.
	for began := p.run.Now(); ; turn.Sleep(p.run, usersPoll/4) {
		if err = p.checkUnopened(j); err == nil {
			break
		} else if j.transfer.stopped() != nil || p.run.Now().Sub(began) >= stragglerPatience {
			return err
		}
	}
	if err := p.runTransfer(j, paths); err != nil {
		return err
	}
	if err := p.checkUnopened(j); err != nil {
		return err
	}
	return j.transfer.stopped()
}

func (p *Provider) checkUnopened(j *job) error {
	obstacles := p.obstacles(j.GetVolumeIds())
	for i, id := range j.GetVolumeIds() {
		if obstacles[id] != "" {
			return fmt.Errorf("volume %s is not idle: %s", j.GetSubjects()[i].GetName(), obstacles[id])
		}
	}
	return nil
}

// callTarget makes a call that a cancel does not cut short.
func (p *Provider) callTarget(j *job) error {
	t := newTransfer()
	defer t.stop(nil)
	return p.transferWith(t, j, nil)
}

func (p *Provider) switchOver(j *job) error {
	defer func() { j.problem = nil }()
	delays := backoff.Delays{First: firstSwitchRetry, Limit: slowSwitchRetry, Rand: p.run.Rand()}
	for ; ; turn.Sleep(p.run, delays.Next()) {
		err := p.callTarget(j)
		if err == nil || errors.Is(err, ErrTargetFailed) {
			return err
		}
		if j.problem = err; j.GetCancelled() {
			break
		}
	}
	err := p.endMoveHolds(j, func(r *mesos.Resource) *mesos.Resource {
		return p.ledger.Hold(r, naming.Hold{Reason: naming.Superseded})
	})
	return errors.Join(err, fmt.Errorf("it was given up during the switch, and the copy on %s may have the name; "+
		"stowage volume undelete --force puts the volume here back in service", j.GetDestination()))
}

// retire sends a volume that has moved to the trash. Its copy carries the lineage on, but snapshots that could not
// follow keep this volume in it too.
func (p *Provider) retire(r *mesos.Resource) *mesos.Resource {
	p.volumes.LeaveLineage(r.VolumeID())
	return p.trashed(r)
}

// endMoveHolds gives each volume that is held for the job its next form, in one commit.
func (p *Provider) endMoveHolds(j *job, next func(*mesos.Resource) *mesos.Resource) error {
	return p.inLanes(slices.Clone(j.GetVolumeIds()), func() error {
		for _, id := range j.GetVolumeIds() {
			if p.heldToMove(j, id) {
				p.replace(id, next(p.ledger.Volume(id)))
			}
		}
		return nil
	})
}

// AbandonJob is CancelJob, but also ends a move whose target does not answer during the switch. Its volumes are
// then set aside, since the copies may be in use.
func (p *Provider) AbandonJob(id string) error {
	j := p.jobs.withID(id)
	if j.stuckInSwitch() {
		p.cancel(j)
		p.journal.Sync()
		return nil
	}
	return p.CancelJob(id)
}

func (j *job) stuckInSwitch() bool {
	return j != nil && j.GetStep() == record.Job_SWITCH && j.problem != nil
}

// Announced reports whether the agent has been sent the provider's volumes as they are now.
func (p *Provider) Announced() bool {
	s := p.session
	return s != nil && len(s.outbox) == 0 && p.ledger.IsCurrent(s.version) && !p.ledger.UpdateOwed()
}
