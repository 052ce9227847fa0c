package volume

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// wipePatience bounds the wait for the mount that a wipe needs, not the wipe itself.
const wipePatience = time.Minute

// Wipe erases all files of a volume, or fails. It mounts the volume if that is needed.
func (m *Manager) Wipe(id string) error {
	return m.inSequence(id, func(v *tracked) error {
		if err := m.endLineage(v); err != nil || !v.GetMayHoldData() {
			return err
		}
		return m.wipe(v, m.run.Now().Add(wipePatience))
	})
}

// Destroy takes a volume off this node and forgets it, as DESTROY_DISK asks. Files that a task left
// are erased first. It reports whether the plugin could delete the volume too.
func (m *Manager) Destroy(id string) (deleted bool, err error) {
	return m.remove(id, func(v *tracked, can csiclient.Capabilities) (*record.Identity, error) {
		if v.GetClass().IsBlock() && can.CreateDelete || !v.GetClass().IsBlock() && !v.GetPublishRequired() ||
			can.CreateDelete && can.DeleteErases {
			return nil, nil
		}
		return nil, m.wipeForGood(v, turn.Never)
	})
}

// Purge is Destroy that erases imported files too, unless deleting the volume does that anyway.
// It also deletes a volume that cannot be erased. Should the plugin list that again, it comes back as ifUnerased.
func (m *Manager) Purge(ifUnerased *mesos.Resource) (deleted bool, err error) {
	return m.remove(ifUnerased.VolumeID(), func(v *tracked, can csiclient.Capabilities) (*record.Identity, error) {
		if v.GetClass().IsBlock() && can.CreateDelete || !v.GetClass().IsBlock() && !v.GetMayHoldData() ||
			can.CreateDelete && can.DeleteErases {
			return nil, nil
		}
		err := m.wipeForGood(v, m.run.Now().Add(wipePatience))
		if err == nil || !can.CreateDelete || outcomeUnknown(err) || errors.Is(err, errChangedHands) {
			return nil, err
		}
		m.config.Log.WithError(err).
			WithField("volume", v.GetId()).
			Warn("The volume's files cannot be erased; deleting it as it is")
		return record.IdentityOf(ifUnerased, v.Volume), nil
	})
}

// remove is the common part of Destroy and Purge. It calls empty to erase the volume, which returns the identity to
// leave behind if some data could not be erased.
func (m *Manager) remove(
	id string,
	empty func(*tracked, csiclient.Capabilities) (*record.Identity, error),
) (deleted bool, err error) {
	can, err := m.capabilities(turn.Never)
	if err != nil {
		return false, err
	}
	if m.volumes[id] == nil {
		return can.CreateDelete, m.letGo(id, can, nil)
	}
	return can.CreateDelete, m.inSequence(id, func(v *tracked) error {
		if err := m.checkIdentity(v, turn.Never); err != nil {
			return err
		}
		if err := m.endLineage(v); err != nil {
			return err
		}
		tombstone, err := empty(v, can)
		if err != nil {
			return err
		}
		if err := m.tearDown(v); err != nil {
			return err
		}
		if err := m.letGo(id, can, tombstone); err != nil {
			return err
		}
		m.Forget(id)
		return nil
	})
}

// wipeForGood wipes a volume and unmounts it. If the removal is then repeated, it need not mount a volume that may be
// deleted by then.
func (m *Manager) wipeForGood(v *tracked, deadline time.Time) error {
	if err := m.wipe(v, deadline); err != nil {
		return err
	}
	if err := m.unmount(v, deadline); err != nil {
		return err
	}
	v.MayHoldData = false
	m.save(v)
	return nil
}

// Forget drops a volume's record, and leaves the volume alone.
func (m *Manager) Forget(id string) {
	delete(m.volumes, id)
	m.config.Journal.Delete(record.Volumes, id)
}

func (m *Manager) tearDown(v *tracked) error {
	v.PublishRequired = false
	if err := m.unmount(v, turn.Never); err != nil {
		return err
	}
	// Removing the volume deletes the copy of its identity. Mark that as out of date first, so that it is written again
	// if the removal fails.
	m.oweCopy(v)
	m.config.Journal.Sync()
	id := v.GetId()
	return turn.Do(m.run, func(context.Context) error { return m.config.Host.Release(id) })
}

// letGo deletes the volume if the plugin can, and leaves no identity but the tombstone, if there is one.
func (m *Manager) letGo(id string, can csiclient.Capabilities, tombstone *record.Identity) (err error) {
	if can.CreateDelete {
		err = m.delete(id)
	} else if can.KeepsIdentity {
		err = goneIsDone(
			m.repeat(turn.Never, func(ctx context.Context) error { return m.config.Plugin.SetIdentity(ctx, id, nil) }))
	}
	if err != nil {
		return err
	}
	return turn.Do(m.run, func(context.Context) error { return m.config.Host.SetIdentity(id, tombstone.Encode()) })
}

func (m *Manager) wipe(v *tracked, deadline time.Time) error {
	if v.GetWrittenOff() {
		return nil
	}
	erase := m.config.Host.Wipe
	if v.GetClass().IsBlock() {
		erase = m.config.Host.Zero
	}
	err := m.mount(v, deadline)
	id, device, inode := v.GetId(), v.GetTargetDevice(), v.GetTargetInode()
	switch {
	case status.Code(err) == codes.DataLoss:
		// DATA_LOSS means that the volume can never be mounted again, so delete it in place of the wipe. NOT_FOUND is
		// not treated so: a plugin that has mislaid a volume reports it deleted, and may find it later.
		if err = m.unmount(v, deadline); err == nil {
			err = m.delete(id)
		}
		v.WrittenOff = err == nil
	case err != nil:
		if err = m.eraseUnmounted(v, err); err != nil {
			return fmt.Errorf("cannot reach the data of volume %q to erase it: %w", id, err)
		}
	default:
		err = turn.Do(m.run, func(ctx context.Context) error { return erase(ctx, id, device, inode) })
		if v.GetClass().IsReadOnly() &&
			(errors.Is(err, syscall.EROFS) || v.GetClass().IsBlock() && errors.Is(err, syscall.EPERM)) {
			// A read-only volume needs no wipe, since no task can have written to it.
			err = nil
		} else if err != nil {
			err = m.eraseUnmounted(v, err)
		}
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
