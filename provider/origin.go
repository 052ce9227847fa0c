package provider

import (
	"fmt"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

// originOf is what a part of a pool is to become a copy of, or nil. Only a volume's own role can have a copy of it.
func (p *Provider) originOf(part *mesos.Resource) (*record.Origin, error) {
	asked := naming.OriginOf(part)
	if asked.VolumeID == "" || !part.IsPool() {
		return nil, nil
	}
	source := p.ledger.Volume(asked.VolumeID)
	if source == nil || naming.OwnerRole(source) != naming.OwnerRole(part) {
		return nil, fmt.Errorf("role %s has no volume with the ID %.130q to copy", naming.OwnerRole(part), asked.VolumeID)
	}
	if err := p.checkSettled(asked.VolumeID, asked.Snapshot != ""); err != nil {
		return nil, err
	}
	origin := &record.Origin{VolumeId: asked.VolumeID, MaxFreezeNanos: int64(asked.MaxFreeze)}
	bytes := p.volumes.Bytes(source)
	if asked.Snapshot != "" {
		snapshot, err := p.snapshotOf(source, asked.Snapshot)
		if err != nil {
			return nil, err
		}
		origin.SnapshotId, bytes = snapshot.GetId(), snapshot.GetBytes()
	}
	switch profile := source.Source().GetProfile(); {
	case part.Source().GetProfile() != profile:
		return nil, fmt.Errorf("a copy of volume %s must have its profile, %s", naming.Of(source), profile)
	case part.Bytes() < bytes:
		return nil, fmt.Errorf("a copy of volume %s needs at least %s", naming.Of(source), size.Format(bytes))
	}
	return origin, nil
}

// contentsOf returns the IDs of the volumes whose contents an operation copies or erases.
func contentsOf(op *record.Operation) (ids []string) {
	if origin := op.GetOrigin(); origin != nil {
		return []string{origin.GetVolumeId()}
	}
	if op.GetInfo().GetType() != mesos.Offer_Operation_CREATE_DISK {
		for _, l := range lanesOf(op.GetInfo().Consumed()...) {
			ids = append(ids, l.volumeID)
		}
	}
	return ids
}
