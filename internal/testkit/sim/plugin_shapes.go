package sim

import (
	"context"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/csiclient"
)

var errFull = status.Error(codes.ResourceExhausted, "the pool is full")

// pluginSnapshot has an ID that ends with its name, as in the built-in plugin.
type pluginSnapshot struct {
	csiclient.Snapshot
	jobID  string
	data   []*write
	family *family
}

// family is a volume and the copies that reverts have made of it.
type family struct{ ids []string }

func (p *plugin) ControllerExpand(_ context.Context, a csiclient.Attachment, bytes int64) (csiclient.Expansion, error) {
	return csiclient.Expansion{Bytes: bytes, OnNode: true}, p.call("ControllerExpand", a.VolumeID, func(bool) error {
		switch v := p.volumes[a.VolumeID]; {
		case v == nil:
			return status.Errorf(codes.NotFound, "no volume %s", a.VolumeID)
		case bytes-v.bytes > p.free:
			return errFull
		case bytes > v.bytes:
			p.free, v.bytes = p.free-(bytes-v.bytes), bytes
			p.world.seen["grown volume"]++
		}
		return nil
	})
}

func (p *plugin) NodeExpand(_ context.Context, a csiclient.Attachment, _ int64) error {
	return p.on("NodeExpand", a.VolumeID, func(*pluginVolume, bool) {})
}

func (p *plugin) CopyVolume(
	_ context.Context,
	name string,
	bytes int64,
	_ csiclient.Class,
	origin csiclient.Origin,
) (made csiclient.Volume, err error) {
	err = p.call("CopyVolume", name, func(bool) error {
		for _, v := range p.volumes {
			if v.name == name {
				made = v.described()
				return nil
			}
		}
		var data []*write
		var from *family
		if s, v := p.snapshots[origin.SnapshotID], p.volumes[origin.VolumeID]; s != nil {
			data, from, origin.VolumeID = s.data, s.family, ""
		} else if v != nil && origin.SnapshotID == "" {
			data = v.data
		} else {
			return status.Error(codes.NotFound, "no such origin")
		}
		shadow := strings.Contains(name, "-read-")
		if shadow && p.copiesRefused > 0 {
			p.copiesRefused--
			return status.Error(codes.FailedPrecondition, "the freeze would take too long")
		}
		if bytes > p.free {
			return errFull
		}
		p.madeAs[name]++
		p.world.require(p.madeAs[name] == 1, "the volume named %s was made twice", name)
		p.free -= bytes
		v := p.add(name, bytes)
		v.origin, v.data = origin, p.world.copyOf(data, name, from != nil && len(from.ids) > 1)
		if v.shadow, v.byJob = shadow, !shadow && p.world.creatorOf(name) == nil; v.byJob {
			v.family, from.ids = from, append(from.ids, v.id)
		}
		made = v.described()
		return nil
	})
	return made, err
}

func (p *plugin) TakeSnapshots(_ context.Context, order csiclient.SnapshotOrder) (taken []csiclient.Snapshot, err error) {
	err = p.call("TakeSnapshots", order.Group, func(bool) error {
		var fresh []*pluginSnapshot
		var needed int64
		for _, id := range slices.Sorted(maps.Keys(order.Names)) {
			s, v := p.snapshots["snap-"+order.Names[id]], p.volumes[id]
			if v == nil {
				return status.Errorf(codes.NotFound, "no volume %s", id)
			}
			if s == nil {
				s = &pluginSnapshot{jobID: order.Group, data: slices.Clone(v.data), family: v.family}
				s.Snapshot = csiclient.Snapshot{ID: "snap-" + order.Names[id], VolumeID: id, Bytes: v.bytes, Taken: p.world.now, Ready: true}
				fresh, needed = append(fresh, s), needed+v.bytes
			}
			taken = append(taken, s.Snapshot)
		}
		if needed > p.free {
			return errFull
		}
		p.free -= needed
		for _, s := range fresh {
			p.snapshots[s.ID] = s
		}
		return nil
	})
	return taken, err
}

func (p *plugin) DeleteSnapshot(_ context.Context, id string) error {
	if s := p.snapshots[id]; s != nil {
		p.world.checkDeleteSnapshot(s)
	}
	return p.call("DeleteSnapshot", id, func(bool) error {
		if s := p.snapshots[id]; s != nil {
			p.free += s.Bytes
			delete(p.snapshots, id)
		}
		return nil
	})
}

func (p *plugin) DeleteSnapshotGroup(context.Context, string, []string) error {
	p.world.require(false, "a group was deleted, though the plugin named none")
	return nil
}

func (p *plugin) ListSnapshots(context.Context) (listed []csiclient.Snapshot, err error) {
	err = p.call("ListSnapshots", "", func(bool) error {
		for _, id := range slices.Sorted(maps.Keys(p.snapshots)) {
			listed = append(listed, p.snapshots[id].Snapshot)
		}
		return nil
	})
	return listed, err
}
