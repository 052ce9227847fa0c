package volumes

import (
	"context"
	"slices"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/mesos"
)

// view is what the master says of one name.
type view struct {
	hosts []*cluster.Host
	// named are the disks with the name, the most advanced first. There is normally at most one.
	named []cluster.Disk
	// pending is an unfinished operation on one of them.
	pending *mesos.Operation
	// unfinished are the pending operations on any disk.
	unfinished []*mesos.Operation
}

func (c *Client) look(ctx context.Context, name string) (*view, error) {
	// Operations come first: the disks read after them hold the result of each that had finished.
	operations, err := c.Cluster.Operations(ctx)
	if err != nil {
		return nil, err
	}
	v := &view{unfinished: slices.DeleteFunc(operations, func(op *mesos.Operation) bool { return !unfinished(op) })}
	for _, op := range v.unfinished {
		if c.Cluster.Owner.Concerns(op.GetInfo(), name) {
			v.pending = op
		}
	}
	if v.hosts, err = c.Cluster.Hosts(ctx); err != nil {
		return nil, err
	}
	v.named = Named(c.Cluster.Owner, v.hosts, name)
	return v, nil
}

func unfinished(op *mesos.Operation) bool { return !op.GetLatestStatus().GetState().Terminal() }

// provider returns nil for one that the master does not list.
func (v *view) provider(id string) *cluster.Provider {
	for _, host := range v.hosts {
		for _, p := range host.Providers {
			if p.Info.GetId().GetValue() == id {
				return p
			}
		}
	}
	return nil
}

func (v *view) hasProvider(id string) bool { return v.provider(id) != nil }

func (v *view) disk(key cluster.VolumeKey) (cluster.Disk, bool) {
	for _, d := range cluster.Disks(v.hosts) {
		if key.VolumeID != "" && cluster.KeyOf(d.Resource) == key {
			return d, true
		}
	}
	return cluster.Disk{}, false
}

// busy reports whether an operation on a volume is pending. The master may show its result already.
func (v *view) busy(key cluster.VolumeKey) bool {
	return slices.ContainsFunc(v.unfinished, func(op *mesos.Operation) bool {
		return slices.ContainsFunc(op.GetInfo().Consumed(), func(r *mesos.Resource) bool { return cluster.KeyOf(r) == key })
	})
}
