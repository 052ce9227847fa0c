package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// reshapeTries bounds the holds that come to nothing without a failed job to say why, as one that crosses an update does.
const reshapeTries = 3

const (
	// sizesPatience is short, because every run waits for it where a host's admin API is behind a firewall.
	sizesPatience = time.Second
	catchUpLimit  = 30 * time.Second
)

var errNoEffect = errors.New("the provider left it as it was")

// Resized is the outcome of Resize.
type Resized struct {
	Disk cluster.Disk
	// Job is empty if the volume was idle and the command waited, or if it had that size already.
	Job Job
	// From and To are true sizes in bytes. Mesos' figure is the Disk's.
	From, To int64
}

// Resize grows a volume, in use or not. If it is idle, Mesos' figure follows at once.
func (c *Client) Resize(ctx context.Context, name string, bytes int64, where Where, detach bool) (r Resized, err error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return r, err
	}
	if r.Disk, err = c.findWhole(hosts, name, where); err != nil {
		return r, err
	}
	r.From = max(r.Disk.Bytes(), c.Cluster.Detail(ctx, r.Disk).Bytes)
	if r.To = r.Disk.WithQuantity(framework.SizeOf(bytes)).Bytes(); r.To < r.From {
		return r, fmt.Errorf("%s has %s, and a volume cannot shrink to %s", Title(r.Disk), size.Format(r.From), size.Format(r.To))
	}
	if r.To == r.Disk.Bytes() {
		return r, nil
	}
	// A volume whose task has just ended may be allocated for a moment more.
	inUse := detach || allocated(r.Disk) && (r.To > r.From || c.refuseInUse(ctx, r.Disk) != nil) || r.Disk.Hold().Reason == naming.Withheld
	if !inUse {
		var after cluster.Disk
		after, err = c.reshape(ctx, r.Disk, naming.Hold{Reason: naming.Resize, Bytes: r.To})
		if inUse = errors.Is(err, ErrInUse); err == nil {
			r.Disk, r.To = after, after.Bytes()
		}
	}
	if inUse {
		r.Job, err = c.StartJob(ctx, node.JobRequest{Kind: node.Grow, Bytes: r.To}, detach, r.Disk)
	}
	if err != nil {
		err = fmt.Errorf("cannot grow %s to %s: %w", Title(r.Disk), size.Format(r.To), err)
	}
	return r, err
}

// tellGrownSizes lets Mesos' figures follow, for the volumes that grew while a task had them. If that fails, they wait
// for the next occasion.
func (c *Client) tellGrownSizes(ctx context.Context, host *cluster.Host, used []*mesos.Resource) {
	asking, cancel := context.WithTimeout(ctx, sizesPatience)
	defer cancel()
	admin, err := c.Cluster.Admin(asking, host)
	if err != nil {
		return
	}
	listed, _ := admin.VolumesWithoutUse(asking)
	for _, v := range listed {
		grown := slices.ContainsFunc(used, func(r *mesos.Resource) bool {
			return cluster.KeyOf(r) == cluster.VolumeKey{ProviderID: v.ProviderID, VolumeID: v.ID} && r.Bytes() < v.Bytes
		})
		if grown {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), catchUpLimit)
			_, _ = c.Resize(ctx, v.Name, v.Bytes, Where{host.ID.GetValue(), v.Provider}, false)
			cancel()
		}
	}
}

// reshape sends a hold that starts a job, and returns the volume that has the name afterwards.
func (c *Client) reshape(ctx context.Context, d cluster.Disk, hold naming.Hold) (cluster.Disk, error) {
	earlier, _ := c.lastHeldJob(ctx, d)
	for try := 1; ; try++ {
		after, err := c.request(ctx, d, hold)
		if !errors.Is(err, errNoEffect) {
			return after, err
		}
		job, unknown := c.lastHeldJob(ctx, d)
		switch {
		case job.ID != earlier.ID && job.Message != "":
			return d, &JobError{Job{job, d.Host.Name}}
		case try == reshapeTries && unknown != nil:
			return d, fmt.Errorf("%w, and cannot be asked why: %w", err, unknown)
		case try == reshapeTries:
			return d, fmt.Errorf("%w; its log on %s says why", err, d.Host.Name)
		}
	}
}

func (c *Client) lastHeldJob(ctx context.Context, d cluster.Disk) (node.Job, error) {
	ctx, cancel := context.WithTimeout(ctx, farewellLimit)
	defer cancel()
	admin, err := c.Cluster.Admin(ctx, d.Host)
	if err != nil {
		return node.Job{}, err
	}
	jobs, err := admin.Jobs(ctx)
	for _, job := range slices.Backward(jobs) {
		if job.Held && job.ProviderID == d.GetProviderId().GetValue() && slices.Contains(job.VolumeIDs, d.VolumeID()) {
			return job, nil
		}
	}
	return node.Job{}, err
}

