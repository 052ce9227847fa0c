package volumes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// schedulerLimit is how long a scheduler may be silent before it counts as out of reach.
const schedulerLimit = 5 * time.Second

// serviceGuard protects a member's volume between two of its tasks, when the master shows it unused.
type serviceGuard struct {
	services []schedulerapi.Service
	// silence is why the scheduler gave no answer. The other fields are then all that is known.
	silence error
	// down is set if the scheduler has stopped working. It is not if there is none, or if its socket is elsewhere.
	down bool
	// forgetful is set if the master has restarted since it last heard from the scheduler.
	forgetful bool
	ended     []*mesos.Task
}

func (c *Client) askScheduler(ctx context.Context) (g serviceGuard, err error) {
	c.say("asking the scheduler whether a service needs the volume")
	asking, cancel := context.WithTimeoutCause(ctx, schedulerLimit,
		fmt.Errorf("it did not answer within %s", schedulerLimit))
	defer cancel()
	client, err := c.Cluster.Scheduler(asking)
	if err == nil {
		g.services, err = client.Services(asking)
	}
	if g.silence = err; err == nil {
		return g, nil
	}
	g.down = !errors.Is(err, schedulerapi.ErrNoScheduler) && !errors.Is(err, fs.ErrNotExist) && !cluster.Denied(err)
	g.forgetful = client.Framework.GetRecovered()
	g.ended, err = c.Cluster.EndedTasks(ctx)
	return g, err
}

func (g serviceGuard) check(d cluster.Disk, how Removal) error {
	name := framework.NameOf(d.Resource)
	switch use, used := schedulerapi.UseOf(g.services, name); {
	case !used:
	case use.Kind == spec.KindNFS:
		return fmt.Errorf(
			"volume %s is exported by the NFS server %s: take it out of that spec first, or run: stowage rm %[2]s",
			name, use.Service)
	case use.Host == d.Host.Name:
		return fmt.Errorf(
			"volume %s belongs to %s of the stateful set %s, which is between two tasks: scale that member away first, or run: stowage rm %[3]s",
			name, use.Member, use.Service)
	case how.Force:
	case use.Dormant:
		return fmt.Errorf(
			"volume %s is kept for %s, which returns to it when the stateful set %s is scaled up; to remove it all the same, add --force",
			name, use.Member, use.Service)
	default:
		return fmt.Errorf(
			"volume %s may be needed by %s of the stateful set %s; to remove it all the same, add --force",
			name, use.Member, use.Service)
	}
	if doubt := g.doubt(d, how); doubt != "" && !how.Force {
		return fmt.Errorf(
			"volume %s %s, and the scheduler, which would know, is out of reach: %w\nTo remove it all the same, add --force",
			name, doubt, g.silence)
	}
	return nil
}

// doubt says why a volume may be a member's although the scheduler cannot say so, or is "".
func (g serviceGuard) doubt(d cluster.Disk, how Removal) string {
	if g.silence == nil || d.Source().GetType() == mesos.Resource_DiskInfo_Source_BLOCK {
		return ""
	}
	name := framework.NameOf(d.Resource)
	for _, task := range g.ended {
		used := slices.ContainsFunc(task.GetResources(), func(r *mesos.Resource) bool {
			return r.VolumeID() == d.VolumeID() && r.GetDisk().GetPersistence().GetId() == name
		})
		if service := task.GetLabels().Get(framework.ServiceLabel); used && service != "" {
			return "has been used by the " + service
		}
	}
	switch {
	case spec.MayBeMembersVolume(name):
		return "has the name of a set member's volume"
	case g.forgetful || g.down && how.Purge:
		// An export can have any name, and the master remembers only some of the tasks that have ended.
		return "may be exported by an NFS server"
	default:
		return ""
	}
}
