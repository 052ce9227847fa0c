package volume

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// Bytes is the true size of a disk, which Mesos does not learn until a volume that has grown is idle.
func (m *Manager) Bytes(disk *mesos.Resource) int64 {
	if v := m.volumes[disk.VolumeID()]; v != nil {
		return max(disk.Bytes(), v.GetGrownBytes())
	}
	return disk.Bytes()
}

// FilesystemBehind reports whether a volume's storage has grown, and its filesystem has not yet.
func (m *Manager) FilesystemBehind(id string) bool {
	return m.volumes[id] != nil && m.volumes[id].GetFilesystemBehind()
}

// Grow makes a disk at least so large. Only an idle volume is unmounted, if its plugin needs that. A filesystem that
// cannot grow yet is left behind, until it is next mounted or grown while idle.
func (m *Manager) Grow(disk *mesos.Resource, bytes int64, idle bool) error {
	id := disk.VolumeID()
	if bytes <= m.Bytes(disk) && !m.FilesystemBehind(id) {
		return nil
	}
	plugin, can, err := m.shaper("grow volumes", func(can csiclient.Capabilities) bool { return can.Expand })
	if err != nil {
		return err
	}
	return m.inSequenceAside(id, func(v *tracked) error {
		if bytes > m.Bytes(disk) {
			if err := m.growStorage(v, plugin, can, bytes, idle); err != nil {
				return err
			}
		}
		if v.GetState() != record.State_PUBLISHED {
			return nil
		}
		deadline := m.run.Now().Add(remountPatience)
		err := m.growFilesystem(v, deadline)
		if status.Code(err) != codes.FailedPrecondition {
			return err
		}
		if !idle || m.unmountIfIdle(v, deadline) != nil {
			return nil //nolint:nilerr // The filesystem grows at its next mount.
		}
		return m.mount(v, deadline)
	})
}

func (m *Manager) growStorage(v *tracked, plugin Shaper, can csiclient.Capabilities, bytes int64, idle bool) error {
	var grown csiclient.Expansion
	expand := func() error {
		attachment := m.attachment(v, can)
		return m.insist(func(ctx context.Context) (err error) {
			grown, err = plugin.ControllerExpand(ctx, attachment, bytes)
			return err
		})
	}
	if err := m.checkIdentity(v, turn.Never); err != nil {
		return err
	}
	err := expand()
	// That is how a plugin says that it grows only volumes that are not on a node.
	if status.Code(err) == codes.FailedPrecondition && idle && v.GetState() != record.State_CREATED &&
		m.unmountIfIdle(v, m.run.Now().Add(remountPatience)) == nil {
		err = expand()
	}
	if err != nil {
		return err
	}
	v.GrownBytes, v.FilesystemBehind = grown.Bytes, grown.OnNode
	m.save(v)
	return nil
}

// growFilesystem lets the filesystem of a published volume catch up with its storage.
func (m *Manager) growFilesystem(v *tracked, deadline time.Time) error {
	plugin, ok := m.config.Plugin.(Shaper)
	if !ok || !v.GetFilesystemBehind() {
		return nil
	}
	can, err := m.capabilities(deadline)
	if err != nil {
		return err
	}
	attachment, bytes := m.attachment(v, can), v.GetGrownBytes()
	err = m.repeat(deadline, func(ctx context.Context) error { return plugin.NodeExpand(ctx, attachment, bytes) })
	if err == nil {
		v.FilesystemBehind = false
		m.save(v)
	}
	return err
}

// SetAutoGrow stores when a volume is to grow by itself. With nil it never does.
func (m *Manager) SetAutoGrow(id string, rule *record.AutoGrow) {
	if v := m.volumes[id]; v != nil && !proto.Equal(v.GetAutoGrow(), rule) {
		v.AutoGrow = rule
		m.save(v)
	}
}

// AutoGrowing returns the IDs of the volumes that grow by themselves.
func (m *Manager) AutoGrowing() (ids []string) {
	for id, v := range m.volumes {
		if v.GetAutoGrow() != nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
