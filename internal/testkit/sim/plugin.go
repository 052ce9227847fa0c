package sim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/csiclient"
)

const megabyte = 1 << 20

// plugin is a CSI plugin that reports each request which breaks the standard's order.
type plugin struct {
	world     *world
	can       csiclient.Capabilities
	free      int64
	volumes   map[string]*pluginVolume
	snapshots map[string]*pluginSnapshot
	made      int
	// reusesIDs gives a new volume the lowest free ID.
	reusesIDs bool
	// madeAs counts the volumes ever made under each name.
	madeAs map[string]int
	calls  map[string]int
	// running maps a volume's ID, or its name while it is made, to the process whose call is at work on it.
	running map[string]*process
	faults  []*fault
	// copiesRefused is how many more copies for jobs that read will fail.
	copiesRefused int
	// hostIdentities are the copies that the host keeps for a plugin that cannot.
	hostIdentities map[string][]byte
}

type pluginVolume struct {
	id, name string
	bytes    int64
	context  map[string]string
	data     []*write
	identity []byte
	origin   csiclient.Origin
	family   *family
	// byJob marks a revert's copy, which is the job's own until it has been offered.
	byJob, offered bool
	// shadow and toFill mark the volumes of jobs that read and fill. whole means that one was offered filled.
	shadow, toFill, whole, used bool
	// arrival is the copy that the latest move made.
	arrival *arrival
	// lostTarget makes its move work up to the switch, and then get no answer.
	lostTarget bool
	filled     int
	// These three are the plugin's own belief.
	attached, staged, published bool
	// These are the truth: the staging path and the target show the volume, and Prepare was called.
	atStaging, atTarget, prepared bool
	// lost storage may be deleted in place of a wipe.
	lost bool
	// failed means that its filesystem has shut down, which lasts until it is unmounted everywhere.
	failed bool
	// mount changes with each mount, as a device number would.
	mount uint64
}

func (p *plugin) add(name string, bytes int64) *pluginVolume {
	p.made++
	v := &pluginVolume{
		id:      fmt.Sprint("vol-", p.made),
		name:    name,
		bytes:   bytes,
		context: map[string]string{"slot": fmt.Sprint(p.made)},
	}
	for n := p.made; p.reusesIDs && n > 0; n-- {
		if id := fmt.Sprint("vol-", n); p.volumes[id] == nil {
			v.id = id
		}
	}
	v.family = &family{ids: []string{v.id}}
	p.volumes[v.id] = v
	return v
}

// unborn reports whether the volume may have taken a deleted one's ID, and is not yet anyone's.
func (p *plugin) unborn(v *pluginVolume) bool {
	creator := p.world.creatorOf(v.name)
	return p.reusesIDs && creator != nil && creator.status == nil
}

func (p *plugin) sorted() (all []*pluginVolume) {
	for _, id := range slices.Sorted(maps.Keys(p.volumes)) {
		all = append(all, p.volumes[id])
	}
	return all
}

func (v *pluginVolume) described() csiclient.Volume {
	return csiclient.Volume{ID: v.id, Bytes: v.bytes, Context: v.context, Origin: v.origin}
}

func (p *plugin) Capabilities(context.Context) (csiclient.Capabilities, error) {
	if f := p.takeFault("Capabilities", true); f != nil {
		return csiclient.Capabilities{}, status.Error(codes.Unavailable, "not ready")
	}
	return p.can, nil
}

func (p *plugin) CreateVolume(
	_ context.Context,
	name string,
	bytes int64,
	_ csiclient.Class,
) (made csiclient.Volume, err error) {
	err = p.call("CreateVolume", name, func(bool) error {
		p.world.checkCreate(name, bytes)
		for _, v := range p.volumes {
			if v.name == name {
				made = v.described()
				return nil
			}
		}
		if bytes > p.free {
			return status.Error(codes.ResourceExhausted, "the pool is full")
		}
		p.madeAs[name]++
		p.world.require(p.madeAs[name] == 1, "the volume named %s was made twice", name)
		p.free -= bytes
		v := p.add(name, bytes)
		v.toFill, made = strings.Contains(name, "-fill-"), v.described()
		return nil
	})
	return made, err
}

func (p *plugin) DeleteVolume(_ context.Context, id string) error {
	p.world.checkDelete(id)
	return p.call("DeleteVolume", id, func(bool) error {
		if v := p.volumes[id]; v != nil {
			p.world.require(!v.attached && !v.staged && !v.published, "DeleteVolume on %s while it is on the node", id)
			p.free += v.bytes
			delete(p.volumes, id)
			if p.unborn(v) {
				delete(p.madeAs, v.name)
			}
		}
		return nil
	})
}

func (p *plugin) ValidateVolume(_ context.Context, id string, _ map[string]string, _ csiclient.Class) error {
	return p.on("ValidateVolume", id, func(*pluginVolume, bool) {})
}

