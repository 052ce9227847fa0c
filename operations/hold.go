package operations

import (
	"maps"
	"slices"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

// HeldVolumes returns the volumes that have a hold, in the order of their IDs.
func (l *Ledger) HeldVolumes() (held []*mesos.Resource) {
	for _, id := range slices.Sorted(maps.Keys(l.onHold)) {
		held = append(held, l.volumes[id])
	}
	return held
}

// Replace gives a volume another form, or with nil takes it out of the total. Mesos learns of that
// in the next UPDATE_STATE. No operation may be at work on the volume. It should have a hold, too:
// Mesos takes the new form for another disk, and would offer that while a task uses the old one.
func (l *Ledger) Replace(id string, fresh *mesos.Resource) {
	if old := l.volumes[id]; old != nil {
		l.remove(old)
	}
	if fresh != nil {
		l.add(fresh)
	}
	l.oweUpdate()
}

// Hold returns a copy of the disk that has this hold and no other.
func (l *Ledger) Hold(r *mesos.Resource, hold naming.Hold) *mesos.Resource {
	hold.Since = l.run.Now()
	return hold.On(naming.Unheld(r), l.run.Rand().Uint64())
}

// Returned is the form in which a volume comes back to a Mesos that has forgotten it. It is withheld at first, since
// Mesos has also forgotten any task that still writes to it.
//
// A named volume comes back unchanged. Another framework's volume comes back RAW, reserved to the same role but without
// its labels. With them, that framework would take it for a leftover of a lost task, and destroy it.
func (l *Ledger) Returned(r *mesos.Resource) *mesos.Resource {
	returned, defaults := r.Clone(), l.head.GetDefaultReservations()
	for i, reservation := range returned.GetReservations() {
		switch {
		case naming.IsStowages(reservation):
		case i < len(defaults) && reservation.GetRole() == defaults[i].GetRole():
			returned.Reservations[i] = defaults[i]
		default:
			reservation.Labels = nil
		}
	}
	if naming.Held(r) {
		return returned
	}
	if source := returned.Source(); !naming.Labelled(r) {
		source.Type, source.Profile, source.Mount = mesos.Resource_DiskInfo_Source_RAW.Enum(), nil, nil
		returned.Disk, returned.Shared = &mesos.Resource_DiskInfo{Source: source}, nil
	}
	return l.Hold(returned, naming.Hold{Reason: naming.Withheld})
}
