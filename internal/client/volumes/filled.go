package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
)

// These serve a volume that a job of its provider makes and fills, where no framework takes a step.

// CheckNameFree refuses a name that a volume has, or without force may have out of sight.
func (c *Client) CheckNameFree(ctx context.Context, name string, force bool) error {
	guard := nameGuard{force: force}
	return replanning(ctx, func() error {
		hosts, err := c.Cluster.Hosts(ctx)
		if err != nil {
			return err
		}
		for _, d := range Named(c.Cluster.Owner, hosts, name) {
			if d.Hold().Reason == naming.Filling {
				return refuseFilling(d)
			} else if d.Host.Connected || !force {
				return fmt.Errorf("volume %q exists already, on %s: choose another name, or remove it first", name, d.Host.Name)
			}
		}
		return guard.check(ctx, c, hosts, name)
	})
}

// PoolFor returns a pool of a provider that has so many bytes free of each profile. It takes a host of the lowest rank
// that is not negative, and of those the one with the most room. The provider's name and rank may be unset.
func (c *Client) PoolFor(
	ctx context.Context, hosts []*cluster.Host, provider string, needs map[string]int64, rank func(*cluster.Host) int,
) (none cluster.Disk, _ error) {
	if rank == nil {
		rank = func(*cluster.Host) int { return 0 }
	}
	poolOn := func(hosts []*cluster.Host, provider string) (pool cluster.Disk, err error) {
		for _, profile := range slices.Sorted(maps.Keys(needs)) {
			request := Request{Profile: profile, Bytes: needs[profile], Provider: provider}
			if pool, err = (&creation{Client: c, Request: request}).source(ctx, hosts); err != nil {
				return pool, err
			}
			hosts, provider = []*cluster.Host{pool.Host}, pool.Provider.Info.GetName()
		}
		return pool, nil
	}
	byRank := map[int][]*cluster.Host{}
	for _, host := range hosts {
		if r := rank(host); r >= 0 {
			byRank[r] = append(byRank[r], host)
		}
	}
	var shortage error
	for _, r := range slices.Sorted(maps.Keys(byRank)) {
		pool, err := poolOn(byRank[r], provider)
		// The host with the most room of one profile may lack another.
		for i := 0; err != nil && len(needs) > 1 && i < len(byRank[r]); i++ {
			pool, err = poolOn(byRank[r][i:i+1], provider)
		}
		if err == nil {
			return pool, nil
		}
		shortage = cmp.Or(shortage, err)
	}
	return none, cmp.Or(shortage, errors.New("no host that is in reach meets the placement"))
}

// PostJob sends a request that begins a job, and that is safe to repeat.
func (c *Client) PostJob(ctx context.Context, admin *node.Client, host *cluster.Host, route string, request any) (Job, error) {
	job := Job{Host: host.Name}
	err := c.outlastingHost(ctx, job.Host, func() error { return admin.Do(ctx, http.MethodPost, route, request, &job.Job) })
	return job, err
}

// shownOf returns those of a job's volumes that the master shows.
func (c *Client) shownOf(ctx context.Context, job node.Job) ([]cluster.Disk, error) {
	hosts, err := c.Cluster.Hosts(ctx)
	return slices.DeleteFunc(cluster.Disks(hosts), func(d cluster.Disk) bool {
		return !slices.Contains(job.VolumeIDs, d.VolumeID()) || d.Provider.Info.GetName() != job.Provider ||
			!slices.Contains(job.Volumes, naming.Of(d.Resource)) || !d.Host.Connected
	}), err
}

// AwaitNamesTaken returns once the master shows the volumes that a job is filling, or the job has ended.
func (c *Client) AwaitNamesTaken(ctx context.Context, admin *node.Client, job Job) error {
	return replanning(ctx, func() (err error) {
		if job.Job, err = admin.AwaitJob(ctx, job.ID); err != nil {
			return err
		}
		if !job.Ended.IsZero() && job.State != node.JobDone {
			return &JobError{job}
		}
		shown, err := c.shownOf(ctx, job.Job)
		if err == nil && len(shown) < len(job.Volumes) {
			return c.wait("the master to show the new volume")
		}
		return err
	})
}

// AwaitFilled returns the volumes of a job that has ended, once the master shows them in service.
func (c *Client) AwaitFilled(ctx context.Context, job Job) (disks []cluster.Disk, err error) {
	err = replanning(ctx, func() error {
		disks, err = c.shownOf(ctx, job.Job)
		filling := slices.ContainsFunc(disks, func(d cluster.Disk) bool { return d.Hold().Reason == naming.Filling })
		if err == nil && (filling || len(disks) < len(job.VolumeIDs)) {
			return c.wait("the master to show the new volume")
		}
		return err
	})
	return disks, err
}
