package volume

import (
	"errors"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

const (
	// maxRestorers leaves half of the plugin's connection free for volumes that a task is waiting for.
	maxRestorers      = 32
	firstRestoreRetry = time.Second
	slowRestoreRetry  = 256 * time.Second
)

// Publish mounts a volume for a task. It makes no call and no write if the volume is there already.
func (m *Manager) Publish(disk *mesos.Resource, deadline time.Time) error {
	return m.inSequence(disk.VolumeID(), func(v *tracked) error {
		if v.GetWrittenOff() {
			return errors.New(
				"its storage was lost, and it was deleted in place of a wipe: destroy the disk, and make a new one")
		}
		// Copy the identity before a task can write. Otherwise its data could later be given to the volume's earlier
		// owner.
		if len(v.GetIdentity()) == 0 {
			m.identify(v, disk)
		}
		if err := m.copyIdentity(v, deadline); err != nil {
			return err
		}
		if err := m.mount(v, deadline); err != nil {
			return err
		}
		if !v.GetPublishRequired() {
			v.PublishRequired, v.MayHoldData = true, true
			m.save(v)
		}
		return nil
	})
}

// Used reports whether a task has had the volume since its last wipe.
func (m *Manager) Used(id string) bool {
	return m.volumes[id] != nil && m.volumes[id].GetPublishRequired()
}

// Restore publishes again, in the background, the volumes that tasks have used.
func (m *Manager) Restore() {
	for _, id := range m.ids() {
		if v := m.volumes[id]; v.GetPublishRequired() {
			m.queueRestore(v)
		}
	}
}

func (m *Manager) queueRestore(v *tracked) {
	m.restoring = append(m.restoring, v)
	if m.restorers < maxRestorers {
		m.restorers++
		m.run.Go(m.restoreQueued)
	}
}

func (m *Manager) restoreQueued() {
	for len(m.restoring) > 0 {
		v := m.restoring[0]
		m.restoring = m.restoring[1:]
		if err := m.restore(v); err != nil && m.volumes[v.GetId()] == v {
			m.config.Log.WithError(err).WithField("volume", v.GetId()).Error("Cannot publish the volume again; will retry")
			delay := backoff.Doubled(firstRestoreRetry, slowRestoreRetry, v.failures)
			v.failures++
			m.run.Go(func() {
				turn.Sleep(m.run, delay)
				m.queueRestore(v)
			})
		}
	}
	m.restorers--
}

// restore publishes a volume again. It waits for the plugin before it takes the volume, so that it never holds up an
// operation.
func (m *Manager) restore(v *tracked) error {
	if _, err := m.capabilities(turn.Never); err != nil {
		return err
	}
	return m.inSequence(v.GetId(), func(v *tracked) error {
		if !v.GetPublishRequired() {
			return nil
		}
		return m.mount(v, m.run.Now())
	})
}
