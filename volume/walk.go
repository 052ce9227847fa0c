package volume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
)

var errNotMounted = errors.New("the plugin reports the volume as published, but its target is not mounted here: " +
	"the plugin may be in a mount namespace that does not propagate to this one")

// walk takes one step after another, saving the state around each call, until the volume is at the goal.
func (m *Manager) walk(v *tracked, towards goal, deadline time.Time) error {
	if _, more := nextStep(v.GetState(), towards, csiclient.Capabilities{}); !more {
		return nil
	}
	can, err := m.capabilities(deadline)
	if err != nil {
		return err
	}
	for {
		next, more := nextStep(v.GetState(), towards, can)
		if !more {
			return nil
		}
		if next.call != noCall {
			m.setState(v, next.during)
			m.config.Journal.Sync()
			if err := m.perform(v, next.call, can, deadline); err != nil {
				return err
			}
		}
		m.setState(v, next.after)
	}
}

func (m *Manager) setState(v *tracked, state record.State) {
	if v.GetState() == state {
		return
	}
	v.State, v.BootId = state, ""
	if afterReboot(state) != state {
		v.BootId = m.config.BootID
	}
	if state == record.State_NODE_PUBLISH {
		v.StateDoubted = false
	}
	if state != record.State_PUBLISHED {
		v.TargetDevice, v.TargetInode = 0, 0
	}
	if state == record.State_CREATED {
		v.PublishContext = nil
	}
	m.save(v)
}

func (m *Manager) perform(v *tracked, c call, can csiclient.Capabilities, deadline time.Time) error {
	plugin, attachment := m.config.Plugin, m.attachment(v, can)
	request := func(method func(context.Context, csiclient.Attachment) error) error {
		return m.repeat(deadline, func(ctx context.Context) error { return method(ctx, attachment) })
	}
	if c == nodeStage || c == nodePublish {
		snapshot := proto.CloneOf(v.Volume)
		if err := turn.Do(m.run, func(context.Context) error { return m.config.Host.Prepare(snapshot, can) }); err != nil {
			return err
		}
	}
	switch c {
	case controllerPublish:
		var published map[string]string
		err := request(func(ctx context.Context, a csiclient.Attachment) (err error) {
			published, err = plugin.ControllerPublish(ctx, a)
			return err
		})
		v.PublishContext = published
		return err
	case controllerUnpublish:
		// In this call alone, CSI gives NOT_FOUND the meaning that the volume may still be attached.
		return request(plugin.ControllerUnpublish)
	case nodeStage:
		return request(plugin.NodeStage)
	case nodeUnstage:
		return goneIsDone(request(plugin.NodeUnstage))
	case nodePublish:
		if err := request(plugin.NodePublish); err != nil {
			return err
		}
		return m.confirmMounted(v)
	default:
		if err := goneIsDone(request(plugin.NodeUnpublish)); err != nil {
			return err
		}
		return m.confirmUnmounted(v)
	}
}

// confirmMounted compares the target with the record, which learns its identity if it had none.
// If the volume is not there, the state is set so that the next walk publishes afresh.
func (m *Manager) confirmMounted(v *tracked) error {
	device, inode, err := m.inspect(v)
	if err != nil {
		return err
	}
	known := v.GetTargetInode() != 0
	if inode == 0 || known && (device != v.GetTargetDevice() || inode != v.GetTargetInode()) {
		m.setState(v, record.State_NODE_UNPUBLISH)
		return errNotMounted
	}
	if !known {
		v.TargetDevice, v.TargetInode = device, inode
		m.save(v)
	}
	return nil
}

func (m *Manager) confirmUnmounted(v *tracked) error {
	_, inode, err := m.inspect(v)
	if err == nil && inode != 0 {
		return fmt.Errorf("the plugin reports volume %q as unpublished, but something is still mounted at its target",
			v.GetId())
	}
	return err
}

func (m *Manager) inspect(v *tracked) (device, inode uint64, err error) {
	id := v.GetId()
	m.run.Block(func(context.Context) { device, inode, err = m.config.Host.Inspect(id) })
	return device, inode, err
}
