package operations

import (
	"maps"
	"slices"

	"github.com/stowage/stowage/mesos"
)

// Revision is a change of the total that follows from what the plugin says, not from
// an operation. It is valid until the end of the turn in which it was planned.
type Revision struct{ remove, add []*mesos.Resource }

// Empty reports whether the revision changes nothing.
func (r *Revision) Empty() bool { return len(r.remove)+len(r.add) == 0 }

func (r *Revision) replace(old, fresh *mesos.Resource) {
	if old != nil {
		r.remove = append(r.remove, old)
	}
	if fresh != nil {
		r.add = append(r.add, fresh)
	}
}

// Add plans for a volume that the total lacks.
func (r *Revision) Add(volume *mesos.Resource) { r.replace(nil, volume) }

// Revise applies a revision. While the provider is subscribed, Announce must follow within the same turn.
func (l *Ledger) Revise(revision *Revision) {
	for _, r := range revision.remove {
		l.remove(r)
	}
	for _, r := range revision.add {
		l.add(r)
	}
}

// PlanPools sizes each profile's pool to its free space. Pools of other profiles stay.
// Parts that someone has reserved, or that a running operation needs, are never taken away.
func (l *Ledger) PlanPools(revision *Revision, free map[string]mesos.Quantity) {
	reserved := map[string]mesos.Quantity{}
	for _, pool := range l.Pools() {
		if !l.isPlain(pool) {
			reserved[pool.Source().GetProfile()] += pool.Quantity()
		}
	}
	for _, profile := range slices.Sorted(maps.Keys(free)) {
		plain := l.plain(0)
		plain.Disk.Source.Profile = new(profile)
		held := l.pools.Get(plain.Kind())
		want := max(free[profile]-reserved[profile], l.claimed.Get(plain.Kind()).Quantity())
		if want != held.Quantity() {
			revision.replace(held, plain.WithQuantity(want))
		}
	}
}

// Promised is the part of a profile's pools that someone has reserved, or that a running operation needs.
func (l *Ledger) Promised(profile string) (promised mesos.Quantity) {
	for _, pool := range l.Pools() {
		switch {
		case pool.Source().GetProfile() != profile:
		case l.isPlain(pool):
			promised += l.claimed.Get(pool.Kind()).Quantity()
		default:
			promised += pool.Quantity()
		}
	}
	return promised
}

// Charge shrinks a profile's pool by room that was used without an operation, as far as that is promised to nobody.
func (l *Ledger) Charge(profile string, used mesos.Quantity) {
	plain := l.plain(0)
	plain.Disk.Source.Profile = &profile
	if used = min(used, l.pools.Get(plain.Kind()).Quantity()-l.claimed.Get(plain.Kind()).Quantity()); used > 0 {
		l.remove(plain.WithQuantity(used))
		l.oweUpdate()
	}
}

// PlanListed accounts for a volume that the plugin lists. A size of 0 or an empty context means "unknown", and changes
// nothing.
func (l *Ledger) PlanListed(revision *Revision, id string, size mesos.Quantity, context map[string]string) {
	held := l.volumes[id]
	if held == nil {
		if size > 0 {
			revision.replace(nil, l.PreExisting(id, size, context))
		}
		return
	}
	// Resize only a disk that nobody has reserved or converted, and leave a persistent volume's metadata alone. Tasks
	// and frameworks hold copies of those resources, which must go on matching the total.
	resized := size > 0 && l.isPlain(held) && (size < held.Quantity()-1 || size > held.Quantity())
	relabelled := len(context) > 0 && !held.IsPersistent() && !sameContext(context, held.Source().GetMetadata())
	if !resized && !relabelled {
		return
	}
	fresh := held.Clone()
	if resized {
		fresh = held.WithQuantity(size)
	}
	if relabelled {
		fresh.Disk.Source.Metadata = mesos.LabelsOf(context)
	}
	revision.replace(held, fresh)
}

// sameContext compares without building a map, because it runs for every volume at every reconciliation.
func sameContext(context map[string]string, metadata *mesos.Labels) bool {
	for _, label := range metadata.GetLabels() {
		if value, ok := context[label.GetKey()]; !ok || value != label.GetValue() {
			return false
		}
	}
	return len(context) == len(metadata.GetLabels())
}

// PlanUnlisted accounts for a volume of the total that the plugin does not list.
// It reports whether the volume stays, because someone has reserved or converted it.
func (l *Ledger) PlanUnlisted(revision *Revision, id string) (stays bool) {
	if !l.isPlain(l.volumes[id]) {
		return true
	}
	revision.replace(l.volumes[id], nil)
	return false
}

// isPlain reports whether r is still as the provider first offered it.
func (l *Ledger) isPlain(r *mesos.Resource) bool {
	return r.Source().GetType() == mesos.Resource_DiskInfo_Source_RAW &&
		sameReservations(r.GetReservations(), l.head.GetDefaultReservations())
}

func (l *Ledger) plain(megabytes float64) *mesos.Resource {
	r := mesos.Scalar("disk", megabytes)
	r.Reservations = l.head.GetDefaultReservations()
	r.Disk = &mesos.Resource_DiskInfo{Source: &mesos.Resource_DiskInfo_Source{
		Type: mesos.Resource_DiskInfo_Source_RAW.Enum(), Vendor: new(l.Vendor()),
	}}
	return r
}

// PreExisting is a volume as it is offered when nothing is known of it.
func (l *Ledger) PreExisting(id string, size mesos.Quantity, context map[string]string) *mesos.Resource {
	return l.plainVolume(id, size.Float(), mesos.LabelsOf(context))
}

func (l *Ledger) plainVolume(id string, megabytes float64, metadata *mesos.Labels) *mesos.Resource {
	r := l.plain(megabytes)
	r.Disk.Source.Id, r.Disk.Source.Metadata = &id, metadata
	return r
}
