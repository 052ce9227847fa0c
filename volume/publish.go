package volume

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/internal/core/turn"
)

const (
	// wipePatience bounds the wait for the mount that a wipe needs, not the wipe itself.
	wipePatience = time.Minute
	// maxRestorers leaves half of the plugin's connection free for volumes that a task is waiting for.
	maxRestorers      = 32
	firstRestoreRetry = time.Second
	maxRestoreDoubles = 8
)

// Publish mounts a volume for a task. It makes no call and no write if the volume is there already.
func (m *Manager) Publish(id string, deadline time.Time) error {
	return m.inSequence(id, func(v *tracked) error {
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

// Wipe erases all files of a volume, or fails. It mounts the volume if that is needed.
func (m *Manager) Wipe(id string) error {
	return m.inSequence(id, func(v *tracked) error {
		if !v.GetMayHoldData() {
			return nil
		}
		return m.wipe(v, m.run.Now().Add(wipePatience))
	})
}

func (m *Manager) wipe(v *tracked, deadline time.Time) error {
	err := m.mount(v, deadline)
	id, device, inode := v.GetId(), v.GetTargetDevice(), v.GetTargetInode()
	switch {
	case status.Code(err) == codes.DataLoss:
		// It can never be mounted again, so deleting it is the only wipe there is. NOT_FOUND is
		// not enough: a plugin that has mislaid a volume deletes it gladly, and may find it later.
		if err = m.walk(v, goalCreated, deadline); err == nil {
			err = m.delete(id)
		}
	case err != nil:
		return fmt.Errorf("cannot reach the data of volume %q to erase it: %w", id, err)
	default:
		err = turn.Do(m.run, func(ctx context.Context) error { return m.config.Host.Wipe(ctx, id, device, inode) })
	}
	if err != nil {
		return fmt.Errorf("cannot erase volume %q: %w", id, err)
	}
	v.PublishRequired, v.FormerName = false, nil
	m.save(v)
	return nil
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
			delay := firstRestoreRetry << min(v.failures, maxRestoreDoubles)
			v.failures++
			m.run.Go(func() {
				turn.Sleep(m.run, delay)
				m.queueRestore(v)
			})
		}
	}
	m.restorers--
}

// restore waits outside the volume's sequence, so that it never holds up an operation.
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
