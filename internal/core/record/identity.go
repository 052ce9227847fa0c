package record

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

// IdentityOf returns what a volume needs to come back as this disk, on any host.
func IdentityOf(disk *mesos.Resource, v *Volume) *Identity {
	kept := disk.Unallocated()
	if reason := naming.HoldOf(kept).Reason; reason == naming.Withheld || reason.Reshapes() {
		kept = naming.Unheld(kept)
	}
	source := kept.Source()
	kept.ProviderId, source.Id, source.Vendor, source.Metadata, source.Mount = nil, nil, nil, nil, nil
	for _, reservation := range kept.GetReservations() {
		if !naming.IsStowages(reservation) {
			reservation.Labels = nil
		}
	}
	if kept.IsPersistent() {
		// Each task chooses where it sees the volume.
		kept.Disk.Volume = nil
	}
	return &Identity{
		Disk: kept, Class: v.GetClass(), Imported: v.GetImported(), Lineage: v.GetLineage(), GrownBytes: v.GetGrownBytes(),
	}
}

// Encode gives equal bytes for equal identities.
func (i *Identity) Encode() []byte {
	// Its parts were all decoded from protobuf before, so this cannot fail.
	encoded, _ := proto.MarshalOptions{Deterministic: true, AllowPartial: true}.Marshal(i)
	return encoded
}

// DecodeIdentity fails with checkpoint.ErrDamaged for bytes that describe no volume.
func DecodeIdentity(encoded []byte) (*Identity, error) {
	identity := &Identity{}
	if err := proto.Unmarshal(encoded, identity); err != nil {
		return nil, fmt.Errorf("%w: %w", checkpoint.ErrDamaged, err)
	}
	if disk := identity.GetDisk(); disk.GetName() != "disk" || disk.Source() == nil || disk.Quantity() <= 0 ||
		identity.GetClass().GetCapability() == nil {
		return nil, fmt.Errorf("%w: the identity has no disk, size or capability", checkpoint.ErrDamaged)
	}
	return identity, nil
}
