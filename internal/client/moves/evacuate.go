package moves

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// Evacuation is what emptying a host takes, or took.
type Evacuation struct {
	Host  string `json:"host"`
	Moves []Move `json:"moves"`
	// Left is what is still there afterwards, apart from the trash.
	Left []Leftover `json:"left"`
}

// Leftover is a volume or a member that an evacuation leaves where it is.
type Leftover struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// PlanEvacuation finds a place for each of the role's volumes on a host, or says which have none. It changes nothing.
func (c Client) PlanEvacuation(ctx context.Context, hostName string) (e Evacuation, _ error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return e, err
	}
	host, err := cluster.FindHost(hosts, hostName)
	if err != nil {
		return e, err
	}
	if err := c.checkInSight(ctx, hosts, host); err != nil {
		return e, err
	}
	uses, err := c.AskUses(ctx)
	if err != nil {
		return e, err
	}
	e = Evacuation{Host: host.Name, Moves: []Move{}, Left: c.leftovers(host, uses)}
	var faults []error
	for left := c.named(host); len(left) > 0; {
		together := c.companions(left[0], uses)
		left = slices.DeleteFunc(left, func(d cluster.Disk) bool {
			return slices.ContainsFunc(together, func(other cluster.Disk) bool { return other.Same(d.Resource) })
		})
		if m, err := c.describe(ctx, together, uses); err != nil {
			faults = append(faults, err)
		} else {
			e.Moves = append(e.Moves, m)
		}
	}
	// The largest are the hardest to place.
	slices.SortFunc(e.Moves, func(a, b Move) int {
		return cmp.Or(cmp.Compare(b.Bytes(), a.Bytes()), cmp.Compare(a.Title(), b.Title()))
	})
	others := slices.DeleteFunc(slices.Clone(hosts), func(other *cluster.Host) bool { return other == host })
	planned := map[string]string{}
	for i := range e.Moves {
		m := &e.Moves[i]
		if err := c.place(ctx, m, others, "", planned); err != nil {
			faults = append(faults, fmt.Errorf("%s has no place: %w", m.Title(), err))
			continue
		}
		if setAside(*m); m.Member != "" {
			planned[m.Member] = m.pool.Host.ID.GetValue()
		}
	}
	if err := errlist.Of(faults...); err != nil {
		return e, fmt.Errorf("cannot evacuate %s: %w", host.Name, err)
	}
	return e, nil
}

// checkInSight keeps a host from being called empty while the master may not show all of its volumes.
func (c Client) checkInSight(ctx context.Context, hosts []*cluster.Host, host *cluster.Host) error {
	absences, err := c.Cluster.OutOfReach(ctx, hosts)
	if err != nil {
		return fmt.Errorf("cannot tell whether all volumes of %s are in sight: %w", host.Name, err)
	}
	for _, absence := range absences {
		if absence.AgentID == host.ID.GetValue() {
			return fmt.Errorf("cannot evacuate %s, because its volumes may be out of sight: %s", host.Name, absence)
		}
	}
	return nil
}

// setAside counts a planned move's room as taken. Profiles that report the same room may draw on the same storage.
func setAside(m Move) {
	host, free := m.pool.Host, &mesos.ResourceSet{}
	free.Add(host.Total...)
	for _, r := range host.Allocated {
		// A task may hold what has left the total.
		_ = free.Subtract(r)
	}
	pools := slices.DeleteFunc(slices.Clone(m.pool.Provider.Resources), func(r *mesos.Resource) bool {
		return !r.IsPool() || framework.Labelled(r)
	})
	for _, pool := range pools {
		var taken mesos.Quantity
		for profile, bytes := range m.needs() {
			if slices.ContainsFunc(pools, func(r *mesos.Resource) bool {
				return r.Source().GetProfile() == profile && r.Quantity() == pool.Quantity()
			}) {
				taken += framework.SizeOf(bytes)
			}
		}
		if taken = min(taken, free.Get(pool.Kind()).Quantity()); taken > 0 {
			host.Allocated = append(host.Allocated, pool.WithQuantity(taken))
		}
	}
}

