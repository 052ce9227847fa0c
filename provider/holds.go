package provider

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

const (
	// usersPoll is how often the provider looks whether a held volume is still open.
	usersPoll = time.Second
	// trashGrace passes between the last moment at which a client undeletes a volume and its purge.
	// An undelete that crossed the purge's UPDATE_STATE would abort the agent.
	trashGrace = time.Minute
	// clockPoll bounds a wait for the trash, since timers do not follow the wall clock.
	clockPoll                       = time.Minute
	firstPurgeRetry, slowPurgeRetry = time.Second, 5 * time.Minute
)

// holds is the state of the task that acts on the volumes' holds. The holds themselves are in the ledger.
type holds struct {
	requested bool
	wake      turn.Signal
	// problems says why each volume that waits cannot move on.
	problems map[string]string
	purges   map[string]*purge
}

// purge is the erasing of one volume, from its first attempt until it has worked.
type purge struct {
	delays  backoff.Delays
	retryAt time.Time
	err     error
}

func (h *holds) request() {
	h.requested = true
	h.wake.Broadcast()
}

func (p *Provider) keepTendingHolds() {
	for {
		p.holds.requested = false
		next := p.tendHolds()
		p.holds.wake.Await(p.run, next, func() bool { return p.holds.requested })
	}
}

// tendHolds takes the next step for each held volume that is ready for it, and returns when to look again.
func (p *Provider) tendHolds() (next time.Time) {
	held := p.ledger.HeldVolumes()
	obstacles := p.findUsers(held)
	p.holds.problems = map[string]string{}
	for _, r := range held {
		id, wait := r.VolumeID(), usersPoll
		if p.ledger.Volume(id) == r && !p.lanes.busy(id) {
			wait = p.tend(r, obstacles[id])
		}
		if due := p.run.Now().Add(wait); wait > 0 && (next.IsZero() || due.Before(next)) {
			next = due
		}
	}
	return next
}

// findUsers says, of each volume that is about to be offered or erased, why that must wait.
func (p *Provider) findUsers(held []*mesos.Resource) map[string]string {
	var ids []string
	for _, r := range held {
		if reason := naming.HoldOf(r).Reason; reason == naming.Withheld || reason == naming.Undelete ||
			reason == naming.Purge {
			ids = append(ids, r.VolumeID())
		}
	}
	return p.obstacles(ids)
}

func (p *Provider) obstacles(ids []string) map[string]string {
	if len(ids) == 0 {
		return nil
	}
	users, err := p.volumes.Users(ids)
	obstacles := map[string]string{}
	for _, id := range ids {
		if err != nil {
			obstacles[id] = fmt.Sprintf("it is held back, since a process may still have it open: %v", err)
		} else if len(users[id]) > 0 {
			obstacles[id] = "it is held back while it is open in " + strings.Join(users[id], ", ")
		}
	}
	return obstacles
}

// tend takes one step for a held volume. It returns how soon to look again, or 0 if only an operation can change it.
func (p *Provider) tend(r *mesos.Resource, obstacle string) time.Duration {
	id, hold, now := r.VolumeID(), naming.HoldOf(r), p.run.Now()
	switch {
	case hold.Reason == naming.Delete || hold.Reason == naming.Trash && hold.Until.IsZero():
		p.replace(id, p.trashed(r))
	case hold.Reason == naming.Trash:
		if left := hold.Until.Add(trashGrace).Sub(now); left > 0 {
			return min(left, clockPoll)
		}
		p.replace(id, p.ledger.Hold(r, naming.Hold{Reason: naming.Purge}))
	case hold.Reason == naming.Undelete:
		p.replace(id, p.undeleted(r, hold.Name, obstacle != ""))
	case hold.Reason == naming.Rename:
		p.replace(id, p.renamed(r, hold.Name))
	case hold.Reason == naming.Filling:
		p.tendFilling(r)
	case hold.Reason == naming.Move:
		p.tendMoving(r)
	case hold.Reason.Reshapes():
		p.serveHold(r, hold)
	case hold.Reason == naming.Purge && p.jobs.borrowers[id] != nil:
		p.evict(errErased, id)
		return usersPoll
	case obstacle != "":
		p.holds.problems[id] = obstacle
		return usersPoll
	case hold.Reason == naming.Withheld:
		p.replace(id, naming.Unheld(r))
	case hold.Reason == naming.Purge:
		return p.startPurge(id)
	}
	return 0
}

