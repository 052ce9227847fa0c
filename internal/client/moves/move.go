package moves

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/moveapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/core/naming"
)

// schedulerPatience lets the scheduler restart while it is being told of a move.
const schedulerPatience = time.Minute

// Request asks for a volume to be moved. All but Name and To may be unset.
type Request struct {
	Name string
	// Where picks one of two volumes with that name.
	volumes.Where
	To, ToProvider string
	// Profile and Bytes apply to the named volume alone.
	Profile string
	Bytes   int64
	// Detach returns as soon as the move needs the command no more.
	Detach bool
}

// Move moves a volume, and the others of its member. It returns a Move without a job if there was nothing to do.
// If that move is under way already, it sees it through.
func (c Client) Move(ctx context.Context, r Request) (m Move, _ error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return m, err
	}
	target, err := cluster.FindHost(hosts, r.To)
	if err != nil {
		return m, err
	}
	d, err := volumes.Find(c.Cluster.Owner, hosts, r.Name, r.Where)
	if err != nil {
		return m, err
	}
	uses, err := c.AskUses(ctx)
	if err != nil {
		return m, err
	}
	source, err := c.nodeOf(ctx, d.Host)
	if err != nil {
		return m, err
	}
	running, err := movesOn(ctx, d.Host, source.Client)
	if err != nil {
		return m, err
	}
	if i := slices.IndexFunc(running, func(job volumes.Job) bool { return slices.Contains(job.VolumeIDs, d.VolumeID()) }); i >= 0 {
		if job := running[i]; job.Move.To != target.Name {
			return m, fmt.Errorf("%s is being moved to %s: wait for that, or run: stowage job cancel %s", volumes.Title(d), job.Move.To, job.ShortID())
		}
		return c.rejoin(ctx, source.Client, running[i], uses, r.Detach)
	}
	m, needed, err := c.plan(ctx, r, d, target, uses)
	if err != nil || !needed {
		return m, err
	}
	return c.run(ctx, m, r.Detach)
}

func (c Client) plan(ctx context.Context, r Request, d cluster.Disk, target *cluster.Host, uses volumes.Uses) (m Move, needed bool, err error) {
	disks := []cluster.Disk{d}
	if target != d.Host {
		disks = c.companions(d, uses)
	}
	if m, err = c.describe(ctx, disks, uses); err != nil {
		return m, false, err
	}
	had := m.Volumes[0]
	if r.Bytes > 0 {
		if err := c.checkSize(ctx, m, wholeMiB(r.Bytes), uses); err != nil {
			return m, false, err
		}
		m.Volumes[0].Bytes = wholeMiB(r.Bytes)
	}
	m.Volumes[0].Profile, m.To = cmp.Or(r.Profile, had.Profile), target.Name
	if provider := d.Provider.Info.GetName(); target == d.Host && m.Volumes[0] == had && cmp.Or(r.ToProvider, provider) == provider {
		return m, false, nil
	}
	if admin, err := c.nodeOf(ctx, target); err != nil {
		return m, false, err
	} else if admin.Greeting.Closed {
		return m, false, fmt.Errorf("%s takes no volumes, since it has been evacuated: stowage resume %[1]s ends that", target.Name)
	}
	if err := c.place(ctx, &m, []*cluster.Host{target}, r.ToProvider, nil); err != nil {
		return m, false, fmt.Errorf("cannot move %s to %s: %w", m.Title(), target.Name, err)
	}
	return m, true, nil
}

func (c Client) nodeOf(ctx context.Context, host *cluster.Host) (cluster.Node, error) {
	admin, err := c.Cluster.Node(ctx, host)
	if err != nil {
		err = fmt.Errorf("that needs the admin API of %s: %w", host.Name, err)
	}
	return admin, err
}

// movesOn lists the moves away from a host that may still work.
func movesOn(ctx context.Context, host *cluster.Host, admin *node.Client) (running []volumes.Job, _ error) {
	jobs, err := admin.Jobs(ctx)
	for _, job := range jobs {
		if job.Move != nil && job.Move.Phase != "" {
			running = append(running, volumes.Job{Job: job, Host: host.Name})
		}
	}
	return running, err
}

// rejoin sees through a move that an earlier command began.
func (c Client) rejoin(ctx context.Context, source *node.Client, job volumes.Job, uses volumes.Uses, detach bool) (Move, error) {
	m := Move{From: job.Host, To: job.Move.To, Job: &job}
	for _, name := range job.Volumes {
		m.Volumes = append(m.Volumes, moveapi.Copy{Name: name})
	}
	m.noteMember(uses, job.Volumes[0])
	c.Notice(fmt.Sprintf("%s is being moved to %s already, by job %s", m.Title(), m.To, job.ShortID()))
	return c.seeThrough(ctx, m, source, detach)
}

