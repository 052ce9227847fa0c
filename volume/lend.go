package volume

import (
	"time"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// CanClone waits for the plugin, and reports whether it copies a volume without a snapshot.
func (m *Manager) CanClone() (bool, error) {
	can, err := m.capabilities(turn.Never)
	return can.Clone, err
}

// JobSnapshot is the ID of the snapshot that a job keeps of a lineage, or "".
func (m *Manager) JobSnapshot(jobID, lineage string) string {
	for _, s := range m.snapshotsWhere(func(s *record.Snapshot) bool {
		return s.GetJobId() == jobID && s.GetLineage() == lineage
	}) {
		return s.GetId()
	}
	return ""
}

// SetApart marks a new copy as one that no task will have. Were the store lost, it would come back as this disk.
func (m *Manager) SetApart(disk *mesos.Resource) {
	v := m.volumes[disk.VolumeID()]
	v.PublishRequired = false
	m.identify(v, disk)
}

// Lend mounts a volume for a job, once its identity is beside its data. It returns the directory or the device.
func (m *Manager) Lend(id string, deadline time.Time) (path string, err error) {
	err = m.inSequenceAside(id, func(v *tracked) error {
		if err := m.copyIdentity(v, deadline); err != nil {
			return err
		}
		if !v.GetMayHoldData() {
			v.MayHoldData = true
			m.save(v)
		}
		return m.mount(v, deadline)
	})
	m.config.Journal.Sync()
	_, path = m.config.Host.Paths(id)
	return path, err
}

// Complete writes beside the data of a volume that a job has filled that it is now this disk, of this lineage.
func (m *Manager) Complete(disk *mesos.Resource, lineage string) error {
	return m.inSequenceAside(disk.VolumeID(), func(v *tracked) error {
		v.Lineage, v.PublishRequired = lineage, !v.GetClass().IsBlock()
		m.save(v)
		m.identify(v, disk)
		return m.copyIdentity(v, turn.Never)
	})
}
