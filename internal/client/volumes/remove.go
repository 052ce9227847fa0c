package volumes

import (
	"context"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
)

// Removable returns the volume that Remove would remove, or the reason why it would refuse.
func (c *Client) Removable(ctx context.Context, name string, where Where) (cluster.Disk, error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return cluster.Disk{}, err
	}
	d, err := Find(c.Cluster.Owner, hosts, name, where)
	if err != nil {
		return d, err
	}
	return d, c.refuseInUse(ctx, d)
}

// Remove erases and deletes a volume that Removable returned, from whatever stage it is in, and releases its name.
func (c *Client) Remove(ctx context.Context, volume cluster.Disk) error {
	name := framework.NameOf(volume.Resource)
	return c.converge(ctx, name, cluster.KeyOf(volume.Resource).ProviderID, &removal{Client: c, name: name, target: volume})
}

type removal struct {
	*Client
	name   string
	target cluster.Disk
}

func (*removal) failed(err *OperationError) error { return err }

func (p *removal) plan(ctx context.Context, v *view) (*step, error) {
	target := cluster.KeyOf(p.target.Resource)
	for _, d := range v.named {
		// Another volume may have the name too, or have taken it since the user agreed to lose this one.
		// A bare reservation may have become a disk meanwhile, but not a volume that anyone could write to.
		key := cluster.KeyOf(d.Resource)
		stage := framework.StageOf(d.Resource)
		grown := target.VolumeID == "" && key.ProviderID == target.ProviderID && !d.IsPersistent()
		if key != target && !grown && stage != framework.Reserved {
			continue
		}
		if err := p.refuseInUse(ctx, d); err != nil {
			return nil, err
		}
		// Another framework's volume has its name only in the persistence ID, which DESTROY takes away.
		if !framework.Labelled(d.Resource) {
			return p.naming(d, p.name), nil
		}
		return retreating(d), nil
	}
	return nil, nil
}
