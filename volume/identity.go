package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// A volume's identity says whose it is. The record has it first, and a copy follows: to the plugin
// if that can keep one beside the data, and otherwise to the host. No task gets a volume whose copy
// is out of date, so the copy is always right about the data, even when the store is lost or old.

const (
	maxCopiers = 4
	copyRetry  = 10 * time.Second
)

var (
	// ErrIdentityDamaged means that a volume has a copy of its identity, which cannot be read.
	ErrIdentityDamaged = errors.New("the record of the volume's owner is damaged")
	// ErrNoVolume means that the plugin does not know the volume.
	ErrNoVolume = errors.New("the plugin has no such volume")

	errChangedHands = errors.New("the volume got another name or owner while its disk was elsewhere")
)

// Identify stages a disk's identity in the caller's commit. The copy follows in the background.
func (m *Manager) Identify(disk *mesos.Resource) {
	v := m.volumes[disk.VolumeID()]
	if v != nil && len(v.GetIdentity()) > 0 || m.NeedsIdentity(disk) {
		m.identify(v, disk)
	}
}

func (m *Manager) identify(v *tracked, disk *mesos.Resource) {
	if identity := record.IdentityOf(disk, v.Volume).Encode(); !bytes.Equal(identity, v.GetIdentity()) {
		m.oweCopy(v)
		v.Identity = identity
		m.save(v)
	}
	m.queueCopy(v)
}

// NeedsIdentity reports whether the disk has a name or data to lose.
func (m *Manager) NeedsIdentity(disk *mesos.Resource) bool {
	v := m.volumes[disk.VolumeID()]
	return v != nil && (naming.Of(disk) != "" || v.GetPublishRequired() || v.GetImported())
}

// Describes reports whether the identity is the one that the disk should have.
func (m *Manager) Describes(identity *record.Identity, disk *mesos.Resource) bool {
	v := m.volumes[disk.VolumeID()]
	if v == nil {
		return false
	}
	expected := record.IdentityOf(disk, v.Volume)
	// Mesos knows nothing of these two.
	expected.Lineage, expected.GrownBytes = identity.GetLineage(), identity.GetGrownBytes()
	return bytes.Equal(identity.Encode(), expected.Encode())
}

// Adopt makes a volume's record agree with an identity that Recall found.
func (m *Manager) Adopt(id string, identity *record.Identity, volumeContext map[string]string) {
	if m.volumes[id] == nil {
		m.track(&record.Volume{Id: id, State: record.State_CREATED, Context: volumeContext})
	}
	v := m.volumes[id]
	v.Class, v.Imported = identity.GetClass(), identity.GetImported()
	v.Lineage, v.GrownBytes, v.FilesystemBehind = identity.GetLineage(), identity.GetGrownBytes(), identity.GetGrownBytes() > 0
	v.Identity, v.IdentityPlace, v.EarlierIdentities = identity.Encode(), record.IdentityPlace_NOWHERE, [][]byte{
		identity.Encode(),
	}
	v.MayHoldData, v.PublishRequired = true, v.GetPublishRequired() || !v.GetClass().IsBlock()
	m.Doubt(id)
}

// Doubt marks a volume's mount state as unknown. The next publish or unpublish then makes every CSI call.
func (m *Manager) Doubt(id string) {
	if v := m.volumes[id]; v != nil {
		m.setState(v, record.State_CREATED)
		v.StateDoubted = true
		m.save(v)
	}
}

// Recall reads the copy of a volume's identity, which is nil if there is none. It makes one attempt.
func (m *Manager) Recall(id string, can csiclient.Capabilities) (*record.Identity, error) {
	encoded, err := turn.Call(m.run, func(ctx context.Context) ([]byte, error) {
		if can.KeepsIdentity {
			if encoded, err := m.config.Plugin.Identity(ctx, id); err != nil || len(encoded) > 0 {
				return encoded, err
			}
		}
		return m.config.Host.Identity(id)
	})
	var identity *record.Identity
	if err == nil && len(encoded) > 0 {
		identity, err = record.DecodeIdentity(encoded)
	}
	switch {
	case status.Code(err) == codes.NotFound:
		return nil, ErrNoVolume
	case status.Code(err) == codes.DataLoss || errors.Is(err, checkpoint.ErrDamaged):
		return nil, ErrIdentityDamaged
	case err != nil:
		return nil, fmt.Errorf("cannot tell whose volume %q is: %w", id, err)
	}
	return identity, nil
}

// MoveIdentities copies identities from the host to a plugin that has learnt to keep them, as in an upgrade.
func (m *Manager) MoveIdentities(can csiclient.Capabilities) {
	if !can.KeepsIdentity || m.pluginKeepsIdentities {
		return
	}
	m.pluginKeepsIdentities = true
	for _, id := range m.ids() {
		if v := m.volumes[id]; v.GetIdentityPlace() == record.IdentityPlace_ON_HOST {
			m.oweCopy(v)
			m.queueCopy(v)
		}
	}
}

