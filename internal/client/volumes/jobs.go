package volumes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
)

// hostPatience lets stowage serve restart while a command follows its job.
const hostPatience = time.Minute

// Job is a job, with its host.
type Job struct {
	node.Job
	Host string `json:"host"`
}

// ShortID is enough to name a job.
func (j Job) ShortID() string { return j.ID[:min(len(j.ID), 8)] }

// Progress is how far a job that copies data has come, as in "40% of 2GiB", or "".
func (j Job) Progress() string {
	if j.TotalBytes <= 0 {
		return ""
	}
	return fmt.Sprintf("%.0f%% of %s", min(100, 100*float64(j.DoneBytes)/float64(j.TotalBytes)), size.Format(j.TotalBytes))
}

// JobError is a job that has failed or was cancelled, and has been undone.
type JobError struct{ Job Job }

func (e *JobError) Error() string { return e.Job.Message }

func (c *Client) adminFor(ctx context.Context, d cluster.Disk) (*node.Client, error) {
	admin, err := c.Cluster.Admin(ctx, d.Host)
	if err != nil {
		return nil, fmt.Errorf("that needs the admin API of %s: %w", d.Host.Name, err)
	}
	return admin, nil
}

// StartJob has the disks' host begin a job on them. Unless detach is set, it then follows the job to its end.
func (c *Client) StartJob(ctx context.Context, request node.JobRequest, detach bool, disks ...cluster.Disk) (Job, error) {
	admin, err := c.adminFor(ctx, disks[0])
	if err != nil {
		return Job{}, err
	}
	request.ID, request.ProviderID = uuid.NewString(), disks[0].GetProviderId().GetValue()
	for _, d := range disks {
		request.VolumeIDs = append(request.VolumeIDs, d.VolumeID())
	}
	job := Job{Host: disks[0].Host.Name}
	err = c.outlastingHost(ctx, job.Host, func() (err error) {
		job.Job, err = admin.StartJob(ctx, request)
		return err
	})
	if err != nil || detach {
		return job, err
	}
	return c.FollowJob(ctx, admin, job)
}

// FollowJob returns the job once it has ended, with a JobError unless it worked.
func (c *Client) FollowJob(ctx context.Context, admin *node.Client, job Job) (Job, error) {
	for job.Ended.IsZero() {
		switch {
		case job.Move != nil && job.Move.Phase != node.MoveCopying && job.Move.Phase != node.MoveFinishing:
			c.say("%s", job.describeMove())
		case job.TotalBytes > 0 && c.JobProgress != nil:
			c.JobProgress(job)
		default:
			c.say("following job %s (%s, %s), which goes on if this command ends", job.ShortID(), job.Kind, job.State)
		}
		err := c.outlastingHost(ctx, job.Host, func() error {
			latest, err := admin.AwaitJob(ctx, job.ID)
			if err == nil {
				job.Job = latest
			}
			return err
		})
		if err != nil {
			return job, fmt.Errorf("cannot follow job %s: %w; stowage job ls shows what becomes of it", job.ShortID(), err)
		}
	}
	if job.State != node.JobDone {
		return job, &JobError{job}
	}
	return job, nil
}

// outlastingHost repeats a call to an admin API while that is away or has no worker.
func (c *Client) outlastingHost(ctx context.Context, host string, call func() error) error {
	for pause, start := polling(), time.Now(); ; {
		err := call()
		refusal, answered := errors.AsType[*node.StatusError](err)
		away := !answered || refusal.Code == http.StatusServiceUnavailable || refusal.Code == http.StatusBadGateway
		if err == nil || !away || time.Since(start) > hostPatience {
			return err
		}
		c.say("waiting for stowage serve on %s to come back", host)
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}

// Jobs lists the jobs of the hosts that can be asked, oldest first.
func (c *Client) Jobs(ctx context.Context, hosts []*cluster.Host, warn cluster.Warn) (all []Job) {
	for _, answer := range cluster.Each(withServe(hosts), func(host *cluster.Host) ([]node.Job, error) {
		admin, err := c.Cluster.Admin(ctx, host)
		if err != nil {
			return nil, err
		}
		return admin.Jobs(ctx)
	}) {
		if answer.Err != nil {
			warn("the jobs of %s are not listed: %v", answer.Host.Name, answer.Err)
		}
		for _, job := range answer.Value {
			all = append(all, Job{Job: job, Host: answer.Host.Name})
		}
	}
	slices.SortStableFunc(all, func(a, b Job) int { return a.Started.Compare(b.Started) })
	return all
}

func withServe(hosts []*cluster.Host) []*cluster.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(host *cluster.Host) bool {
		return !slices.ContainsFunc(host.Providers, (*cluster.Provider).Advertises)
	})
}

// CancelJob cancels the job whose ID begins so. Unless detach is set, it waits until the job has been undone.
func (c *Client) CancelJob(ctx context.Context, prefix string, force, detach bool, warn cluster.Warn) (Job, error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return Job{}, err
	}
	found := slices.DeleteFunc(c.Jobs(ctx, hosts, warn), func(j Job) bool { return prefix == "" || !strings.HasPrefix(j.ID, prefix) })
	if len(found) == 0 {
		return Job{}, fmt.Errorf("there is no job %q; stowage job ls lists them", prefix)
	} else if len(found) > 1 {
		return Job{}, fmt.Errorf("the IDs of %d jobs begin with %q: give more of one", len(found), prefix)
	}
	job := found[0]
	host := hosts[slices.IndexFunc(hosts, func(host *cluster.Host) bool {
		return slices.ContainsFunc(host.Providers, func(p *cluster.Provider) bool {
			return p.Info.GetId().GetValue() == job.ProviderID
		}) || host.Name == job.Host
	})]
	admin, err := c.Cluster.Admin(ctx, host)
	if err == nil && force {
		err = admin.AbandonJob(ctx, job.ID)
	} else if err == nil {
		err = admin.CancelJob(ctx, job.ID)
	}
	if err != nil {
		return job, fmt.Errorf("cannot cancel job %s: %w", job.ShortID(), err)
	}
	if detach {
		return job, nil
	}
	job, err = c.FollowJob(ctx, admin, job)
	if _, undone := errors.AsType[*JobError](err); undone {
		return job, nil
	}
	return job, err
}
