package operations

import (
	"bytes"
	"slices"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

// AgentID is the agent to which ProviderID belongs.
func (l *Ledger) AgentID() string { return l.head.GetAgentId() }

// ProviderID is empty until the agent has given one.
func (l *Ledger) ProviderID() string { return l.head.GetProviderId() }

// SetProviderID records the ID that the agent gave.
func (l *Ledger) SetProviderID(id string) {
	l.head.ProviderId = id
	l.saveHead()
}

// StartOver readies the ledger for a new provider ID on the agent. Every volume
// stays, in the form that Returned gives it. No speculative operation may be pending.
func (l *Ledger) StartOver(agentID string) {
	for _, op := range l.Unacknowledged() {
		l.retire(op)
	}
	for _, op := range l.Pending() {
		op.Abandoned = true
		l.saveOperation(op)
	}
	kept := slices.DeleteFunc(l.Volumes(), l.isClaimed)
	for _, r := range slices.Concat(l.Pools(), l.Volumes()) {
		l.remove(r)
	}
	l.claimed = mesos.ResourceSet{}
	l.keepVolumesOf(kept)
	l.head = &record.Head{
		AgentId:             agentID,
		Vendor:              l.head.GetVendor(),
		DefaultReservations: l.head.GetDefaultReservations(),
	}
	l.saveHead()
}

func (l *Ledger) isClaimed(r *mesos.Resource) bool { return l.claimed.Get(r.Kind()) != nil }

// Claimed reports whether an operation that has begun will consume the volume.
func (l *Ledger) Claimed(id string) bool { return l.volumes[id] != nil && l.isClaimed(l.volumes[id]) }

// keepVolumesOf offers the volumes among the resources again, under the new provider ID.
func (l *Ledger) keepVolumesOf(resources []*mesos.Resource) {
	for _, r := range bare(resources) {
		switch {
		case r.IsPool():
		case l.isPlain(r):
			l.add(r)
		default:
			l.add(l.Returned(r))
		}
	}
}

// Restored reports whether the store came from a backup, and has not been confirmed since.
func (l *Ledger) Restored() bool { return l.head.GetRestored() }

// Confirm notes that every volume of a restored store has been compared with its identity.
func (l *Ledger) Confirm() {
	l.head.Restored = false
	l.saveHead()
}

// Vendor names the plugin to which the resources belong.
func (l *Ledger) Vendor() string { return l.head.GetVendor() }

// SetDefaults changes the vendor and default reservations of new resources, and of those that no one has reserved or
// converted. Call it only while the provider is not subscribed.
func (l *Ledger) SetDefaults(vendor string, reservations []*mesos.Resource_ReservationInfo) {
	samePlugin := vendor == l.Vendor()
	if samePlugin && sameReservations(reservations, l.head.GetDefaultReservations()) {
		return
	}
	var untouched []*mesos.Resource
	for _, r := range slices.Concat(l.Pools(), l.Volumes()) {
		if !l.isPlain(r) && samePlugin {
			continue
		}
		if free := r.Quantity() - l.claimed.Get(r.Kind()).Quantity(); free > 0 {
			l.remove(r.WithQuantity(free))
			untouched = append(untouched, r)
		}
	}
	l.head.Vendor, l.head.DefaultReservations = vendor, reservations
	l.saveHead()
	for _, r := range untouched {
		if samePlugin && !r.IsPool() {
			l.add(l.plainVolume(r.VolumeID(), r.GetScalar().GetValue(), r.Source().GetMetadata()))
		}
	}
}

func sameReservations(a, b []*mesos.Resource_ReservationInfo) bool {
	return len(a) == len(b) && (&mesos.Resource{Reservations: a}).Kind() == (&mesos.Resource{Reservations: b}).Kind()
}

// IsCurrent reports whether version is the resource version.
func (l *Ledger) IsCurrent(version []byte) bool {
	return len(version) > 0 && bytes.Equal(version, l.head.GetResourceVersion())
}

// UpdateOwed reports whether Mesos' total may differ from the ledger's in a way that no status corrects.
func (l *Ledger) UpdateOwed() bool { return l.head.GetUpdateOwed() }

func (l *Ledger) oweUpdate() {
	l.head.UpdateOwed = true
	l.saveHead()
}

// Doubtful reports whether Mesos shows the volume as converted by a speculative operation that has since failed.
func (l *Ledger) Doubtful(id string) bool {
	return slices.ContainsFunc(l.head.GetDoubtfulVolumes(), func(doubtful []byte) bool { return string(doubtful) == id })
}

func (l *Ledger) saveHead() { l.journal.Put(record.Heads, record.HeadKey, l.head) }