func (p *plugin) ListVolumes(context.Context) (listed []csiclient.Volume, err error) {
	err = p.call("ListVolumes", "", func(lie bool) error {
		for _, v := range p.sorted() {
			listed = append(listed, v.described())
			if lie {
				listed[len(listed)-1].Context = nil
				listed = append(listed, csiclient.Volume{ID: v.id, Bytes: 2 * v.bytes},
					csiclient.Volume{ID: "..", Bytes: megabyte})
			}
		}
		return nil
	})
	return listed, err
}

func (p *plugin) GetCapacity(context.Context, csiclient.Class) (capacity csiclient.Capacity, err error) {
	err = p.call("GetCapacity", "", func(bool) error {
		capacity.Bytes = p.free
		return nil
	})
	return capacity, err
}

func (p *plugin) ControllerPublish(_ context.Context, a csiclient.Attachment) (map[string]string, error) {
	return map[string]string{"lun": a.VolumeID}, p.on("ControllerPublish", a.VolumeID, func(v *pluginVolume, _ bool) {
		p.world.require(p.can.ControllerPublish, "ControllerPublish without the capability")
		v.attached = true
	})
}

func (p *plugin) ControllerUnpublish(_ context.Context, a csiclient.Attachment) error {
	return p.call("ControllerUnpublish", a.VolumeID, func(bool) error {
		v := p.volumes[a.VolumeID]
		if v == nil {
			return nil
		}
		p.world.require(p.can.ControllerPublish && !v.staged && !v.published,
			"ControllerUnpublish on %s while it is staged or published", v.id)
		v.attached = false
		return nil
	})
}

func (p *plugin) requireAttached(call string, v *pluginVolume, a csiclient.Attachment) {
	p.world.require(v.prepared, "%s on %s before its directories and their guard exist", call, v.id)
	p.world.require(!p.can.ControllerPublish || v.attached && a.PublishContext["lun"] == v.id,
		"%s on %s without its attachment", call, v.id)
}

func (p *plugin) NodeStage(_ context.Context, a csiclient.Attachment) error {
	return p.on("NodeStage", a.VolumeID, func(v *pluginVolume, _ bool) {
		p.world.require(p.can.Stage, "NodeStage without the capability")
		p.requireAttached("NodeStage", v, a)
		v.staged, v.atStaging = true, true
	})
}

func (p *plugin) NodeUnstage(_ context.Context, a csiclient.Attachment) error {
	return p.on("NodeUnstage", a.VolumeID, func(v *pluginVolume, _ bool) {
		p.world.require(p.can.Stage && !v.published, "NodeUnstage on %s while it is published", v.id)
		v.staged, v.atStaging, v.failed = false, false, false
	})
}

func (p *plugin) NodePublish(_ context.Context, a csiclient.Attachment) error {
	return p.on("NodePublish", a.VolumeID, func(v *pluginVolume, lie bool) {
		p.requireAttached("NodePublish", v, a)
		p.world.require(!p.can.Stage || v.staged, "NodePublish on %s while it is not staged", v.id)
		// Like many real plugins, it trusts its own record that the volume is published.
		if !v.published && !lie && (v.atStaging || !p.can.Stage) {
			v.atTarget = true
			v.mount++
		}
		v.published = true
	})
}

func (p *plugin) NodeUnpublish(_ context.Context, a csiclient.Attachment) error {
	return p.on("NodeUnpublish", a.VolumeID, func(v *pluginVolume, _ bool) {
		p.world.require(!v.atTarget || !p.world.mesos.inUse(v.id) && !p.world.mesos.orphans[v.id],
			"NodeUnpublish on %s while a task uses it", v.id)
		v.published, v.atTarget, v.failed = false, false, v.failed && v.atStaging
	})
}

func (p *plugin) VolumeStats(_ context.Context, a csiclient.Attachment) (stats csiclient.Stats, err error) {
	err = p.on("VolumeStats", a.VolumeID, func(v *pluginVolume, _ bool) { stats.Bytes.Used = int64(len(v.data)) })
	return stats, err
}

func (p *plugin) SetIdentity(_ context.Context, id string, identity []byte) error {
	p.world.require(p.can.KeepsIdentity, "SetIdentity without the capability")
	return p.on("SetIdentity", id, func(v *pluginVolume, _ bool) { v.identity = identity })
}

// Identity only reads, so like a listing it may overlap other calls.
func (p *plugin) Identity(_ context.Context, id string) (identity []byte, err error) {
	p.world.require(p.can.KeepsIdentity, "Identity without the capability")
	err = p.call("Identity", "", func(bool) error {
		if p.volumes[id] == nil {
			return status.Errorf(codes.NotFound, "no volume %s", id)
		}
		identity = p.volumes[id].identity
		return nil
	})
	return identity, err
}

func (p *plugin) on(method, id string, effect func(v *pluginVolume, lie bool)) error {
	return p.call(method, id, func(lie bool) error {
		if p.volumes[id] == nil {
			return status.Errorf(codes.NotFound, "no volume %s", id)
		}
		effect(p.volumes[id], lie)
		return nil
	})
}
