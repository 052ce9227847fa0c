package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/framework"
)

// Pool is the capacity that one provider has for one profile and role. Sizes are in bytes.
type Pool struct {
	Host     string `json:"host"`
	Provider string `json:"provider"`
	Profile  string `json:"profile"`
	// Role is "" for capacity that is not reserved.
	Role string `json:"role"`
	Free int64  `json:"free"`
	// Provisioned is the size of the pool's Volumes together, with their snapshots.
	Provisioned int64 `json:"provisioned"`
	Volumes     int   `json:"volumes"`
	// Trash is the size of the deleted volumes, which count as neither free nor provisioned.
	Trash int64 `json:"trash"`
}

// Pools sums up the disks by profile, as Mesos has them. A pool that its volumes have used up is listed too.
func Pools(hosts []*Host) []Pool { return sumPools(hosts, nil) }

// Pools also asks the hosts for what Mesos does not know: snapshots, and the growth of volumes in use.
func (c *Cluster) Pools(ctx context.Context, hosts []*Host) []Pool {
	return sumPools(hosts, c.details(ctx, onlyVolumes(Disks(hosts))))
}

func sumPools(hosts []*Host, details map[VolumeKey]node.Volume) []Pool {
	sums := map[Pool]*Pool{}
	for _, d := range Disks(hosts) {
		key := Pool{Host: d.Host.Name, Provider: d.Provider.Info.GetName(), Profile: d.Source().GetProfile()}
		if key.Profile == "" {
			continue
		}
		free := d.IsPool() && !framework.Labelled(d.Resource)
		// A volume counts toward the pool that it came from, whatever has reserved it since.
		reservations := d.Provider.Info.GetDefaultReservations()
		if free {
			reservations = d.GetReservations()
		}
		if n := len(reservations); n > 0 {
			key.Role = reservations[n-1].GetRole()
		}
		if sums[key] == nil {
			sums[key] = new(key)
		}
		detail := details[KeyOf(d.Resource)]
		charged := max(d.Bytes(), detail.Bytes) + detail.SnapshotBytes
		switch sum := sums[key]; {
		case free:
			sum.Free += d.Bytes()
		case d.InTrash():
			sum.Trash += charged
		default:
			sum.Provisioned += charged
			sum.Volumes++
		}
	}
	var pools []Pool
	for _, pool := range sums {
		pools = append(pools, *pool)
	}
	slices.SortFunc(pools, func(a, b Pool) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Provider, b.Provider),
			cmp.Compare(a.Profile, b.Profile), cmp.Compare(a.Role, b.Role))
	})
	return pools
}
