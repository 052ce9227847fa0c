package volume

import (
	"context"
	"errors"
	"fmt"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// Create has the plugin make a volume. Repeating it with the same name makes no second one.
// taken reports whether an ID belongs to a volume that the caller knows already. It may block.
func (m *Manager) Create(
	name string,
	bytes int64,
	class *record.Class,
	taken func(id string) bool,
) (made csiclient.Volume, err error) {
	can, err := m.capabilities(turn.Never)
	if err != nil {
		return made, err
	}
	if !can.CreateDelete {
		return made, errors.New("the plugin cannot create volumes: import one of its own instead")
	}
	if made, err = m.create(name, bytes, class.CSI(), taken); err != nil {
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
func (m *Manager) create(
	name string,
	bytes int64,
	class csiclient.Class,
	taken func(id string) bool,
) (made csiclient.Volume, err error) {
	deleted := map[string]bool{}
	m.creating[name] = deleted
	defer delete(m.creating, name)
	for {
		err = m.insist(func(ctx context.Context) (err error) {
			made, err = m.config.Plugin.CreateVolume(ctx, name, bytes, class)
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

// Imported reports whether the volume was adopted rather than made.
func (m *Manager) Imported(id string) bool {
	return m.volumes[id] != nil && m.volumes[id].GetImported()
}
