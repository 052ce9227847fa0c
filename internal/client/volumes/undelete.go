package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
)

// Undeletion asks for a volume that is in the trash, superseded or unconfirmed to be brought back.
type Undeletion struct {
	// Word is the name that the volume had, or its ID.
	Word string
	// NewName may be empty, for the name that it had.
	NewName string
	Where
	// Force gives the name out even while a provider is out of reach.
	Force bool
}

// Undelete returns the volume under its name.
func (c *Client) Undelete(ctx context.Context, request Undeletion) (cluster.Disk, error) {
	if request.NewName != "" {
		if err := naming.CheckName(request.NewName); err != nil {
			return cluster.Disk{}, err
		}
	}
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return cluster.Disk{}, err
	}
	d, err := c.toUndelete(hosts, request.Word, request.Where)
	if err = cmp.Or(err, refuseExpired(d)); err != nil {
		return d, err
	}
	p := &renaming{
		Client: c,
		reason: naming.Undelete,
		name:   cmp.Or(request.NewName, naming.Of(d.Resource)),
		target: d,
		guard:  nameGuard{force: request.Force},
	}
	switch {
	case naming.Of(d.Resource) == "" && p.name != "":
		return d, fmt.Errorf(
			"%s has no name or owner to go back to: undelete it without NEW_NAME, and then name it with stowage volume import",
			Title(d))
	case p.name == "":
		return c.request(ctx, d, naming.Hold{Reason: naming.Undelete})
	}
	err = c.converge(ctx, p.name, cluster.KeyOf(d.Resource).ProviderID, p)
	return p.result, err
}

func (c *Client) toUndelete(hosts []*cluster.Host, word string, where Where) (cluster.Disk, error) {
	if _, err := within(hosts, where.Host); err != nil {
		return cluster.Disk{}, err
	}
	former := formerlyNamed(c.Cluster.Owner, hosts, word, where)
	switch trashed := inTrash(former); {
	case len(trashed) > 0:
		// A volume that is being erased is no longer in the running, unless it is the only one.
		return trashed[max(0, slices.IndexFunc(trashed, func(d cluster.Disk) bool { return d.Hold().Reason != naming.Purge }))], nil
	case len(former) == 1:
		return former[0], nil
	case len(former) > 1:
		return cluster.Disk{}, fmt.Errorf("%d volumes were called %q: give the ID of one%s",
			len(former), word, listing(former))
	}
	d, err := Lookup(c.Cluster.Owner, hosts, word, where)
	if err == nil && !d.SetAside() && !d.InTrash() && d.Hold().Reason != naming.Undelete {
		return d, fmt.Errorf(
			"%s is not in the trash, so there is nothing to undelete; stowage volume ls --trash lists what is",
			Title(d))
	}
	return d, err
}

// renaming gives a name to a volume, with a hold for Undelete or Rename.
type renaming struct {
	*Client
	reason         naming.Reason
	name           string
	target, result cluster.Disk
	guard          nameGuard
}

func (*renaming) failed(err *OperationError) error { return err }

func (p *renaming) plan(_ context.Context, v *view) (*step, error) {
	if p.result.Resource != nil {
		return nil, nil
	}
	for _, d := range v.named {
		if other := cluster.KeyOf(d.Resource) != cluster.KeyOf(p.target.Resource); other && p.reason == naming.Rename {
			return nil, fmt.Errorf("the name %q is taken, by a volume on %s", p.name, d.Host.Name)
		} else if other {
			return nil, fmt.Errorf(
				"the name %q is taken, by a volume on %s: remove that one, or choose another name with: stowage volume undelete %s NEW_NAME",
				p.name, d.Host.Name, p.target.VolumeID())
		}
	}
	return &step{disk: p.target, prepare: func(ctx context.Context) error {
		if err := p.guard.check(ctx, p.Client, v.hosts, p.name); err != nil {
			return err
		}
		d, err := p.request(ctx, p.target, naming.Hold{Reason: p.reason, Name: p.name})
		if errors.Is(err, errNoEffect) {
			return errReplan
		} else if err == nil {
			p.result = d
		}
		return err
	}}, nil
}
