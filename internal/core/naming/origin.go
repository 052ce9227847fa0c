package naming

import (
	"fmt"
	"strings"
	"time"

	"github.com/stowage/stowage/mesos"
)

const (
	originVolumeLabel   = "stowage.origin.volume"
	originSnapshotLabel = "stowage.origin.snapshot"
	originFreezeLabel   = "stowage.origin.max-freeze"
	// MaxSnapshotNameLength leaves room for a snapshot's lineage within the 128 bytes that CSI allows a name.
	MaxSnapshotNameLength = 63
)

// Origin is what a volume that is being made is to be a copy of. The zero value asks for an empty one.
type Origin struct {
	VolumeID string
	// Snapshot is the name of one of that volume's snapshots, or "" for the volume as it is.
	Snapshot string
	// MaxFreeze is how long the volume's writers may be kept waiting. Zero leaves that to the plugin.
	MaxFreeze time.Duration
}

// Mark adds the origin to the reservation that names a disk.
func (o Origin) Mark(reservation *mesos.Resource_ReservationInfo) {
	if o.VolumeID == "" {
		return
	}
	labels := reservation.GetLabels().Map()
	labels[originVolumeLabel] = o.VolumeID
	if o.Snapshot != "" {
		labels[originSnapshotLabel] = o.Snapshot
	}
	if o.MaxFreeze > 0 {
		labels[originFreezeLabel] = o.MaxFreeze.String()
	}
	reservation.Labels = mesos.LabelsOf(labels)
}

// OriginOf reads what Mark wrote. Mesos authorises no label, so the reader must check who owns the origin.
func OriginOf(r *mesos.Resource) Origin {
	labels := Reservation(r).GetLabels()
	limit, _ := time.ParseDuration(labels.Get(originFreezeLabel))
	return Origin{VolumeID: labels.Get(originVolumeLabel), Snapshot: labels.Get(originSnapshotLabel), MaxFreeze: limit}
}

// OwnerRole is the role whose volume the disk is. A name may sit one role below that.
func OwnerRole(r *mesos.Resource) string {
	return strings.TrimSuffix(Reservation(r).GetRole(), "/volumes")
}

// CheckSnapshotName refuses a name that a new snapshot may not have.
func CheckSnapshotName(name string) error {
	if len(name) > MaxSnapshotNameLength {
		return fmt.Errorf("the snapshot name %.20q... has %d characters, and the limit is %d",
			name, len(name), MaxSnapshotNameLength)
	}
	if !namePattern.MatchString(name) {
		return fmt.Errorf("the snapshot name %q must start with a letter or digit, and hold only those, '.', '_' and '-'", name)
	}
	return nil
}