// oweCopy marks the copy of the identity as out of date. Until it is written again, the present identity still counts
// as one that this provider wrote.
func (m *Manager) oweCopy(v *tracked) {
	if !hasCopy(v) {
		return
	}
	if !isEarlier(v, v.GetIdentity()) {
		v.EarlierIdentities = append(v.EarlierIdentities, v.GetIdentity())
	}
	v.IdentityPlace = record.IdentityPlace_NOWHERE
	m.save(v)
}

// hasCopy reports whether a first copy of the identity is known to have been made. A copy that is found before that
// belongs to an earlier volume with the same ID.
func hasCopy(v *tracked) bool {
	return v.GetIdentityPlace() != record.IdentityPlace_NOWHERE || len(v.GetEarlierIdentities()) > 0
}

func isEarlier(v *tracked, identity []byte) bool {
	return slices.ContainsFunc(v.GetEarlierIdentities(), func(earlier []byte) bool {
		return bytes.Equal(earlier, identity)
	})
}

func owesCopy(v *tracked) bool {
	return len(v.GetIdentity()) > 0 && v.GetIdentityPlace() == record.IdentityPlace_NOWHERE && !v.GetWrittenOff()
}

// checkIdentity fails if the identity beside the data is not one that this provider wrote.
func (m *Manager) checkIdentity(v *tracked, deadline time.Time) error {
	if !hasCopy(v) {
		return nil
	}
	can, err := m.capabilities(deadline)
	if err != nil || !can.KeepsIdentity {
		return err
	}
	var found []byte
	id := v.GetId()
	err = m.repeat(deadline, func(ctx context.Context) (err error) {
		found, err = m.config.Plugin.Identity(ctx, id)
		return err
	})
	switch code := status.Code(err); {
	case code == codes.NotFound:
		// Ignore a missing volume here. The caller's next call to the plugin reports it.
	case code == codes.DataLoss || err == nil && len(found) == 0:
		m.oweCopy(v)
		m.queueCopy(v)
	case err != nil:
		return fmt.Errorf("cannot tell whose volume %q is: %w", id, err)
	case !bytes.Equal(found, v.GetIdentity()) && !isEarlier(v, found):
		m.config.ChangedHands(id)
		return errChangedHands
	}
	return nil
}

// copyIdentity returns once the copy is up to date. It makes no call if it already is.
func (m *Manager) copyIdentity(v *tracked, deadline time.Time) error {
	for owesCopy(v) {
		if err := m.checkIdentity(v, deadline); err != nil {
			return err
		}
		can, err := m.capabilities(deadline)
		if err != nil {
			return err
		}
		identity := v.GetIdentity()
		m.config.Journal.Sync()
		place, err := m.writeCopy(v.GetId(), identity, can, deadline)
		if err != nil {
			return fmt.Errorf("cannot record the owner of volume %q beside its data: %w", v.GetId(), err)
		}
		if bytes.Equal(identity, v.GetIdentity()) {
			v.IdentityPlace, v.EarlierIdentities, v.copyProblem = place, nil, nil
			m.config.Journal.Lazily(func() { m.save(v) })
		}
	}
	return nil
}

func (m *Manager) writeCopy(
	id string,
	identity []byte,
	can csiclient.Capabilities,
	deadline time.Time,
) (record.IdentityPlace, error) {
	place, onHost := record.IdentityPlace_ON_HOST, identity
	if can.KeepsIdentity {
		place, onHost = record.IdentityPlace_IN_PLUGIN, nil
		if err := m.repeat(deadline, func(ctx context.Context) error {
			return m.config.Plugin.SetIdentity(ctx, id, identity)
		}); err != nil {
			return place, err
		}
	}
	return place, turn.Do(m.run, func(context.Context) error { return m.config.Host.SetIdentity(id, onHost) })
}

func (m *Manager) queueCopy(v *tracked) {
	if v.copyQueued || !owesCopy(v) {
		return
	}
	v.copyQueued, m.copying = true, append(m.copying, v)
	if m.copiers < maxCopiers {
		m.copiers++
		m.run.Go(m.copyQueued)
	}
}

// copyQueued copies the queued identities. It makes one attempt at each, and does not wait for a busy volume, so that
// it holds up no operation.
func (m *Manager) copyQueued() {
	for len(m.copying) > 0 {
		v := m.copying[0]
		m.copying = m.copying[1:]
		if m.volumes[v.GetId()] == v && !v.busy {
			v.busy = true
			v.copyProblem = m.copyIdentity(v, m.run.Now())
			v.busy = false
			v.idle.Broadcast()
		}
		if v.copyQueued = m.volumes[v.GetId()] == v && owesCopy(v); v.copyQueued {
			m.run.Go(func() { m.copyLater(v) })
		}
	}
	m.copiers--
}

func (m *Manager) copyLater(v *tracked) {
	if v.copyProblem != nil {
		turn.Sleep(m.run, copyRetry)
	}
	v.idle.Await(m.run, turn.Never, func() bool { return !v.busy })
	v.copyQueued = false
	m.queueCopy(v)
}

// Users names the processes that can write to each of the volumes.
func (m *Manager) Users(ids []string) (map[string][]string, error) {
	return turn.Call(m.run, func(context.Context) (map[string][]string, error) { return m.config.Host.Users(ids) })
}