func (p *Provider) undeleted(r *mesos.Resource, name string, open bool) *mesos.Resource {
	if name != naming.Of(r) && naming.CheckName(name) != nil {
		p.log.WithField("volume", r.VolumeID()).
			WithField("name", name).
			Warn("Cannot undelete the volume under a name that is not valid")
		return withoutRequest(r)
	}
	renamed := naming.Renamed(r, name, p.run.Now())
	if open {
		return p.ledger.Hold(renamed, naming.Hold{Reason: naming.Withheld})
	}
	return renamed
}

// renamed also gives Mesos the volume's true size, since the volume is idle anyway.
func (p *Provider) renamed(r *mesos.Resource, name string) *mesos.Resource {
	if naming.CheckName(name) != nil || naming.Held(withoutRequest(r)) {
		p.log.WithField("volume", r.VolumeID()).WithField("name", name).
			Warn("Cannot rename the volume: it is not in service, or the name is not valid")
		return withoutRequest(r)
	}
	return p.resized(naming.Renamed(r, name, p.run.Now()))
}

func (p *Provider) isDoomed(r *mesos.Resource) bool {
	return naming.HoldOf(p.ledger.Volume(r.VolumeID())).Reason == naming.Purge
}

// startPurge returns how long the purge must wait after a failure, or 0 once it runs.
func (p *Provider) startPurge(id string) time.Duration {
	job := p.holds.purges[id]
	if job == nil {
		job = &purge{delays: backoff.Delays{First: firstPurgeRetry, Limit: slowPurgeRetry, Rand: p.run.Rand()}}
		p.holds.purges[id] = job
	}
	if left := job.retryAt.Sub(p.run.Now()); left > 0 {
		p.holds.problems[id] = job.err.Error()
		return left
	}
	p.inLaneOf(id, func() {
		defer p.holds.request()
		if job.err = p.purge(id); job.err == nil {
			delete(p.holds.purges, id)
			return
		}
		p.log.WithError(job.err).WithField("volume", id).Error("Cannot purge the volume; will retry")
		job.retryAt = p.run.Now().Add(job.delays.Next())
	})
	return 0
}

func (p *Provider) purge(id string) error {
	r := p.ledger.Volume(id)
	if naming.HoldOf(r).Reason != naming.Purge {
		return nil
	}
	p.evict(errErased, id)
	contents := p.lineUp(id)
	defer contents.leave()
	contents.await()
	p.journal.Sync()
	deleted, err := p.volumes.Purge(p.ledger.Hold(r, naming.Hold{Reason: naming.Unconfirmed}))
	if err != nil {
		return err
	}
	var left *mesos.Resource
	if !deleted {
		left = p.ledger.PreExisting(id, r.Quantity(), r.Source().GetMetadata().Map())
	}
	p.replace(id, left)
	p.survey.disturbed = true
	p.log.WithField("volume", id).Info("Purged the volume")
	// The pool's new size, and whether a whole disk can be offered again, are unknown until the plugin is asked, so ask
	// now.
	p.Reconcile()
	return nil
}

// replace changes a volume in the total, or with nil takes it out.
func (p *Provider) replace(id string, fresh *mesos.Resource) {
	p.ledger.Replace(id, fresh)
	p.survey.touch(id)
	if slices.Contains(p.survey.missing, id) {
		// It may have stayed in the total only for its hold.
		p.survey.listing.request()
	}
	p.volumeChanged(id)
	p.changed.Broadcast()
}

// withheldFrom reports whether the total has exactly the volume r, apart from a Withheld hold.
func (p *Provider) withheldFrom(r *mesos.Resource) bool {
	held := p.ledger.Volume(r.VolumeID())
	if naming.HoldOf(held).Reason != naming.Withheld {
		return false
	}
	unheld := naming.Unheld(held)
	unheld.ProviderId = &mesos.ResourceProviderID{Value: new(p.ledger.ProviderID())}
	return unheld.Same(r.Unallocated())
}