func (c Client) run(ctx context.Context, m Move, detach bool) (Move, error) {
	source, err := c.nodeOf(ctx, m.disks[0].Host)
	if err != nil {
		return m, err
	}
	order := moveapi.Order{
		ID: uuid.NewString(), ProviderID: m.disks[0].GetProviderId().GetValue(), Live: m.Member != "", BytesPerSecond: c.BytesPerSecond,
	}
	for _, d := range m.disks {
		order.VolumeIDs = append(order.VolumeIDs, d.VolumeID())
		if d.Provider != m.pool.Provider && c.Cluster.Detail(ctx, d).SnapshotBytes > 0 {
			c.Warn("the snapshots of %s stay on %s, and are erased with the old volume when its time in the trash is up", volumes.Title(d), m.From)
		}
	}
	job := volumes.Job{Host: m.From}
	if order.Target, err = c.invite(ctx, m); err == nil && order.Live {
		job.Job, err = c.tellScheduler(ctx, schedulerapi.Move{
			Member: m.Member, From: m.disks[0].Host.ID.GetValue(), To: m.pool.Host.ID.GetValue(), Order: order,
		})
	} else if err == nil {
		job, err = c.PostJob(ctx, source.Client, m.disks[0].Host, moveapi.OrdersRoute, order)
	}
	if err != nil {
		return m, fmt.Errorf("cannot move %s to %s: %w", m.Title(), m.To, err)
	}
	m.Job = &job
	return c.seeThrough(ctx, m, source.Client, detach)
}

// invite gives the target the grant for this one transfer.
func (c Client) invite(ctx context.Context, m Move) (moveapi.Target, error) {
	target := moveapi.Target{Host: m.To, InvitationID: uuid.NewString(), Secret: rand.Text()}
	admin, err := c.nodeOf(ctx, m.pool.Host)
	if err != nil {
		return target, err
	}
	if from := m.disks[0].Host; from.ID.GetValue() != m.pool.Host.ID.GetValue() {
		if target.Address = admin.Address(); strings.HasPrefix(target.Address, "unix:") && !from.Local() {
			return target, fmt.Errorf("%s cannot reach the admin API of %s, which is a socket: set that host up with stowage join", m.From, m.To)
		}
	}
	err = admin.Do(ctx, http.MethodPost, moveapi.InvitationsRoute, moveapi.Invitation{
		ID: target.InvitationID, Secret: target.Secret, ProviderID: m.pool.GetProviderId().GetValue(), Volumes: m.Volumes,
	}, nil)
	if refusal, answered := errors.AsType[*node.StatusError](err); answered && refusal.Code == http.StatusNotFound {
		err = fmt.Errorf("stowage serve on %s is too old to take it: upgrade it", m.To)
	}
	return target, err
}

func (c Client) tellScheduler(ctx context.Context, move schedulerapi.Move) (job node.Job, _ error) {
	for pause, began := polling(), time.Now(); ; {
		scheduler, err := c.Cluster.Scheduler(ctx)
		if err == nil {
			job, err = scheduler.Move(ctx, move)
		}
		if refusal, answered := errors.AsType[*node.StatusError](err); err == nil || answered && refusal.Code < http.StatusInternalServerError {
			return job, err
		}
		c.Progress("waiting for the scheduler: " + err.Error())
		if time.Since(began) > schedulerPatience || pause.Wait(ctx) != nil {
			return job, fmt.Errorf("%w; stowage job ls shows whether the move has begun all the same", err)
		}
	}
}

func polling() *backoff.Delays {
	return &backoff.Delays{First: 20 * time.Millisecond, Limit: 250 * time.Millisecond}
}

// seeThrough holds the volumes, unless the scheduler does. Then it waits until they are in service at the target.
func (c Client) seeThrough(ctx context.Context, m Move, source *node.Client, detach bool) (Move, error) {
	if !m.Job.Move.Live {
		if err := c.HoldToMove(ctx, source, m.Job.Job); err != nil {
			parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
			defer cancel()
			// If this fails, the job gives up by itself.
			_ = source.CancelJob(parting, m.Job.ID)
			return m, fmt.Errorf("cannot move %s to %s: %w", m.Title(), m.To, err)
		}
	}
	if detach {
		return m, nil
	}
	job, err := c.FollowJob(ctx, source, *m.Job)
	m.Job = &job
	if _, undone := errors.AsType[*volumes.JobError](err); undone {
		return m, fmt.Errorf("%s was not moved to %s: %w", m.Title(), m.To, errors.Join(err, c.awaitMaster(ctx, job)))
	}
	if err == nil {
		err = c.awaitMaster(ctx, job)
	}
	if err == nil && m.Member != "" {
		if err = c.services().Await(ctx, m.Member); err != nil {
			err = fmt.Errorf("the volumes are on %s, but %s is not ready there yet: %w", m.To, m.Member, err)
		}
	}
	return m, err
}

// awaitMaster waits until the master no longer shows a job's holds, so that the next command finds the outcome.
func (c Client) awaitMaster(ctx context.Context, job volumes.Job) error {
	for pause := polling(); ; {
		hosts, err := c.Cluster.Hosts(ctx)
		if err != nil || !slices.ContainsFunc(cluster.Disks(hosts), func(d cluster.Disk) bool {
			return d.Hold().Reason == naming.Move && d.Hold().Job == job.ID && d.Host.Connected
		}) {
			return err
		}
		c.Progress("waiting for the master to show the outcome")
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}
