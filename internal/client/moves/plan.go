// Package moves moves volumes to another host, profile or size, and empties a host.
package moves

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/node/moveapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/services"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// Client moves the volumes of one role.
type Client struct {
	*volumes.Client
	Warn cluster.Warn
	// BytesPerSecond is 0 for no limit.
	BytesPerSecond int64
	// Force moves a volume that may be a service's, while the scheduler cannot be asked.
	Force bool
}

// Move is volumes that go together, from one provider to one other.
type Move struct {
	// Member is set if the volumes are those of a member of a set, or of an NFS server.
	Member  string         `json:"member,omitempty"`
	Volumes []moveapi.Copy `json:"volumes"`
	From    string         `json:"from"`
	To      string         `json:"to"`
	// Remount is the NFS server whose clients must mount again, if any.
	Remount string `json:"remount,omitempty"`
	// Job is set once the move has begun.
	Job *volumes.Job `json:"job,omitempty"`

	// disks are in the order of Volumes.
	disks []cluster.Disk
	// pool is on the provider that gets the copies.
	pool cluster.Disk
}

// Title names what is moved, as in "volume media" or "db-0 (data-db-0, wal-db-0)".
func (m Move) Title() string {
	var names []string
	for _, v := range m.Volumes {
		names = append(names, v.Name)
	}
	switch list := strings.Join(names, ", "); {
	case m.Member != "":
		return fmt.Sprintf("%s (%s)", m.Member, list)
	case len(names) > 1:
		return "volumes " + list
	default:
		return "volume " + list
	}
}

// Bytes is the size of the copies together.
func (m Move) Bytes() (total int64) {
	for _, v := range m.Volumes {
		total += v.Bytes
	}
	return total
}

// noteMember leaves out a member that has been scaled away, since that has no task to stop.
func (m *Move) noteMember(uses volumes.Uses, volume string) {
	if use, used := schedulerapi.UseOf(uses.Services(), volume); used && !use.Dormant {
		if m.Member = use.Member; use.Kind == spec.KindNFS {
			m.Remount = use.Service
		}
	}
}

func (m Move) needs() map[string]int64 {
	needs := map[string]int64{}
	for _, v := range m.Volumes {
		needs[v.Profile] += v.Bytes
	}
	return needs
}

func (c Client) services() services.Client {
	return services.Client{Cluster: c.Cluster, Progress: c.Progress}
}

// companions returns a volume, and after it the others on its host that the same member has.
func (c Client) companions(d cluster.Disk, uses volumes.Uses) []cluster.Disk {
	together := []cluster.Disk{d}
	if use, used := schedulerapi.UseOf(uses.Services(), naming.Of(d.Resource)); used {
		for _, other := range c.named(d.Host) {
			its, _ := schedulerapi.UseOf(uses.Services(), naming.Of(other.Resource))
			if its.Member == use.Member && !other.Same(d.Resource) {
				together = append(together, other)
			}
		}
	}
	return together
}

// named returns the role's volumes on a host that Stowage has named.
func (c Client) named(host *cluster.Host) []cluster.Disk {
	return slices.DeleteFunc(cluster.Disks([]*cluster.Host{host}), func(d cluster.Disk) bool {
		return !c.Cluster.Owner.Owns(d.Resource) || !framework.Labelled(d.Resource) || d.Outranked()
	})
}

// describe makes a move of the disks as they are, with no target yet.
func (c Client) describe(ctx context.Context, disks []cluster.Disk, uses volumes.Uses) (Move, error) {
	first := disks[0]
	m := Move{From: first.Host.Name, disks: disks}
	m.noteMember(uses, naming.Of(first.Resource))
	if err := uses.Doubt(first); err != nil && !c.Force {
		return m, fmt.Errorf("%w\nTo move it all the same, by itself, add --force", err)
	}
	for _, d := range disks {
		if err := c.CheckMovable(ctx, d, m.Member != ""); err != nil {
			return m, err
		}
		if d.Provider != first.Provider {
			return m, fmt.Errorf("%s and %s go together, but have different providers: first move one beside the other, "+
				"with --to %s and --profile or --to-provider", volumes.Title(first), volumes.Title(d), d.Host.Name)
		}
		m.Volumes = append(m.Volumes, moveapi.Copy{
			Name: naming.Of(d.Resource), Role: d.OwnerRole(), Principal: c.Cluster.Owner.Principal, Profile: d.Source().GetProfile(),
			Bytes: wholeMiB(max(d.Bytes(), c.Cluster.Detail(ctx, d).Bytes)),
		})
	}
	return m, nil
}

func wholeMiB(bytes int64) int64 {
	return mesos.Scalar("disk", framework.SizeOf(bytes).Float()).Bytes()
}

// checkSize refuses a size that the move's first volume is known not to do with.
func (c Client) checkSize(ctx context.Context, m Move, bytes int64, uses volumes.Uses) error {
	d, has := m.disks[0], m.Volumes[0]
	if bytes >= has.Bytes {
		return nil
	}
	if d.Source().GetType() == mesos.Resource_DiskInfo_Source_BLOCK {
		return fmt.Errorf("%s is a block device of %s, and cannot shrink", volumes.Title(d), size.Format(has.Bytes))
	}
	if used := c.Cluster.Detail(ctx, d).UsedBytes; used != nil && *used > bytes {
		return fmt.Errorf("%s holds %s, which does not fit in %s", volumes.Title(d), size.Format(*used), size.Format(bytes))
	}
	for _, service := range uses.Services() {
		if service.Spec == nil {
			continue
		}
		ordinal, owned := service.Spec.Owner(has.Name)
		for _, v := range service.Spec.Volumes(ordinal) {
			if owned && v.Name == has.Name && int64(v.Size) > bytes {
				return fmt.Errorf("the spec of %s asks for %s, so %s would grow again at once", service.Name, v.Size, volumes.Title(d))
			}
		}
	}
	return nil
}

// place finds the move a pool on one of the hosts. Planned has the agents of the members that move before it.
func (c Client) place(ctx context.Context, m *Move, hosts []*cluster.Host, provider string, planned map[string]string) (err error) {
	var places schedulerapi.Places
	if m.Member != "" {
		scheduler, err := c.Cluster.Scheduler(ctx)
		if err != nil {
			return err
		}
		if places, err = scheduler.Places(ctx, schedulerapi.PlacesQuery{Member: m.Member, Planned: planned}); err != nil {
			return err
		}
	}
	var obstacle string
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(host *cluster.Host) bool {
		own := places[host.ID.GetValue()].Obstacle
		obstacle = cmp.Or(obstacle, own)
		return own != ""
	})
	if len(hosts) == 0 {
		return errors.New(cmp.Or(obstacle, "no other host takes volumes"))
	}
	m.pool, err = c.PoolFor(ctx, hosts, provider, m.needs(), func(host *cluster.Host) int { return places[host.ID.GetValue()].Peers })
	if err != nil {
		return fmt.Errorf("%w%s%s", err, strings.TrimSuffix("; "+obstacle, "; "), c.TrashHint(hosts))
	}
	m.To = m.pool.Host.Name
	return nil
}
