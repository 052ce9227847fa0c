package naming

import (
	"time"

	"github.com/stowage/stowage/mesos"
)

const movedFromLabel = "stowage.moved-from"

// Inherited is Renamed for the copy that a move has made. It notes the ID of the volume that had the name.
func Inherited(r *mesos.Resource, name string, now time.Time, from string) *mesos.Resource {
	heir := Renamed(r, name, now)
	labels := heir.LastReservation().GetLabels().Map()
	labels[movedFromLabel] = from
	heir.LastReservation().Labels = mesos.LabelsOf(labels)
	return heir
}

// MovedFrom is the ID of the volume from which a move gave this one its present name, or "".
func MovedFrom(r *mesos.Resource) string { return Reservation(r).GetLabels().Get(movedFromLabel) }
