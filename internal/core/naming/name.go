// Package naming reads and writes what Stowage keeps in a disk's reservations: the volume's
// name, and the holds that keep a volume from being used. Providers, the command line and the
// scheduler all see these through Mesos, so they need no other channel to agree.
package naming

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/stowage/stowage/mesos"
)

const (
	// NameLabel holds a volume's name, from before it has a disk until it is removed.
	NameLabel = "stowage.volume"
	// namedLabel holds when the name was given. Of two volumes with one name, it tells which came later.
	namedLabel = "stowage.named"
	// MaxNameLength is the longest name of a volume.
	MaxNameLength = 128
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// CheckName refuses a name that a new volume may not have.
func CheckName(name string) error {
	if len(name) > MaxNameLength {
		return fmt.Errorf("the volume name %.20q... has %d characters, and the limit is %d", name, len(name), MaxNameLength)
	}
	if !namePattern.MatchString(name) {
		return fmt.Errorf("the volume name %q must start with a letter or digit, and hold only those, '.', '_' and '-'",
			name)
	}
	return nil
}

// Labels are those of the reservation that gives a volume its name.
func Labels(name string, now time.Time) *mesos.Labels {
	return mesos.LabelsOf(map[string]string{NameLabel: name, namedLabel: formatTime(now)})
}

// Reservation is the disk's last reservation that is not a hold, or nil. Its role owns the disk.
func Reservation(r *mesos.Resource) *mesos.Resource_ReservationInfo {
	if own := ownReservations(r); len(own) > 0 {
		return own[len(own)-1]
	}
	return nil
}

// Labelled reports whether Stowage gave the disk a name. A volume that another framework made has none.
func Labelled(r *mesos.Resource) bool { return Reservation(r).GetLabels().Get(NameLabel) != "" }

// Of is the name that the disk was given, or else its persistence ID, or "". It ignores holds,
// so a volume in the trash still has the name under which it was deleted.
func Of(r *mesos.Resource) string {
	if Labelled(r) {
		return Reservation(r).GetLabels().Get(NameLabel)
	}
	return r.GetDisk().GetPersistence().GetId()
}

// NamedAt is when the disk got its name. It is the zero time for names from before that was noted.
func NamedAt(r *mesos.Resource) time.Time {
	return parseTime(Reservation(r).GetLabels().Get(namedLabel))
}

// Renamed returns a copy of the disk, without holds, that has just been given the name.
func Renamed(r *mesos.Resource, name string, now time.Time) *mesos.Resource {
	renamed := Unheld(r)
	if Labelled(renamed) {
		renamed.LastReservation().Labels = Labels(name, now)
	}
	if renamed.IsPersistent() && name != renamed.GetDisk().GetPersistence().GetId() {
		renamed.Disk.Persistence.Id = &name
		renamed.Disk.Volume = &mesos.Volume{ContainerPath: &name, Mode: mesos.Volume_RW.Enum()}
	}
	return renamed
}

func ownReservations(r *mesos.Resource) []*mesos.Resource_ReservationInfo {
	if first := slices.IndexFunc(r.GetReservations(), isHold); first >= 0 {
		return r.GetReservations()[:first]
	}
	return r.GetReservations()
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// parseTime gives the zero time for a label that is absent or is not a time.
func parseTime(text string) time.Time {
	t, _ := time.Parse(time.RFC3339Nano, text)
	return t
}
