package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
)

// Removal says how to remove volumes.
type Removal struct {
	Where
	// Purge erases at once, and also from the trash.
	Purge bool
	// Force removes a scaled-down member's volume, or one of which the scheduler cannot be asked.
	// It also purges by name while a host is out of reach.
	Force bool
}

// Removable returns the volumes that the names or IDs mean, or the reason why one of them must stay.
func (c *Client) Removable(ctx context.Context, words []string, how Removal) (disks []cluster.Disk, err error) {
	began := time.Now()
	err = replanning(ctx, func() error {
		disks, err = c.removable(ctx, words, how, began)
		return err
	})
	if err != nil {
		// This may be the rerun of a command that was killed when its work was done.
		c.sweep(ctx, "", "")
	}
	return disks, err
}

func (c *Client) removable(ctx context.Context, words []string, how Removal, began time.Time) ([]cluster.Disk, error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	askScheduler := sync.OnceValues(func() (serviceGuard, error) { return c.askScheduler(ctx) })
	var disks []cluster.Disk
	var byName string
	for _, word := range words {
		d, err := c.toRemove(hosts, word, how)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(disks, func(other cluster.Disk) bool { return other.Same(d.Resource) }) {
			continue
		}
		if err := c.refuseInUse(ctx, d); err != nil {
			return nil, err
		}
		if MayHoldData(d) && !how.Purge && !d.Provider.Advertises() {
			return nil, fmt.Errorf(
				"the provider %s on %s is not run by stowage serve, and has no trash: to erase %s now, add --purge",
				d.Provider.Info.GetName(), d.Host.Name, Title(d))
		}
		if MayHoldData(d) && !d.SetAside() && !d.InTrash() {
			guard, err := askScheduler()
			if err != nil {
				return nil, err
			}
			if err := guard.check(d, how); err != nil {
				return nil, err
			}
		}
		if disks = append(disks, d); MayHoldData(d) && word != d.VolumeID() {
			byName = word
		}
	}
	if byName != "" && how.Purge && !how.Force && how.Host == "" {
		return disks, c.refuseHiddenNamesake(ctx, hosts, byName, began)
	}
	return disks, nil
}

// refuseHiddenNamesake keeps a purge from erasing the volume in sight when the one that was meant is not.
// A name can belong to one volume in use and to any number in the trash, each on another host.
func (c *Client) refuseHiddenNamesake(ctx context.Context, hosts []*cluster.Host, name string, began time.Time) error {
	absences, err := c.Cluster.OutOfReach(ctx, hosts)
	switch {
	case err == nil && len(absences) == 0:
		return nil
	case err == nil && time.Since(began) < reachPatience:
		c.say("waiting because %s (--force skips this)", absences[0])
		return errReplan
	case err == nil:
		err = errors.New(absences[0].String())
	}
	return fmt.Errorf("%q could also mean a volume that is out of sight, and --purge cannot be undone: %w\n"+
		"Give the volume's ID or --host, or add --force", name, err)
}

// MayHoldData is false for a bare reservation, whose removal only releases the name.
func MayHoldData(d cluster.Disk) bool {
	return framework.StageOf(d.Resource) != framework.Reserved || naming.Held(d.Resource)
}

func (c *Client) toRemove(hosts []*cluster.Host, word string, how Removal) (cluster.Disk, error) {
	owner := c.Cluster.Owner
	live := slices.DeleteFunc(Named(owner, hosts, word), func(d cluster.Disk) bool { return !how.admits(d) })
	trashed := inTrash(formerlyNamed(owner, hosts, word, how.Where))
	switch candidates := slices.Concat(live, trashed); {
	case len(trashed) == 0:
	case how.Purge && len(candidates) > 1 && MayHoldData(candidates[0]):
		return cluster.Disk{}, fmt.Errorf(
			"%q could mean any of %d volumes, and --purge cannot be undone: give the ID of one%s",
			word, len(candidates), listing(candidates))
	case len(live) == 0 && (how.Purge || trashed[0].Hold().Reason == naming.Delete):
		return trashed[0], nil
	}
	d, err := Lookup(owner, hosts, word, how.Where)
	if err == nil && d.InTrash() && d.Hold().Reason != naming.Delete && !how.Purge {
		return d, fmt.Errorf("%s is in the trash already: to erase it now, add --purge", Title(d))
	}
	return d, err
}

// Remove sends a volume that Removable returned to the trash, or erases it, and releases its name.
// It returns the volume as it now is, or as it was if it is gone.
func (c *Client) Remove(ctx context.Context, volume cluster.Disk, how Removal) (cluster.Disk, error) {
	p := &removal{Client: c, how: how, name: framework.NameOf(volume.Resource), target: volume, result: volume}
	if volume.SetAside() || volume.InTrash() {
		err := p.discard(ctx, volume)
		c.sweep(ctx, naming.Of(volume.Resource), cluster.KeyOf(volume.Resource).ProviderID)
		return p.result, err
	}
	err := c.converge(ctx, p.name, cluster.KeyOf(volume.Resource).ProviderID, p)
	return p.result, err
}

type removal struct {
	*Client
	how            Removal
	name           string
	target, result cluster.Disk
	discarded      bool
}

func (*removal) failed(err *OperationError) error { return err }

func (p *removal) plan(ctx context.Context, v *view) (*step, error) {
	target := cluster.KeyOf(p.target.Resource)
	for _, d := range v.named {
		// Another volume may have the name too, or have taken it since the user agreed to lose this one.
		// A bare reservation may have become a disk meanwhile, but not a volume that anyone could write to.
		key := cluster.KeyOf(d.Resource)
		grown := target.VolumeID == "" && key.ProviderID == target.ProviderID && !d.IsPersistent()
		if MayHoldData(d) && (p.discarded || key != target && !grown) {
			continue
		}
		if err := p.refuseInUse(ctx, d); err != nil {
			return nil, err
		}
		switch {
		case MayHoldData(d) && d.Provider.Advertises():
			return &step{disk: d, prepare: func(ctx context.Context) error {
				if err := p.supersede(ctx, v.hosts, p.name); err != nil {
					return fmt.Errorf("%w\nIt would take the name back, so volume %s stays", err, p.name)
				}
				return p.discard(ctx, d)
			}}, nil
		case !framework.Labelled(d.Resource):
			// Another framework's volume has its name only in the persistence ID, which DESTROY takes away.
			return p.naming(d, p.name), nil
		default:
			return retreating(d), nil
		}
	}
	// The volume may have lost its name meanwhile, to another command or to a later volume.
	if d, found := v.disk(target); found && !p.discarded && (d.SetAside() || d.InTrash()) {
		return &step{disk: d, prepare: func(ctx context.Context) error { return p.discard(ctx, d) }}, nil
	}
	return nil, nil
}

func (p *removal) discard(ctx context.Context, d cluster.Disk) error {
	hold := naming.Hold{Reason: naming.Delete}
	if p.how.Purge {
		hold.Reason = naming.Purge
	}
	if !d.Provider.Advertises() {
		return fmt.Errorf("%s is %s, which only a provider that stowage serve runs can end",
			Title(d), cluster.Describe(d).State)
	}
	after, err := p.request(ctx, d, hold)
	if err != nil && !errors.Is(err, errNoRegrowth) {
		return err
	}
	if p.discarded, p.result = true, after; p.how.Purge {
		p.result = d
	}
	return nil
}
