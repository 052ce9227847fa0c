package status

import (
	"cmp"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/claim"
)

// Space is how some capacity is spent, in bytes.
type Space struct {
	// Volumes is their sizes together, and Written the part of that which is known to hold data.
	Volumes, Written       int64
	Snapshots, Trash, Free int64
}

func (s Space) Total() int64 { return s.Volumes + s.Snapshots + s.Trash + s.Free }

// Plus adds two spaces that share nothing.
func (s Space) Plus(o Space) Space {
	return Space{s.Volumes + o.Volumes, s.Written + o.Written, s.Snapshots + o.Snapshots, s.Trash + o.Trash, s.Free + o.Free}
}

// SpaceOf is what one volume takes.
func SpaceOf(v cluster.Volume) Space {
	if !v.Deleted.IsZero() {
		return Space{Trash: v.Size + v.SnapshotSize}
	}
	s := Space{Volumes: v.Size, Snapshots: v.SnapshotSize}
	if v.Used != nil {
		s.Written = min(*v.Used, v.Size)
	}
	return s
}

// Storage is what some pools draw on together: the disks of a drive group, or else a plugin's own space.
type Storage struct {
	Provider, Group string
	Devices         []DeviceUse
	Space           Space
	Pools           []PoolUse
}

// DeviceUse is one disk's part of a Storage. Only a disk of a pool has a Space, since a volume is wholly on one of those.
type DeviceUse struct {
	deviceapi.Device
	Space Space
}

// PoolUse is one profile's part of a Storage. Profile is "" for the volumes that have none.
type PoolUse struct {
	Profile string
	Space   Space
	Volumes []cluster.Volume
}

// Capacity sorts a host's volumes and free space into storage and pools.
func (r Report) Capacity(volumes []cluster.Volume) (total Space, all []*Storage) {
	storageOf := func(provider, group string) *Storage {
		i := slices.IndexFunc(all, func(s *Storage) bool { return s.Provider == provider && s.Group == group })
		if i < 0 {
			i, all = len(all), append(all, &Storage{Provider: provider, Group: group})
		}
		return all[i]
	}
	poolOf := func(provider, group, profile string) *PoolUse {
		s := storageOf(provider, cmp.Or(group, r.groupOf(profile)))
		i := slices.IndexFunc(s.Pools, func(p PoolUse) bool { return p.Profile == profile })
		if i < 0 {
			i, s.Pools = len(s.Pools), append(s.Pools, PoolUse{Profile: profile})
		}
		return &s.Pools[i]
	}
	for _, pool := range cluster.Pools([]*cluster.Host{r.Host}) {
		poolOf(pool.Provider, "", pool.Profile).Space.Free += pool.Free
	}
	groups, spaces := map[string]string{}, map[string]Space{}
	for _, d := range r.Devices {
		if d.Claim != nil {
			for _, id := range d.Claim.VolumeIDs {
				groups[id] = d.ClaimedBy
			}
		}
	}
	for _, v := range volumes {
		spaces[v.ID] = SpaceOf(v)
		pool := poolOf(v.Provider, groups[v.ID], v.Profile)
		if pool.Space = pool.Space.Plus(SpaceOf(v)); v.Deleted.IsZero() {
			pool.Volumes = append(pool.Volumes, v)
		}
	}
	for _, d := range r.Devices {
		if d.Claim != nil {
			s := storageOf(strings.TrimPrefix(d.Claim.Provider, providerconfig.ProviderType+"."), d.ClaimedBy)
			s.Devices = append(s.Devices, useOf(d, spaces))
		}
	}
	for _, s := range all {
		var free int64
		for _, pool := range s.Pools {
			s.Space, free = s.Space.Plus(pool.Space), max(free, pool.Space.Free)
		}
		// Each of the pools is offered the same free space.
		s.Space.Free = free
		total = total.Plus(s.Space)
	}
	slices.SortFunc(all, func(a, b *Storage) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Group, b.Group))
	})
	return total, all
}

func useOf(d deviceapi.Device, volumes map[string]Space) DeviceUse {
	use := DeviceUse{Device: d}
	if d.Claim.Use == drivegroup.Pool && len(d.Claim.VolumeIDs) == d.Claim.Volumes && !d.Missing {
		for _, id := range d.Claim.VolumeIDs {
			use.Space = use.Space.Plus(volumes[id])
		}
		use.Space.Free = max(d.Size-use.Space.Total(), 0)
	}
	return use
}

func (r Report) groupOf(profile string) string {
	if i := slices.IndexFunc(r.Profiles, func(p node.Profile) bool { return p.Name == profile }); i >= 0 {
		return r.Profiles[i].Parameters[claim.GroupParameter]
	}
	return ""
}