// Revert puts a copy of a snapshot in an idle volume's place, and the volume in the trash.
func (c *Client) Revert(ctx context.Context, word string, where Where) (cluster.Disk, error) {
	name, snapshot, err := SplitSnapshot(word)
	if err != nil {
		return cluster.Disk{}, err
	}
	d, _, err := c.findIdle(ctx, name, where)
	if err != nil {
		return d, err
	}
	if _, err := c.snapshotOf(ctx, d, snapshot); err != nil {
		return d, err
	}
	after, err := c.reshape(ctx, d, naming.Hold{Reason: naming.Revert, Snapshot: snapshot})
	if err != nil {
		err = fmt.Errorf("cannot revert %s: %w", Title(d), err)
	}
	return after, err
}

// UndoRevert swaps an idle volume with the one that its latest revert sent to the trash.
func (c *Client) UndoRevert(ctx context.Context, name string, where Where) (after cluster.Disk, err error) {
	d, hosts, err := c.findIdle(ctx, name, where)
	if err != nil {
		return d, err
	}
	former := inTrash(formerlyNamed(c.Cluster.Owner, hosts, name, Where{d.Host.ID.GetValue(), d.Provider.Info.GetName()}))
	// A revert names the new volume just before it trashes the old. One that was removed with rm went before that.
	if len(former) == 0 || former[0].Hold().Since.Before(naming.NamedAt(d.Resource)) {
		return d, fmt.Errorf("%s has no revert to undo: the trash does not have what it replaced", Title(d))
	}
	if err := refuseExpired(former[0]); err != nil {
		return d, err
	}
	// In its queue, no other command sends the former volume a hold that could cross the swap.
	err = c.inTurn(ctx, diskQueue(cluster.KeyOf(former[0].Resource)), func(*turn) error {
		after, err = c.reshape(ctx, d, naming.Hold{Reason: naming.Revert, VolumeID: former[0].VolumeID()})
		return err
	})
	if err != nil {
		err = fmt.Errorf("cannot undo the revert of %s: %w", Title(d), err)
	}
	return after, err
}

func (c *Client) findIdle(ctx context.Context, name string, where Where) (cluster.Disk, []*cluster.Host, error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return cluster.Disk{}, nil, err
	}
	d, err := c.findWhole(hosts, name, where)
	if err == nil && !framework.Labelled(d.Resource) {
		err = fmt.Errorf("%s was made by another framework, which would lose track of it", Title(d))
	}
	if err == nil && allocated(d) {
		err = c.refuseInUse(ctx, d)
	}
	return d, hosts, err
}

// Renaming asks for an idle volume to get another name.
type Renaming struct {
	Name, NewName string
	Where
	// Force gives the name out even while a provider or the scheduler is out of reach.
	Force bool
}

// Rename returns the volume under its new name.
func (c *Client) Rename(ctx context.Context, request Renaming) (cluster.Disk, error) {
	if err := naming.CheckName(request.NewName); err != nil {
		return cluster.Disk{}, err
	}
	d, hosts, err := c.findIdle(ctx, request.Name, request.Where)
	if err != nil || request.Name == request.NewName {
		return d, err
	}
	guard, err := c.askScheduler(ctx)
	if err != nil {
		return d, err
	}
	if use, used := schedulerapi.UseOf(guard.services, request.Name); used && (!use.Dormant || !request.Force) {
		return d, fmt.Errorf("%s is kept for the service %s, which finds it by that name: remove the service first, "+
			"or scale the member away and add --force", Title(d), use.Service)
	}
	if doubt := guard.doubt(d, Removal{}); doubt != "" && !request.Force {
		return d, fmt.Errorf("%s %s, and the scheduler, which would know, is out of reach: %w\nTo rename it all the same, add --force",
			Title(d), doubt, guard.silence)
	}
	if err := c.supersede(ctx, hosts, request.Name); err != nil {
		return d, fmt.Errorf("%w\nIt would take the old name back, so %s keeps it", err, Title(d))
	}
	p := &renaming{Client: c, name: request.NewName, reason: naming.Rename, target: d, guard: nameGuard{force: request.Force}}
	err = c.converge(ctx, p.name, cluster.KeyOf(d.Resource).ProviderID, p)
	return p.result, err
}

// reshaped judges a volume that has no request on it, for a hold that Reshapes. It is not done before that was sent.
func (r *holdRequest) reshaped(v *view, d cluster.Disk) (result cluster.Disk, done bool, err error) {
	switch hold := d.Hold(); {
	case r.hold.Reason == naming.Resize && hold.Reason == "" && d.Bytes() >= r.hold.Bytes && d.Bytes() > r.chosen.Bytes(),
		r.hold.Reason == naming.Rename && hold.Reason == "" && naming.Of(d.Resource) == r.hold.Name:
		return d, true, nil
	case r.hold.Reason == naming.Revert && hold.Reason == naming.Trash:
		for _, heir := range Named(r.Cluster.Owner, v.hosts, naming.Of(d.Resource)) {
			if r.sent && heir.Provider == d.Provider && cmp.Or(r.hold.VolumeID, heir.VolumeID()) == heir.VolumeID() {
				return heir, true, nil
			}
		}
	case r.sent && r.underWay && hold.Reason == "":
		return d, true, errNoEffect
	}
	return d, false, nil
}
