package sim

import (
	"context"
	"errors"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/record"
)

// host is the node's mount directories, as the plugin's mounts leave them.
type host struct{ *plugin }

func (h host) Paths(id string) (staging, target string) { return id + "/staging", id + "/target" }

func (h host) Prepare(v *record.Volume, _ csiclient.Capabilities) error {
	if volume := h.volumes[v.GetId()]; volume != nil {
		volume.prepared = true
	}
	return nil
}

func (h host) Inspect(id string) (device, inode uint64, err error) {
	h.calls["Inspect"]++
	if v := h.volumes[id]; v != nil && v.atTarget {
		return v.mount, 2, nil
	}
	return 0, 0, nil
}

func (h host) CheckHealth(id string) error {
	if v := h.volumes[id]; v != nil && v.atTarget && v.failed {
		return mountdir.ErrFailed
	}
	return nil
}

// Wipe erases one file at a time, so that a crash can fall in the middle.
func (h host) Wipe(_ context.Context, id string, device, _ uint64) error {
	v := h.volumes[id]
	if v == nil || !v.atTarget || v.mount != device {
		return errors.New("the target is no longer the volume")
	}
	h.world.checkWipe(v)
	return h.call("Wipe", id+"/files", func(bool) error {
		for len(v.data) > 0 {
			v.data = v.data[1:]
			h.world.boundary()
		}
		return nil
	})
}

func (h host) Zero(ctx context.Context, id string, device, inode uint64) error {
	h.calls["Zero"]++
	return h.Wipe(ctx, id, device, inode)
}

func (h host) Users(ids []string) (map[string][]string, error) {
	if h.takeFault("Users", true) != nil {
		return nil, errDisk
	}
	users := map[string][]string{}
	for _, id := range ids {
		if c := h.world.mesos; c.orphans[id] || c.inUse(id) {
			users[id] = []string{"process 42 (task)"}
		}
	}
	return users, nil
}

func (h host) SetIdentity(id string, identity []byte) error {
	h.world.boundary()
	h.hostIdentities[id] = identity
	h.world.boundary()
	return nil
}

func (h host) Identity(id string) ([]byte, error) { return h.hostIdentities[id], nil }

func (h host) Release(id string) error {
	v := h.volumes[id]
	if v != nil && (v.atTarget || v.atStaging) {
		return errors.New("still mounted")
	}
	if v != nil {
		v.prepared = false
	}
	return nil
}

func (h host) Sweep([]string) error { return nil }
