package volume

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
)

// mount returns nil only when the volume is really at its target, and works. It does not trust PUBLISHED in the record,
// since the mount may have gone.
func (m *Manager) mount(v *tracked, deadline time.Time) error {
	err := m.mountAndCheck(v, deadline)
	if !errors.Is(err, mountdir.ErrFailed) {
		return err
	}
	m.config.Log.WithError(err).
		WithField("volume", v.GetId()).
		Warn("The volume's filesystem has failed; mounting it afresh if it is idle")
	if refusal := m.unmountIfIdle(v, deadline); refusal != nil {
		return fmt.Errorf("%w, and cannot be mounted afresh: %w", err, refusal)
	}
	return m.mountAndCheck(v, deadline)
}

func (m *Manager) mountAndCheck(v *tracked, deadline time.Time) error {
	var err error
	if v.GetState() == record.State_PUBLISHED {
		err = m.confirmMounted(v)
	} else {
		err = m.checkAndPublish(v, deadline)
	}
	if errors.Is(err, errNotMounted) {
		m.config.Log.WithField("volume", v.GetId()).Warn("The volume is not at its target; publishing it again")
		err = m.checkAndPublish(v, deadline)
	}
	if err != nil {
		return err
	}
	return m.checkHealth(v)
}

// checkAndPublish first makes sure whose the data is: while it was not mounted, its disk may have been in another host.
func (m *Manager) checkAndPublish(v *tracked, deadline time.Time) error {
	if err := m.checkIdentity(v, deadline); err != nil {
		return err
	}
	if v.GetStateDoubted() {
		// A walk down that was cut short began at a guess, so its state says nothing of what is attached.
		m.setState(v, record.State_CREATED)
	}
	if err := m.walk(v, goalPublished, deadline); err != nil {
		return err
	}
	if err := m.growFilesystem(v, deadline); err != nil {
		m.config.Log.WithError(err).WithField("volume", v.GetId()).Warn("The volume's filesystem keeps its old size for now")
	}
	return nil
}

func (m *Manager) checkHealth(v *tracked) error {
	if v.GetClass().IsBlock() {
		return nil
	}
	id := v.GetId()
	return turn.Do(m.run, func(context.Context) error { return m.config.Host.CheckHealth(id) })
}

// unmountIfIdle refuses while a process can write to the volume, which would then write to the bare mount point.
func (m *Manager) unmountIfIdle(v *tracked, deadline time.Time) error {
	users, err := m.Users([]string{v.GetId()})
	if err != nil {
		return err
	}
	if open := users[v.GetId()]; len(open) > 0 {
		return fmt.Errorf("it is open in %s", strings.Join(open, ", "))
	}
	return m.unmount(v, deadline)
}

func (m *Manager) unmount(v *tracked, deadline time.Time) error {
	if v.GetStateDoubted() {
		// Start from the top, so that the walk undoes every step. CSI allows undoing a step that was never done.
		m.setState(v, record.State_NODE_UNPUBLISH)
	}
	err := m.walk(v, goalCreated, deadline)
	v.StateDoubted = v.GetStateDoubted() && err != nil
	return err
}
