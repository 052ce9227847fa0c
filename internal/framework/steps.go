package framework

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

// Stage is how far a named disk has come. It is all in the resource, so anyone can resume from it.
type Stage int

const (
	// Reserved is a part of a pool, or a pre-existing volume, that has only its name.
	Reserved Stage = iota
	// Provisioned is a MOUNT disk that is not a persistent volume.
	Provisioned
	// Complete is a persistent volume, or a BLOCK disk, which Mesos cannot make persistent.
	Complete
)

// StageOf returns the stage of a named disk.
func StageOf(r *mesos.Resource) Stage {
	switch {
	case r.IsPersistent() || r.Source().GetType() == mesos.Resource_DiskInfo_Source_BLOCK:
		return Complete
	case r.Source().GetType() == mesos.Resource_DiskInfo_Source_MOUNT:
		return Provisioned
	default:
		return Reserved
	}
}

// Goal is what a named disk is to become. The zero value is a persistent volume of its pool's profile.
type Goal struct {
	// Profile is used only for a pre-existing volume, which has none.
	Profile string
	Block   bool
}

// Name is the first step: it reserves an offered disk, under a name, to the role that it was offered to.
// Cut a pool to size first, with WithQuantity.
func (o Owner) Name(offered *mesos.Resource, name string, now time.Time) *mesos.Offer_Operation {
	named := offered.Clone()
	named.Reservations = append(named.Reservations,
		o.Reservation(offered.GetAllocationInfo().GetRole(), naming.Labels(name, now)))
	return &mesos.Offer_Operation{
		Type:    mesos.Offer_Operation_RESERVE.Enum(),
		Reserve: &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{named}},
	}
}

// Reservation returns a dynamic reservation in the name of the owner's principal.
func (o Owner) Reservation(role string, labels *mesos.Labels) *mesos.Resource_ReservationInfo {
	return &mesos.Resource_ReservationInfo{
		Type:      mesos.Resource_ReservationInfo_DYNAMIC.Enum(),
		Role:      &role,
		Principal: o.principal(),
		Labels:    labels,
	}
}

// Advance returns the next step for an offered, named disk: CREATE_DISK, then CREATE, then nil.
func (o Owner) Advance(offered *mesos.Resource, goal Goal) *mesos.Offer_Operation {
	switch StageOf(offered) {
	case Reserved:
		create := &mesos.Offer_Operation_CreateDisk{
			Source:     offered,
			TargetType: mesos.Resource_DiskInfo_Source_MOUNT.Enum(),
		}
		if goal.Block {
			create.TargetType = mesos.Resource_DiskInfo_Source_BLOCK.Enum()
		}
		if offered.Source().GetProfile() == "" {
			create.TargetProfile = &goal.Profile
		}
		return &mesos.Offer_Operation{Type: mesos.Offer_Operation_CREATE_DISK.Enum(), CreateDisk: create}
	case Provisioned:
		name := NameOf(offered)
		volume := MountedAt(offered, name)
		volume.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: &name, Principal: o.principal()}
		return &mesos.Offer_Operation{
			Type:   mesos.Offer_Operation_CREATE.Enum(),
			Create: &mesos.Offer_Operation_Create{Volumes: []*mesos.Resource{volume}},
		}
	default:
		return nil
	}
}

// Retreat returns the next step in removing an offered, labelled disk: DESTROY, then DESTROY_DISK,
// then UNRESERVE. A pre-existing volume that has only its name loses the name and keeps its data.
func Retreat(offered *mesos.Resource) *mesos.Offer_Operation {
	switch {
	case offered.IsPersistent():
		return &mesos.Offer_Operation{
			Type:    mesos.Offer_Operation_DESTROY.Enum(),
			Destroy: &mesos.Offer_Operation_Destroy{Volumes: []*mesos.Resource{offered}},
		}
	case StageOf(offered) == Reserved:
		return &mesos.Offer_Operation{
			Type:      mesos.Offer_Operation_UNRESERVE.Enum(),
			Unreserve: &mesos.Offer_Operation_Unreserve{Resources: []*mesos.Resource{offered}},
		}
	default:
		return &mesos.Offer_Operation{
			Type:        mesos.Offer_Operation_DESTROY_DISK.Enum(),
			DestroyDisk: &mesos.Offer_Operation_DestroyDisk{Source: offered},
		}
	}
}

// MountedAt returns a copy of a volume that a task will find at path in its sandbox.
func MountedAt(volume *mesos.Resource, path string) *mesos.Resource {
	mounted := volume.Clone()
	mounted.Disk.Volume = &mesos.Volume{ContainerPath: &path, Mode: mesos.Volume_RW.Enum()}
	return mounted
}

// WithID gives an operation a fresh ID, without which its framework hears nothing of the outcome.
func WithID(op *mesos.Offer_Operation) *mesos.Offer_Operation {
	op.Id = &mesos.OperationID{Value: new(uuid.NewString())}
	return op
}

// Concerns reports whether an operation works on the owner's volume of that name.
func (o Owner) Concerns(op *mesos.Offer_Operation, name string) bool {
	for _, r := range slices.Concat(op.Converted(), op.Consumed()) {
		if r = r.Upgraded(); NameOf(r) == name && o.Owns(r) {
			return true
		}
	}
	return false
}

// DefaultProfile picks, from the profiles that a cluster has, the one for a volume that names none:
// the one called default, or the only one.
func DefaultProfile(profiles []string) (string, error) {
	profiles = slices.Compact(slices.Sorted(slices.Values(profiles)))
	switch {
	case len(profiles) == 0:
		return "", errors.New("no provider has a storage pool")
	case slices.Contains(profiles, "default"):
		return "default", nil
	case len(profiles) > 1:
		return "", fmt.Errorf("no profile is called default, so name one of these: %s", strings.Join(profiles, ", "))
	default:
		return profiles[0], nil
	}
}

// SizeOf rounds a volume's size up to a whole MiB, which Mesos counts exactly.
func SizeOf(bytes int64) mesos.Quantity {
	const mib = 1 << 20
	return mesos.Quantity(((bytes-1)/mib + 1) * 1000)
}
