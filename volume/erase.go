package volume

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
)

// wipePatience bounds the wait for the mount that a wipe needs, not the wipe itself.
const wipePatience = time.Minute

// Wipe erases all files of a volume, or fails. It mounts the volume if that is needed.
func (m *Manager) Wipe(id string) error {
	return m.inSequence(id, func(v *tracked) error {
		if !v.GetMayHoldData() {
			return nil
		}
		return m.wipe(v, m.run.Now().Add(wipePatience))
	})
}

// Destroy takes a volume off this node and forgets it, as DESTROY_DISK asks. Files that a task left
// are erased first. It reports whether the plugin could delete the volume too.
func (m *Manager) Destroy(id string) (deleted bool, err error) {
	return m.remove(id, func(v *tracked, _ csiclient.Capabilities) bool { return v.GetPublishRequired() })
}

// Purge is Destroy that erases imported files too, unless deleting the volume does that anyway.
func (m *Manager) Purge(id string) (deleted bool, err error) {
	return m.remove(id, func(v *tracked, can csiclient.Capabilities) bool {
		return v.GetMayHoldData() && (!can.CreateDelete || !can.DeleteErases)
	})
}

func (m *Manager) remove(id string, hasFilesToErase func(*tracked, csiclient.Capabilities) bool) (deleted bool, err error) {
	can, err := m.capabilities(turn.Never)
	if err != nil {
		return false, err
	}
	if m.volumes[id] == nil {
		return can.CreateDelete, m.letGo(id, can)
	}
	return can.CreateDelete, m.inSequence(id, func(v *tracked) error {
		mustErase := hasFilesToErase(v, can)
		if class := v.GetClass(); class.IsBlock() {
			// A device that the plugin keeps is offered again, and no owner may find the last one's bytes.
			mustErase = !can.CreateDelete && !class.IsReadOnly()
		}
		if err := m.tearDown(v, mustErase); err != nil {
			return err
		}
		if err := m.letGo(id, can); err != nil {
			return err
		}
		m.Forget(id)
		return nil
	})
}

// Forget drops a volume's record, and leaves the volume alone.
func (m *Manager) Forget(id string) {
	delete(m.volumes, id)
	m.config.Journal.Delete(record.Volumes, id)
}

func (m *Manager) tearDown(v *tracked, mustErase bool) error {
	if err := m.checkIdentity(v, turn.Never); err != nil {
		return err
	}
	if mustErase {
		if err := m.wipe(v, turn.Never); err != nil {
			return err
		}
	}
	v.PublishRequired = false
	if err := m.unmount(v, turn.Never); err != nil {
		return err
	}
	if mustErase {
		// It is empty and unmounted. A repeat must not look for its files, since it may be deleted by then.
		v.MayHoldData = false
		m.save(v)
	}
	// The copy is about to go. Should the rest fail, it is written again.
	m.oweCopy(v)
	m.config.Journal.Sync()
	id := v.GetId()
	return turn.Do(m.run, func(context.Context) error { return m.config.Host.Release(id) })
}

func (m *Manager) unmount(v *tracked, deadline time.Time) error {
	if v.GetStateDoubted() {
		// From here the walk undoes every step, and CSI lets each be undone twice.
		v.StateDoubted = false
		m.setState(v, record.State_NODE_UNPUBLISH)
	}
	return m.walk(v, goalCreated, deadline)
}

// letGo deletes the volume if the plugin can, and leaves no identity for the next volume with its ID.
func (m *Manager) letGo(id string, can csiclient.Capabilities) (err error) {
	if can.CreateDelete {
		err = m.delete(id)
	} else if can.KeepsIdentity {
		err = goneIsDone(m.repeat(turn.Never, func(ctx context.Context) error { return m.config.Plugin.SetIdentity(ctx, id, nil) }))
	}
	if err != nil {
		return err
	}
	return turn.Do(m.run, func(context.Context) error { return m.config.Host.SetIdentity(id, nil) })
}

func (m *Manager) wipe(v *tracked, deadline time.Time) error {
	erase := m.config.Host.Wipe
	if v.GetClass().IsBlock() {
		erase = m.config.Host.Zero
	}
	err := m.mount(v, deadline)
	id, device, inode := v.GetId(), v.GetTargetDevice(), v.GetTargetInode()
	switch {
	case status.Code(err) == codes.DataLoss:
		// It can never be mounted again, so deleting it is the only wipe there is. NOT_FOUND is
		// not enough: a plugin that has mislaid a volume deletes it gladly, and may find it later.
		if err = m.unmount(v, deadline); err == nil {
			err = m.delete(id)
		}
	case err != nil:
		return fmt.Errorf("cannot reach the data of volume %q to erase it: %w", id, err)
	default:
		err = turn.Do(m.run, func(ctx context.Context) error { return erase(ctx, id, device, inode) })
	}
	if err != nil {
		return fmt.Errorf("cannot erase volume %q: %w", id, err)
	}
	v.PublishRequired, v.FormerName = false, nil
	m.save(v)
	return nil
}

func (m *Manager) delete(id string) error {
	err := m.insist(func(ctx context.Context) error { return m.config.Plugin.DeleteVolume(ctx, id) })
	for _, deleted := range m.creating {
		deleted[id] = true
	}
	return goneIsDone(err)
}
