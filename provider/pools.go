package provider

import (
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

// PoolUse is how one profile's capacity is spent, in bytes.
type PoolUse struct {
	// Free may be offered under other profiles too.
	Free int64
	// Provisioned and Trash are the sizes of volumes together with their snapshots.
	Provisioned, Trash int64
}

// Pools reports by profile, from memory. A pool that its volumes have used up is there too.
func (p *Provider) Pools() map[string]PoolUse {
	pools := map[string]PoolUse{}
	count := func(r *mesos.Resource, add func(*PoolUse)) {
		if profile := r.Source().GetProfile(); profile != "" {
			use := pools[profile]
			add(&use)
			pools[profile] = use
		}
	}
	for _, r := range p.ledger.Pools() {
		count(r, func(use *PoolUse) { use.Free += r.Bytes() })
	}
	for _, r := range p.ledger.Volumes() {
		bytes := p.volumes.Bytes(r) + p.volumes.Describe(r.VolumeID()).SnapshotBytes
		count(r, func(use *PoolUse) {
			if reason := naming.HoldOf(r).Reason; reason == naming.Trash || reason == naming.Purge {
				use.Trash += bytes
			} else {
				use.Provisioned += bytes
			}
		})
	}
	return pools
}
