package backups

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
)

// Restored is a restore's job, and the backups that it reads.
type Restored struct {
	Job     volumes.Job `json:"job"`
	Backups []Backup    `json:"backups"`
	// Disks are the new volumes, once the job has ended.
	Disks []cluster.Disk `json:"-"`
}

// Restore makes a volume from VOLUME or VOLUME@ID. The request's size and profile are by default the backup's.
func (c Client) Restore(ctx context.Context, request volumes.Request, from string, detach bool) (Restored, error) {
	if err := naming.CheckName(request.Name); err != nil {
		return Restored{}, err
	}
	b, err := c.find(ctx, from)
	if err != nil {
		return Restored{}, err
	}
	if err := c.CheckNameFree(ctx, request.Name, request.Force); err != nil {
		return Restored{}, err
	}
	plan := restoration{where: volumes.Where{Host: request.Host, Provider: request.Provider}}
	plan.add(b, backupapi.Restoration{
		Name: request.Name, Profile: cmp.Or(request.Profile, b.Profile), Bytes: cmp.Or(request.Bytes, b.Size),
	})
	return c.restore(ctx, plan, detach)
}

// restoration is some volumes to make on one provider.
type restoration struct {
	backups []Backup
	volumes []backupapi.Restoration
	where   volumes.Where
	// rank orders the hosts, and leaves out those for which it is negative. Nil takes any.
	rank func(*cluster.Host) int
}

func (r *restoration) add(b Backup, v backupapi.Restoration) {
	const mib = 1 << 20
	v.Policy, v.BackupID, v.Bytes = b.via, b.ID, int64(framework.SizeOf(v.Bytes).Float())*mib
	r.backups, r.volumes = append(r.backups, b), append(r.volumes, v)
}

// site returns the host as one that has every repository, if it is.
func (r *restoration) site(host *cluster.Host) (site Site, found bool) {
	for _, b := range r.backups {
		i := slices.IndexFunc(b.sites, func(site Site) bool { return site.Host.ID.GetValue() == host.ID.GetValue() })
		if i < 0 {
			return Site{}, false
		}
		site = b.sites[i]
	}
	return site, true
}

func (c Client) place(ctx context.Context, r restoration) (none cluster.Disk, _ error) {
	hosts, err := c.Cluster.HostsNamed(ctx, r.where.Host)
	if err != nil {
		return none, err
	}
	if hosts = slices.DeleteFunc(hosts, func(host *cluster.Host) bool { _, has := r.site(host); return !has }); len(hosts) == 0 {
		return none, fmt.Errorf("%s cannot read %s: stowage doctor says why, or the directory is another host's own",
			cmp.Or(r.where.Host, "any one host"), r.backups[0].Repository)
	}
	needs := map[string]int64{}
	for _, v := range r.volumes {
		needs[v.Profile] += v.Bytes
	}
	return c.PoolFor(ctx, hosts, r.where.Provider, needs, r.rank)
}

func (c Client) restore(ctx context.Context, r restoration, detach bool) (Restored, error) {
	restored := Restored{Backups: r.backups}
	pool, err := c.place(ctx, r)
	if err != nil {
		return restored, err
	}
	site, _ := r.site(pool.Host)
	restored.Job, err = c.PostJob(ctx, site.API, pool.Host, backupapi.RestoreRoute, backupapi.RestoreRequest{
		ID: uuid.NewString(), ProviderID: pool.GetProviderId().GetValue(), Principal: c.Cluster.Owner.Principal, Volumes: r.volumes,
	})
	if err != nil {
		return restored, err
	}
	if detach {
		return restored, c.AwaitNamesTaken(ctx, site.API, restored.Job)
	}
	if restored.Job, err = c.FollowJob(ctx, site.API, restored.Job); err != nil {
		return restored, err
	}
	restored.Disks, err = c.AwaitFilled(ctx, restored.Job)
	return restored, err
}
