package provider

import (
	"time"

	"github.com/stowage/stowage/internal/core/naming"
)

// NamedVolume is a finished volume that has its name. Its Lineage is empty until something has needed one.
type NamedVolume struct {
	ID, Name, Role, Lineage string
	// Named is when it got the name, or zero if that is not known.
	Named time.Time
}

// NamedVolumes returns the volumes that a job may read.
func (p *Provider) NamedVolumes() (named []NamedVolume) {
	for _, r := range p.ledger.Volumes() {
		if id := r.VolumeID(); naming.Of(r) != "" && p.checkSettled(id, false) == nil {
			named = append(named, NamedVolume{
				ID: id, Name: naming.Of(r), Role: naming.OwnerRole(r), Lineage: p.volumes.Lineage(id), Named: naming.NamedAt(r),
			})
		}
	}
	return named
}
