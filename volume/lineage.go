package volume

import (
	"cmp"
	"fmt"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// A lineage names a volume's data, whatever the volume is called and whichever disk holds it. Snapshots belong to a
// lineage, so they follow the data through a rename, the trash and a revert. A wipe ends it.

// Lineage is "" for a volume that has not needed one.
func (m *Manager) Lineage(id string) string {
	if v := m.volumes[id]; v != nil {
		return v.GetLineage()
	}
	return ""
}

// EnsureLineage returns the disk's lineage, once that is beside its data too.
func (m *Manager) EnsureLineage(disk *mesos.Resource) (lineage string, err error) {
	err = m.inSequenceAside(disk.VolumeID(), func(v *tracked) error {
		if v.GetLineage() == "" {
			v.Lineage = fmt.Sprintf("%016x%016x", m.run.Rand().Uint64(), m.run.Rand().Uint64())
			m.amendIdentity(v, disk)
		}
		lineage = v.GetLineage()
		if err := m.checkIdentity(v, turn.Never); err != nil {
			return err
		}
		return m.copyIdentity(v, turn.Never)
	})
	return lineage, err
}

// amendIdentity brings the lineage into the identity. The disk may be out of date, so it serves only for a first one.
func (m *Manager) amendIdentity(v *tracked, disk *mesos.Resource) {
	if identity, err := record.DecodeIdentity(v.GetIdentity()); err == nil {
		disk = identity.GetDisk()
	}
	m.identify(v, disk)
}

// Appoint writes beside a volume's data that it is this disk, and the heir of another volume's lineage
// unless it has one of its own.
func (m *Manager) Appoint(disk *mesos.Resource, heirOf string) error {
	return m.inSequenceAside(disk.VolumeID(), func(v *tracked) error {
		if old := m.volumes[heirOf]; old != nil {
			v.Lineage, v.AutoGrow = cmp.Or(v.GetLineage(), old.GetLineage()), old.GetAutoGrow()
		}
		m.save(v)
		m.identify(v, disk)
		return m.copyIdentity(v, turn.Never)
	})
}

// Disinherit takes a volume out of its lineage, provided that the other volume carries that on.
func (m *Manager) Disinherit(id, other string) {
	if v := m.volumes[id]; v != nil && v.GetLineage() == m.Lineage(other) {
		v.Lineage, v.AutoGrow = "", nil
		m.save(v)
	}
}

// LeaveLineage takes a volume that has moved out of its lineage, unless snapshots would then belong to no volume here.
func (m *Manager) LeaveLineage(id string) {
	if v := m.volumes[id]; v != nil && (len(m.snapshots[v.GetLineage()]) == 0 || m.carriedOn(v)) {
		v.Lineage, v.AutoGrow = "", nil
		m.save(v)
	}
}

// carriedOn reports whether another volume has this one's lineage.
func (m *Manager) carriedOn(v *tracked) bool {
	for _, other := range m.volumes {
		if other != v && other.GetLineage() == v.GetLineage() {
			return true
		}
	}
	return false
}

// endLineage deletes the snapshots of a volume whose data is being erased, unless another volume carries them on.
func (m *Manager) endLineage(v *tracked) error {
	lineage := v.GetLineage()
	if lineage == "" {
		m.SetAutoGrow(v.GetId(), nil)
		return nil
	}
	if err := m.checkIdentity(v, m.run.Now().Add(wipePatience)); err != nil {
		return err
	}
	if !m.carriedOn(v) {
		if _, err := m.ReconcileSnapshots(); err != nil {
			return err
		}
		if err := m.dropSnapshots(func(s *record.Snapshot) bool { return s.GetLineage() == lineage }); err != nil {
			return fmt.Errorf("cannot delete the snapshots of volume %q: %w", v.GetId(), err)
		}
	}
	v.Lineage, v.AutoGrow = "", nil
	m.save(v)
	return nil
}
