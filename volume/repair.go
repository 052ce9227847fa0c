package volume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stowage/stowage/csiclient/maintenancepb"
	"github.com/stowage/stowage/internal/core/turn"
)

// remountPatience bounds the waits for the plugin around a repair, not the repair itself.
const remountPatience = time.Minute

var errDamaged = errors.New("its filesystem is damaged, and stowage volume repair could not mend it")

// Maintainer is what a Plugin with the capability Maintains also has.
type Maintainer interface {
	Repair(ctx context.Context, id string, discardLog bool) (*maintenancepb.RepairResponse, error)
	Erase(ctx context.Context, id string) error
}

// maintainer returns nil for a plugin that has only CSI's calls.
func (m *Manager) maintainer(deadline time.Time) (Maintainer, error) {
	can, err := m.capabilities(deadline)
	if plugin, ok := m.config.Plugin.(Maintainer); ok && err == nil && can.Maintains {
		return plugin, nil
	}
	return nil, err
}

// Repaired is what Repair did.
type Repaired struct {
	// Check is nil if the plugin cannot be asked for one.
	Check *maintenancepb.RepairResponse
	// Mounted means that the volume was mounted afresh, and works. Otherwise MountError may say why not.
	Mounted    bool
	MountError error
}

// Repair unmounts a volume that no process has open, has the plugin check its filesystem, and mounts it again.
func (m *Manager) Repair(id string, discardLog bool) (done Repaired, err error) {
	tracking := m.inSequence(id, func(v *tracked) error {
		before := v.problem
		if done.Check, err = m.check(v, discardLog); err != nil {
			return before
		}
		switch done.Check.GetOutcome() {
		case maintenancepb.RepairResponse_DAMAGED, maintenancepb.RepairResponse_LOG_UNREADABLE:
			return errDamaged
		}
		if v.GetMayHoldData() {
			done.MountError = m.mount(v, m.run.Now().Add(remountPatience))
			done.Mounted = done.MountError == nil
		}
		return done.MountError
	})
	if m.volumes[id] == nil {
		return done, tracking
	}
	return done, err
}

func (m *Manager) check(v *tracked, discardLog bool) (*maintenancepb.RepairResponse, error) {
	if v.GetWrittenOff() {
		return nil, errors.New("its storage was lost")
	}
	deadline := m.run.Now().Add(remountPatience)
	plugin, err := m.maintainer(deadline)
	if err != nil {
		return nil, err
	}
	if err := m.unmountIfIdle(v, deadline); err != nil || plugin == nil {
		return nil, err
	}
	id := v.GetId()
	if v.GetClass().IsBlock() {
		// Do not check a block volume: any filesystem on it belongs to its tenant.
		return &maintenancepb.RepairResponse{}, nil
	}
	return turn.Call(m.run, func(ctx context.Context) (*maintenancepb.RepairResponse, error) {
		return plugin.Repair(ctx, id, discardLog)
	})
}

// eraseUnmounted has the plugin empty a volume whose wipe has failed. It returns that failure if the plugin cannot.
func (m *Manager) eraseUnmounted(v *tracked, failure error) error {
	if outcomeUnknown(failure) || errors.Is(failure, errChangedHands) {
		return failure
	}
	deadline := m.run.Now().Add(remountPatience)
	plugin, err := m.maintainer(deadline)
	if plugin == nil || err != nil {
		return failure
	}
	if v.GetClass().IsReadOnly() {
		// A read-only volume needs no erasing, since no task can have written to it.
		return nil
	}
	if err := m.checkIdentity(v, deadline); err != nil {
		return err
	}
	m.config.Log.WithError(failure).
		WithField("volume", v.GetId()).
		Warn("The volume's files cannot be erased; the plugin will empty it")
	if err := m.unmountIfIdle(v, deadline); err != nil {
		return fmt.Errorf("%w, and it cannot be unmounted: %w", failure, err)
	}
	// Copy the identity again, since erasing may remove a copy that was kept in the filesystem.
	m.oweCopy(v)
	m.config.Journal.Sync()
	defer m.queueCopy(v)
	id := v.GetId()
	return m.repeat(deadline, func(ctx context.Context) error { return plugin.Erase(ctx, id) })
}
