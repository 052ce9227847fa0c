package volume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// Create has the plugin make a volume. Repeating it with the same name makes no second one.
// taken reports whether an ID belongs to a volume that the caller knows already. It may block.
func (m *Manager) Create(name string, bytes int64, class *record.Class, taken func(id string) bool) (csiclient.Volume, error) {
	can, err := m.capabilities(turn.Never)
	if err != nil {
		return csiclient.Volume{}, err
	}
	if !can.CreateDelete {
		return csiclient.Volume{}, errors.New("the plugin cannot create volumes: import one of its own instead")
	}
	wanted := class.CSI()
	return m.provision(name, class, taken, func(ctx context.Context) (csiclient.Volume, error) {
		return m.config.Plugin.CreateVolume(ctx, name, bytes, wanted)
	})
}

// Copy is Create for a volume that starts with the data of its origin.
func (m *Manager) Copy(
	name string,
	bytes int64,
	class *record.Class,
	origin *record.Origin,
	taken func(id string) bool,
) (csiclient.Volume, error) {
	from := csiclient.Origin{
		VolumeID: origin.GetVolumeId(), SnapshotID: origin.GetSnapshotId(), MaxFreeze: time.Duration(origin.GetMaxFreezeNanos()),
	}
	plugin, _, err := m.shaper("make such a copy", func(can csiclient.Capabilities) bool {
		return can.CreateDelete && (from.SnapshotID == "" && can.Clone || from.SnapshotID != "" && can.Snapshot)
	})
	if err != nil {
		return csiclient.Volume{}, err
	}
	wanted := class.CSI()
	made, err := m.provision(name, class, taken, func(ctx context.Context) (csiclient.Volume, error) {
		return plugin.CopyVolume(ctx, name, bytes, wanted, from)
	})
	if err == nil {
		v := m.volumes[made.ID]
		v.MayHoldData, v.PublishRequired = true, !class.IsBlock()
		m.save(v)
	}
	return made, err
}

type createCall = func(context.Context) (csiclient.Volume, error)

func (m *Manager) provision(name string, class *record.Class, taken func(string) bool, call createCall) (csiclient.Volume, error) {
	made, err := m.create(name, taken, call)
	if err != nil {
		return made, err
	}
	if _, err := mesos.VolumeDirName(made.ID); err != nil {
		// An ID that is empty or looks like a path is not sent back: the plugin might delete more than a volume.
		if len(made.ID) > len("..") {
			err = errors.Join(err, m.delete(made.ID))
		}
		return made, fmt.Errorf("the plugin made a volume that Mesos cannot use: %w", err)
	}
	m.track(&record.Volume{Id: made.ID, State: record.State_CREATED, Class: class, Context: made.Context})
	return made, nil
}

// create asks again if the ID was deleted meanwhile: with a plugin that reuses
// IDs, a repeat of that DeleteVolume may have taken the new volume.
func (m *Manager) create(name string, taken func(id string) bool, call createCall) (made csiclient.Volume, err error) {
	deleted := map[string]bool{}
	m.creating[name] = deleted
	defer delete(m.creating, name)
	for {
		err = m.insist(func(ctx context.Context) (err error) {
			made, err = call(ctx)
			return err
		})
		switch {
		case err != nil:
			return made, err
		case taken(made.ID) || m.volumes[made.ID] != nil:
			return made, fmt.Errorf("the plugin answered CreateVolume with the ID %q, which another volume has", made.ID)
		case !deleted[made.ID]:
			return made, nil
		}
		clear(deleted)
	}
}

// Import adopts a pre-existing volume, with its data.
func (m *Manager) Import(id string, volumeContext map[string]string, class *record.Class) error {
	if v := m.volumes[id]; v != nil {
		if !v.GetClass().Equal(class) {
			return fmt.Errorf(
				"volume %q was made with another capability or other parameters: use a profile like its first", id)
		}
		v.MayHoldData = true
		m.save(v)
		return nil
	}
	if _, err := mesos.VolumeDirName(id); err != nil {
		return err
	}
	wanted := class.CSI()
	err := m.repeat(turn.Never, func(ctx context.Context) error {
		return m.config.Plugin.ValidateVolume(ctx, id, volumeContext, wanted)
	})
	if err != nil {
		return err
	}
	m.track(
		&record.Volume{
			Id:          id,
			State:       record.State_CREATED,
			Class:       class,
			Context:     volumeContext,
			MayHoldData: true,
			Imported:    true,
		},
	)
	return nil
}

// Validate asks the plugin, once, whether it has a volume that is of the class.
func (m *Manager) Validate(id string, volumeContext map[string]string, class *record.Class) error {
	wanted := class.CSI()
	return turn.Do(m.run, func(ctx context.Context) error { return m.config.Plugin.ValidateVolume(ctx, id, volumeContext, wanted) })
}

// Imported reports whether the volume was adopted rather than made.
func (m *Manager) Imported(id string) bool {
	return m.volumes[id] != nil && m.volumes[id].GetImported()
}
