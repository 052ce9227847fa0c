package volumes

import (
	"context"
	"errors"
	"fmt"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
)

// These serve a move, whose job needs a client for one thing: a hold on each of its volumes.

func refuseMoving(d cluster.Disk) error {
	return fmt.Errorf("%s is being moved, by job %.8s on %s: wait for that, or end it with stowage job cancel",
		Title(d), d.Hold().Job, d.Host.Name)
}

func (j Job) describeMove() string {
	switch phase := j.Move.Phase; {
	case phase == node.MoveReady && j.Move.Live:
		return fmt.Sprintf("waiting for the scheduler to stop the volume's task, for job %s (stowage ps says if it cannot)", j.ShortID())
	case phase == node.MoveReady:
		return fmt.Sprintf("waiting for the volume to be taken out of service, for job %s", j.ShortID())
	case phase == "":
		return fmt.Sprintf("undoing job %s: %s", j.ShortID(), j.Message)
	case j.Message != "" && phase == node.MoveSwitching:
		return fmt.Sprintf("waiting for job %s: %s", j.ShortID(), j.Message)
	default:
		return "switching to the copy on " + j.Move.To
	}
}

// Uses tells whose volumes are, by the scheduler's word.
type Uses struct{ guard serviceGuard }

// AskUses asks the scheduler. One that is out of reach is no error yet.
func (c *Client) AskUses(ctx context.Context) (Uses, error) {
	guard, err := c.askScheduler(ctx)
	return Uses{guard}, err
}

// Services is empty if the scheduler did not answer.
func (u Uses) Services() []schedulerapi.Service { return u.guard.services }

// Doubt fails for a volume that may be a service's, while the scheduler cannot say so.
func (u Uses) Doubt(d cluster.Disk) error {
	if doubt := u.guard.doubt(d, Removal{}); doubt != "" {
		return fmt.Errorf("%s %s, and the scheduler, which would know, is out of reach: %w", Title(d), doubt, u.guard.silence)
	}
	return nil
}

// CheckMovable refuses a volume that no move could take. Unless its task can be stopped, it must be idle.
func (c *Client) CheckMovable(ctx context.Context, d cluster.Disk, stoppable bool) error {
	switch reason := d.Hold().Reason; {
	case !framework.Labelled(d.Resource):
		return fmt.Errorf("%s was made by another framework, which would lose track of it", Title(d))
	case framework.StageOf(d.Resource) != framework.Complete:
		return fmt.Errorf("%s is half made: finish it with stowage volume create, or remove it", Title(d))
	case d.GetShared() != nil:
		return fmt.Errorf("%s is shared, so Mesos cannot tell when it is idle", Title(d))
	case unfit(d.Host) != "":
		return fmt.Errorf("%s is on %s, which %s", Title(d), d.Host.Name, unfit(d.Host))
	case reason == naming.Filling:
		return refuseFilling(d)
	case reason != "":
		return fmt.Errorf("%s is %s: try again when stowage volume ls no longer shows that", Title(d), cluster.Describe(d).State)
	case stoppable:
		return nil
	}
	if err := c.refuseInUse(ctx, d); err != nil {
		return fmt.Errorf("%w; only a member of a set or an NFS server is stopped for a move", err)
	}
	return nil
}

// TrashHint is a line for an error about room, if the hosts have any trash.
func (c *Client) TrashHint(hosts []*cluster.Host) string { return c.trashHint(hosts) }

// HoldToMove takes a move's volumes out of service. It returns once each has the job's hold, or the job has no more
// use for that.
func (c *Client) HoldToMove(ctx context.Context, admin *node.Client, job node.Job) error {
	wanted, over := context.WithCancel(ctx)
	defer over()
	go func() {
		for pause := polling(); pause.Wait(wanted) == nil; {
			if now, err := admin.AwaitJob(wanted, job.ID); err == nil && now.Move.Phase == "" {
				over()
			}
		}
	}()
	for _, id := range job.VolumeIDs {
		err := replanning(wanted, func() error {
			v, err := c.look(wanted, "")
			if err != nil {
				return err
			}
			d, found := v.disk(cluster.VolumeKey{ProviderID: job.ProviderID, VolumeID: id})
			if !found {
				return c.wait("the volume's provider to come back")
			}
			_, err = c.request(wanted, d, naming.Hold{Reason: naming.Move, Job: job.ID})
			if errors.Is(err, errChanged) {
				return errReplan
			}
			return err
		})
		if wanted.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return err
		}
	}
	return nil
}
