package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// view is what the master says of one name.
type view struct {
	hosts []*cluster.Host
	// named are the disks with the name, the most advanced first. There is normally at most one.
	named []cluster.Disk
	// pending is an unfinished operation on one of them.
	pending *mesos.Operation
}

func (c *Client) look(ctx context.Context, name string) (*view, error) {
	// Operations come first: the disks read after them hold the result of each that had finished.
	operations, err := c.Cluster.Operations(ctx)
	if err != nil {
		return nil, err
	}
	v := &view{}
	for _, op := range operations {
		if !op.GetLatestStatus().GetState().Terminal() && c.Cluster.Owner.Concerns(op.GetInfo(), name) {
			v.pending = op
		}
	}
	if v.hosts, err = c.Cluster.Hosts(ctx); err != nil {
		return nil, err
	}
	v.named = Named(c.Cluster.Owner, v.hosts, name)
	return v, nil
}

func (v *view) hasProvider(id string) bool {
	return slices.ContainsFunc(v.hosts, func(host *cluster.Host) bool {
		return slices.ContainsFunc(host.Providers, func(p *cluster.Provider) bool { return p.Info.GetId().GetValue() == id })
	})
}

// Named returns the owner's disks with a name, the most advanced first.
func Named(owner framework.Owner, hosts []*cluster.Host, name string) []cluster.Disk {
	named := slices.DeleteFunc(cluster.Disks(hosts), func(d cluster.Disk) bool {
		return framework.NameOf(d.Resource) != name || !owner.Owns(d.Resource)
	})
	slices.SortStableFunc(named, func(a, b cluster.Disk) int {
		return cmp.Compare(framework.StageOf(b.Resource), framework.StageOf(a.Resource))
	})
	return named
}

// Where narrows the search for a name, which two volumes can have. Each field may be empty.
type Where struct{ Host, Provider string }

// Find returns the one volume with a name.
func Find(owner framework.Owner, hosts []*cluster.Host, name string, where Where) (cluster.Disk, error) {
	hosts, err := within(hosts, where.Host)
	if err != nil {
		return cluster.Disk{}, err
	}
	named := Named(owner, hosts, name)
	if len(named) == 0 {
		return cluster.Disk{}, notFound(owner, hosts, name)
	}
	named = slices.DeleteFunc(named, func(d cluster.Disk) bool { return where.Provider != "" && where.Provider != d.Provider.Info.GetName() })
	if len(named) == 0 {
		return cluster.Disk{}, fmt.Errorf("no provider called %q has a volume %q", where.Provider, name)
	}
	return named[0], checkUnique(named)
}

func within(hosts []*cluster.Host, hostName string) ([]*cluster.Host, error) {
	if hostName == "" {
		return hosts, nil
	}
	host, err := cluster.FindHost(hosts, hostName)
	return []*cluster.Host{host}, err
}

// checkUnique refuses two real disks under one name. A spare reservation holds no data, and does not count.
func checkUnique(named []cluster.Disk) error {
	var places []string
	for _, d := range named {
		if framework.StageOf(d.Resource) != framework.Reserved {
			places = append(places, fmt.Sprintf("%s of provider %s on %s", d.VolumeID(), d.Provider.Info.GetName(), d.Host.Name))
		}
	}
	if len(places) > 1 {
		return fmt.Errorf("%d volumes are called %q (%s): pick one with --host or --provider", len(places), framework.NameOf(named[0].Resource), strings.Join(places, ", "))
	}
	return nil
}

func notFound(owner framework.Owner, hosts []*cluster.Host, name string) error {
	disks := cluster.Disks(hosts)
	for _, d := range disks {
		if framework.NameOf(d.Resource) == name {
			role := d.LastReservation().GetRole()
			return fmt.Errorf("role %s has no volume %q, but role %s has: use --role", owner.Role, name, strings.TrimSuffix(role, "/volumes"))
		}
	}
	for _, d := range disks {
		switch called := framework.NameOf(d.Resource); {
		case name == "" || d.VolumeID() != name:
		case called != "":
			return fmt.Errorf("there is no volume %q; that is the ID of the volume %q", name, called)
		default:
			return fmt.Errorf("there is no volume %q; that is an ID, so name it first: stowage volume import NAME %[1]s", name)
		}
	}
	return fmt.Errorf("there is no volume %q%s", name, blindSpots(hosts))
}

// blindSpots is a clause for an error about something absent, if the master may not see all the disks.
func blindSpots(hosts []*cluster.Host) string {
	if len(hosts) == 0 || slices.ContainsFunc(hosts, func(h *cluster.Host) bool { return len(h.Providers) == 0 }) {
		return "; the master cannot see the disks of a provider that is down, so check stowage status"
	}
	return ""
}

// refuseInUse returns an error that names the task which holds a volume, if one does.
func (c *Client) refuseInUse(ctx context.Context, d cluster.Disk) error {
	key := cluster.KeyOf(d.Resource)
	if d.VolumeID() == "" || !slices.ContainsFunc(d.Host.Allocated, func(r *mesos.Resource) bool { return cluster.KeyOf(r) == key }) {
		return nil
	}
	tasks, err := c.Cluster.Tasks(ctx)
	if err != nil {
		return err
	}
	var users []string
	for _, task := range cluster.Users(tasks)[key] {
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
	return fmt.Errorf("volume %q is in use by %s", framework.NameOf(d.Resource), strings.Join(users, " and "))
}
