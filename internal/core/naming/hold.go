package naming

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stowage/stowage/mesos"
)

const (
	reasonLabel   = "stowage.hold"
	newNameLabel  = "stowage.hold.name"
	sinceLabel    = "stowage.hold.since"
	untilLabel    = "stowage.hold.until"
	sizeLabel     = "stowage.hold.size"
	snapshotLabel = "stowage.hold.snapshot"
	volumeIDLabel = "stowage.hold.volume"
	jobLabel      = "stowage.hold.job"
)

// Reason is why a volume is held. It is "" for one that is not.
type Reason string

// What a client can ask a provider for. The provider replaces such a hold once it has acted.
const (
	// Delete asks for the volume to go to the trash.
	Delete Reason = "delete"
	// Undelete asks for a volume that is set aside to come back, under Hold.Name.
	Undelete Reason = "undelete"
	// Purge asks for the volume to be erased. It cannot be taken back.
	Purge Reason = "purge"
	// Resize asks for the volume to grow to Hold.Bytes if it is smaller, and for Mesos to be told its true size.
	Resize Reason = "resize"
	// Rename asks for the volume to be called Hold.Name.
	Rename Reason = "rename"
	// Revert asks for a copy of Hold.Snapshot to take the volume's place, or else for Hold.VolumeID, from the trash.
	Revert Reason = "revert"
	// Move keeps the volume idle for the job Hold.Job, which gives its name to a copy and sends it to the trash.
	Move Reason = "move"
)

// The states in which a volume waits.
const (
	// Trash keeps a deleted volume until Hold.Until.
	Trash Reason = "trash"
	// Superseded keeps a volume whose name has gone to another. A client sets it, and it never expires.
	Superseded Reason = "superseded"
	// Unconfirmed keeps a volume of which the provider cannot tell whose data it holds. It never expires.
	Unconfirmed Reason = "unconfirmed"
	// Withheld keeps a volume that has come back, until no process from before has it open. The volume keeps its name.
	Withheld Reason = "withheld"
	// Filling keeps a new volume until a job has filled it. Meanwhile it has the name Hold.Name, which may be none.
	Filling Reason = "filling"
)

// SetAside reports whether a volume that is held for this reason has given up its name, and can be undeleted.
func (r Reason) SetAside() bool { return r == Trash || r == Superseded || r == Unconfirmed }

// Reshapes reports whether the reason is a request after which the volume's name is in service again.
func (r Reason) Reshapes() bool { return r == Resize || r == Rename || r == Revert || r == Move }

// Names reports whether the reason is a request that gives the volume Hold.Name.
func (r Reason) Names() bool { return r == Undelete || r == Rename }

// Request reports whether the provider is to act on the hold, and replace it.
func (r Reason) Request() bool { return r == Delete || r == Undelete || r == Purge || r.Reshapes() }

// Hold is one more reservation on a volume, to a role with a random name. No framework has that
// role, so Mesos offers the volume to none, and the provider can safely change or remove it.
type Hold struct {
	Reason Reason
	// Name is the name that Undelete or Rename gives the volume.
	Name               string
	Bytes              int64
	Snapshot, VolumeID string
	Job                string
	// Since is when the hold began, and Until when one for Trash ends.
	Since, Until time.Time
}

// HoldOf returns the hold that is in force: the latest, unless an earlier one is for Purge or Filling.
func HoldOf(r *mesos.Resource) (hold Hold) {
	for _, reservation := range r.GetReservations() {
		if labels := reservation.GetLabels(); isHold(reservation) && hold.Reason != Purge &&
			hold.Reason != Filling {
			hold = Hold{
				Reason: Reason(labels.Get(reasonLabel)), Name: labels.Get(newNameLabel),
				Since: parseTime(labels.Get(sinceLabel)), Until: parseTime(labels.Get(untilLabel)),
				Snapshot: labels.Get(snapshotLabel), VolumeID: labels.Get(volumeIDLabel), Job: labels.Get(jobLabel),
			}
			hold.Bytes, _ = strconv.ParseInt(labels.Get(sizeLabel), 10, 64)
		}
	}
	return hold
}

// Held reports whether the disk has a hold.
func Held(r *mesos.Resource) bool { return slices.ContainsFunc(r.GetReservations(), isHold) }

// Unheld returns a copy of the disk without its holds.
func Unheld(r *mesos.Resource) *mesos.Resource {
	unheld := r.Clone()
	unheld.Reservations = ownReservations(unheld)
	return unheld
}

// On returns a copy of the disk with the hold added. The role's name is made from random.
func (h Hold) On(r *mesos.Resource, random uint64) *mesos.Resource {
	labels := map[string]string{reasonLabel: string(h.Reason)}
	for key, text := range map[string]string{
		newNameLabel: h.Name, snapshotLabel: h.Snapshot, volumeIDLabel: h.VolumeID, jobLabel: h.Job,
	} {
		if text != "" {
			labels[key] = text
		}
	}
	if h.Bytes > 0 {
		labels[sizeLabel] = strconv.FormatInt(h.Bytes, 10)
	}
	for key, t := range map[string]time.Time{sinceLabel: h.Since, untilLabel: h.Until} {
		if !t.IsZero() {
			labels[key] = formatTime(t)
		}
	}
	parent := "stowage-"
	if last := r.LastReservation(); last != nil {
		parent = last.GetRole() + "/"
	}
	held := r.Clone()
	held.Reservations = append(held.Reservations, &mesos.Resource_ReservationInfo{
		Type:   mesos.Resource_ReservationInfo_DYNAMIC.Enum(),
		Role:   new(fmt.Sprintf("%s%s-%016x", parent, h.Reason, random)),
		Labels: mesos.LabelsOf(labels),
	})
	return held
}

func isHold(reservation *mesos.Resource_ReservationInfo) bool {
	return reservation.GetLabels().Get(reasonLabel) != ""
}

// IsStowages reports whether a reservation is a name or a hold.
func IsStowages(reservation *mesos.Resource_ReservationInfo) bool {
	return isHold(reservation) || reservation.GetLabels().Get(NameLabel) != ""
}
