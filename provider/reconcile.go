package provider

import (
	"cmp"
	"math"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/operations"
)

// plan works out what the latest listing and capacities would change. It can be called again and again, because only
// useFindings consumes them.
func (p *Provider) plan() *operations.Revision {
	revision := &operations.Revision{}
	if p.survey.listing.answered {
		p.planVolumes(revision)
	}
	if p.survey.capacity.answered {
		p.planPools(revision)
	}
	return revision
}

// useFindings consumes the listing and capacities. Call it in the same turn as plan, after applying that plan.
func (p *Provider) useFindings() {
	if s := &p.survey; s.listing.answered {
		for _, v := range s.news {
			if identity := s.recalled[v.ID].identity; identity != nil && p.ledger.Volume(v.ID) != nil {
				p.adopt(v.ID, identity)
			}
			p.volumes.SetContext(v.ID, v.Context)
			if p.ledger.Volume(v.ID) != nil {
				s.roll.noteApplied(v)
			}
		}
		s.volumes, s.news, s.touched, s.recalled = nil, nil, nil, nil
		s.listing.used()
	}
	if p.survey.capacity.answered {
		p.survey.capacity.used()
	}
}

// undisturbed reports whether what the listing says of a volume can still be believed.
func (p *Provider) undisturbed(id string) bool { return !p.survey.touched[id] && !p.lanes.busy(id) }

func (p *Provider) planVolumes(revision *operations.Revision) {
	if listed := p.planListed(revision); listed < p.ledger.VolumeCount() {
		p.planUnlisted(revision)
	}
}

// planListed returns how many volumes of the total the listing has.
func (p *Provider) planListed(revision *operations.Revision) (listed int) {
	s := &p.survey
	strangers, oldestCreate := map[string]uint64{}, p.oldestCreate()
	s.news, s.missing, s.abnormal, s.unusable = nil, nil, map[string]string{}, nil
	s.roll.beginCall()
	for _, v := range s.volumes {
		first, applied := s.roll.answer(v)
		if !first {
			continue
		}
		if v.Problem != "" {
			s.abnormal[v.ID] = v.Problem
		}
		held := applied || p.ledger.Volume(v.ID) != nil
		if held {
			listed++
		}
		switch {
		case applied, !held && p.jobs.hides(v.ID):
		case !p.undisturbed(v.ID):
			s.listing.inconclusive = s.listing.inconclusive || !held && !p.lanes.busy(v.ID)
		case !held && !p.admit(v, oldestCreate, strangers):
		case !held && s.recalled[v.ID].known():
			s.news = append(s.news, v)
			revision.Add(p.recalledDisk(v, s.recalled[v.ID]))
		default:
			s.news = append(s.news, v)
			if p.volumes.Used(v.ID) {
				// Keep the metadata of a disk that a task has used. The task may still hold it, and Mesos would take a
				// disk with other metadata for a new one, and offer it again.
				v.Context = nil
			}
			p.ledger.PlanListed(revision, v.ID, mesos.QuantityOfBytes(v.Bytes), v.Context)
		}
	}
	s.roll.endCall()
	s.strangers = strangers
	return listed
}

func (p *Provider) planUnlisted(revision *operations.Revision) {
	s := &p.survey
	for _, r := range p.ledger.VolumesExcept(s.roll.has) {
		switch id := r.VolumeID(); {
		case !p.undisturbed(id):
			// An operation has touched the volume, so its absence proves nothing. List again soon if it may have to be
			// removed, since the timer may be off.
			s.listing.inconclusive = s.listing.inconclusive || r.Source().GetType() == mesos.Resource_DiskInfo_Source_RAW
		case p.ledger.PlanUnlisted(revision, id):
			s.missing = append(s.missing, id)
		}
	}
}

// admit decides on a listed volume that the total lacks. One that an unfinished create
// could explain is held back: offered twice, it could be deleted under its owner.
func (p *Provider) admit(v csiclient.Volume, oldestCreate uint64, strangers map[string]uint64) bool {
	s := &p.survey
	if _, err := mesos.VolumeDirName(v.ID); err != nil {
		s.unusable = err
		return false
	}
	firstSeenAfter, seen := s.strangers[v.ID]
	if !seen {
		firstSeenAfter = s.listedAfter
	}
	strangers[v.ID] = firstSeenAfter
	if oldestCreate <= firstSeenAfter {
		s.guessing = true
		return false
	}
	if p.jobs.copying() {
		s.listing.inconclusive = true
		return false
	}
	// Wait for the volume's identity to be read. Without that, it would be offered to anyone.
	recalled, asked := s.recalled[v.ID]
	if !asked || recalled.err != nil {
		s.unusable, s.listing.inconclusive = cmp.Or(recalled.err, s.unusable), true
		return false
	}
	return true
}

// oldestCreate is the sequence number of the oldest operation that may be making a volume.
func (p *Provider) oldestCreate() uint64 {
	oldest := uint64(math.MaxUint64)
	for op := range p.survey.running {
		if op.GetInfo().GetCreateDisk().GetSource().IsPool() {
			oldest = min(oldest, op.GetSequence())
		}
	}
	return oldest
}

func (p *Provider) planPools(revision *operations.Revision) {
	s := &p.survey
	free := map[string]mesos.Quantity{}
	offered := map[string]mesos.Quantity{}
	for _, pool := range p.ledger.Pools() {
		name := pool.Source().GetProfile()
		offered[name] += pool.Quantity()
		if p.closed() || p.profiles != nil && p.profiles[name] == nil {
			free[name] = 0
		}
	}
	returning, believable := p.stuckDeletes()
	if !believable {
		s.capacity.inconclusive = true
	}
	for name, capacity := range s.free {
		if measured := mesos.QuantityOfBytes(capacity.Bytes); believable && p.profiles[name] != nil && !p.closed() {
			// A stuck delete may have freed its space already. Leave that out, since the delete adds it to the pool
			// when it finishes.
			free[name] = max(measured-returning, min(measured, offered[name]))
		}
	}
	s.guessing = s.guessing || believable && len(s.running) > 0
	p.ledger.PlanPools(revision, free)
}

// stuckDeletes adds up the disks that are being destroyed. The capacity is not believable
// if it overlapped a disk operation, unless that one has run for a whole interval.
func (p *Provider) stuckDeletes() (size mesos.Quantity, believable bool) {
	interval, _ := p.interval()
	for op, began := range p.survey.running {
		if p.run.Now().Sub(began) < min(interval, defaultInterval) {
			return 0, false
		}
		size += op.GetInfo().GetDestroyDisk().GetSource().Quantity()
	}
	return size, !p.survey.disturbed
}
