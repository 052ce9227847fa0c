package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// reachPatience lets a provider that is only restarting come back before a name is refused.
const reachPatience = 3 * time.Second

// ErrInUse means that a task has the volume.
var ErrInUse = errors.New("is in use")

// nameGuard keeps a name from being given out while a volume that has it may be out of sight.
type nameGuard struct {
	force   bool
	since   time.Time
	startup startup
}

// check returns errReplan at first, and then the refusal, for as long as something is out of reach.
func (g *nameGuard) check(ctx context.Context, c *Client, hosts []*cluster.Host, name string) error {
	if g.force {
		return nil
	}
	c.say("checking that no provider is out of reach (--force skips this)")
	absences, err := c.Cluster.OutOfReach(ctx, hosts)
	if err != nil {
		return fmt.Errorf("cannot tell whether the name %q is free: %w\nTo give it out all the same, add --force",
			name, err)
	}
	if len(absences) == 0 {
		return nil
	}
	if g.since.IsZero() {
		g.since = time.Now()
	}
	if starting := g.startup.wait(ctx, c, hosts); starting != nil || time.Since(g.since) < reachPatience {
		c.say("waiting because %s (--force skips this)", absences[0])
		return errReplan
	}
	var lines strings.Builder
	for _, absence := range absences {
		lines.WriteString("\n  " + absence.String())
	}
	return fmt.Errorf("cannot tell whether the name %q is free, because volumes may be out of sight:%s\n"+
		"stowage doctor says how to mend that. To give the name out all the same, add --force: a volume that comes back with it is then superseded", name, &lines)
}

func allocated(d cluster.Disk) bool {
	key := cluster.KeyOf(d.Resource)
	return d.VolumeID() != "" &&
		slices.ContainsFunc(d.Host.Allocated, func(r *mesos.Resource) bool { return cluster.KeyOf(r) == key })
}

// refuseInUse returns an error that names the task or process which holds a volume, if one does.
func (c *Client) refuseInUse(ctx context.Context, d cluster.Disk) error {
	if d.Hold().Reason == naming.Withheld {
		return c.refuseWithheld(ctx, d)
	}
	if d.Hold().Reason == naming.Filling {
		return refuseFilling(d)
	}
	if d.Hold().Reason == naming.Move && !d.Outranked() {
		return refuseMoving(d)
	}
	if !allocated(d) {
		return nil
	}
	tasks, err := c.Cluster.Tasks(ctx)
	if err != nil {
		return err
	}
	var users []string
	for _, task := range cluster.Users(tasks)[cluster.KeyOf(d.Resource)] {
		user := "task " + task.GetName()
		if service := task.GetLabels().Get(framework.ServiceLabel); service != "" {
			user += " of " + service
		}
		users = append(users, user)
	}
	if len(users) == 0 {
		// The task has just ended, or it is hidden from this principal. No offer comes in that case.
		return nil
	}
	return fmt.Errorf("volume %q %w by %s", naming.Of(d.Resource), ErrInUse, strings.Join(users, " and "))
}

// refuseWithheld returns errReplan unless a process is known to be the cause: each returning volume is withheld for a moment.
func (c *Client) refuseWithheld(ctx context.Context, d cluster.Disk) error {
	problem := c.Cluster.Detail(ctx, d).Problem
	if problem == "" {
		return c.wait(
			"%s, which is withheld until no process from before has it open (stowage doctor on %s names them)",
			Title(d), d.Host.Name)
	}
	return fmt.Errorf("%s on %s is withheld: %s\nIt can be used again as soon as no process from before has it open",
		Title(d), d.Host.Name, problem)
}

func refuseFilling(d cluster.Disk) error {
	return fmt.Errorf("%s is still being filled on %s: stowage job ls shows how far that is, and stowage job cancel erases it",
		Title(d), d.Host.Name)
}