func (c Client) leftovers(host *cluster.Host, uses volumes.Uses) []Leftover {
	left := []Leftover{}
	for _, d := range cluster.Disks([]*cluster.Host{host}) {
		var reason string
		switch ours, labelled := c.Cluster.Owner.Keeps(d.Resource), framework.Labelled(d.Resource); {
		case d.VolumeID() == "" || d.InTrash() || d.Hold().Reason == naming.Move && d.Outranked():
		case labelled && !ours:
			reason = fmt.Sprintf("it is a volume of role %s: evacuate again with --role %[1]s", d.OwnerRole())
		case d.SetAside():
			reason = fmt.Sprintf("it is %s: undelete it to have it moved", cluster.Describe(d).State)
		case d.Hold().Reason == naming.Filling && framework.NameOf(d.Resource) == "":
			reason = "it is being moved here: evacuate again when stowage job ls shows that this has ended"
		case labelled:
		case d.OwnerRole() != "":
			reason = "it belongs to another framework, in role " + d.OwnerRole()
		default:
			reason = "it has no owner: import it to have it moved"
		}
		if reason != "" {
			left = append(left, Leftover{Name: cmp.Or(naming.Of(d.Resource), d.VolumeID()), Reason: reason})
		}
	}
	for _, service := range uses.Services() {
		for _, m := range service.Members {
			if m.Host == host.Name && len(m.Volumes) == 0 && m.Status != schedulerapi.Stopped {
				left = append(left, Leftover{Name: m.Name, Reason: "it is a member without volumes: stowage restart starts it elsewhere"})
			}
		}
	}
	return left
}

// Evacuate closes a host to new volumes, and moves the role's away, one move at a time. Each is planned anew, from
// what the cluster is like by then. Moved is told of each one that has worked.
func (c Client) Evacuate(ctx context.Context, hostName string, moved func(Move)) (done Evacuation, _ error) {
	host, err := c.Cluster.Host(ctx, hostName)
	if err != nil {
		return done, err
	}
	admin, err := c.nodeOf(ctx, host)
	if err != nil {
		return done, err
	}
	done = Evacuation{Host: host.Name, Moves: []Move{}}
	note := func(m Move, err error) error {
		if err == nil {
			done.Moves = append(done.Moves, m)
			moved(m)
		}
		return err
	}
	if err := c.finishEarlier(ctx, host, admin, note); err != nil {
		return done, err
	}
	if _, err := c.PlanEvacuation(ctx, hostName); err != nil {
		return done, err
	}
	err = c.close(ctx, host, admin)
	for err == nil {
		var rest Evacuation
		if rest, err = c.PlanEvacuation(ctx, hostName); err == nil && len(rest.Moves) == 0 {
			done.Left = rest.Left
			return done, nil
		} else if err == nil {
			err = note(c.run(ctx, rest.Moves[0], false))
		}
	}
	return done, fmt.Errorf("%w\nRun the command again to go on. Until stowage resume %s, that host takes no new volumes", err, host.Name)
}

// finishEarlier sees through the moves that an interrupted command has left under way. One that fails is planned anew.
func (c Client) finishEarlier(ctx context.Context, host *cluster.Host, admin cluster.Node, note func(Move, error) error) error {
	running, err := movesOn(ctx, host, admin.Client)
	if err != nil || len(running) == 0 {
		return err
	}
	uses, err := c.AskUses(ctx)
	if err != nil {
		return err
	}
	for _, job := range running {
		if !slices.ContainsFunc(volumes.Kept(c.Cluster.Owner, []*cluster.Host{host}, volumes.Where{}), func(d cluster.Disk) bool {
			return slices.Contains(job.VolumeIDs, d.VolumeID())
		}) {
			continue
		}
		err := note(c.rejoin(ctx, admin.Client, job, uses, false))
		if _, undone := errors.AsType[*volumes.JobError](err); err != nil && !undone {
			return err
		}
	}
	return nil
}

// close returns once the master has none of the host's pools to offer.
func (c Client) close(ctx context.Context, host *cluster.Host, admin cluster.Node) error {
	if err := admin.SetClosed(ctx, true); err != nil {
		return fmt.Errorf("cannot close %s to new volumes: %w", host.Name, err)
	}
	for pause := polling(); ; {
		now, err := c.Cluster.Host(ctx, host.ID.GetValue())
		if err != nil || !slices.ContainsFunc(cluster.Disks([]*cluster.Host{now}), func(d cluster.Disk) bool {
			return d.Provider.Advertises() && d.IsPool() && len(d.GetReservations()) == len(d.Provider.Info.GetDefaultReservations())
		}) {
			return err
		}
		c.Progress("waiting for " + host.Name + " to withdraw its pools")
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}

// Reopen lets an evacuated host take volumes again. It reports whether the host was closed.
func (c Client) Reopen(ctx context.Context, host *cluster.Host) (bool, error) {
	admin, err := c.Cluster.Node(ctx, host)
	if (cluster.Answer[cluster.Node]{Host: host, Err: err}).Missed() {
		c.Warn("%s cannot be asked whether it has been evacuated, and stays closed to new volumes if so: %v", host.Name, err)
	}
	if !admin.Greeting.Closed {
		return false, nil
	}
	return true, admin.SetClosed(ctx, false)
}
