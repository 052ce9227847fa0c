package volume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// Config is what a Manager works with.
type Config struct {
	Runner  turn.Runner
	Store   journal.Store
	Journal *journal.Journal
	Plugin  Plugin
	Host    Host
	// BootID tells a reboot from a restart.
	BootID string
	Log    logrus.FieldLogger
	// ChangedHands is called when the identity beside a volume's data was changed by someone other than this provider.
	ChangedHands func(id string)
}

// Manager is used only by tasks of its runner. A method that calls the plugin
// stages its outcome in its last turn, so that the caller's own writes share the commit.
type Manager struct {
	config  Config
	run     turn.Runner
	volumes map[string]*tracked
	// creating maps the name of each volume that is being made to the IDs deleted meanwhile.
	creating map[string]map[string]bool
	// restoring holds the volumes that wait to be published again in the background.
	restoring []*tracked
	restorers int
	// copying holds the volumes that wait for their identity to be copied in the background.
	copying []*tracked
	copiers int
	// pluginKeepsIdentities is set once the plugin is known to store identities itself.
	pluginKeepsIdentities bool
	// snapshots has the records by lineage, and then by ID.
	snapshots map[string]map[string]*record.Snapshot
	// snapshotCalls has the lineages whose snapshots are being changed. Each listing that is under way has a set of
	// those that were at some time since it began.
	snapshotCalls    map[string]bool
	snapshotListings map[*map[string]bool]bool
}

type tracked struct {
	*record.Volume
	busy    bool
	idle    turn.Signal
	problem error
	// measuring means that Stats is running.
	measuring bool
	// failures counts background attempts.
	failures int
	// copyQueued means that the volume is in the queue for its identity to be copied.
	copyQueued  bool
	copyProblem error
}

// Load reads the volumes' records, and tidies the mount directories. It makes no call to the plugin.
func Load(config Config) (*Manager, error) {
	m := &Manager{
		config:   config,
		run:      config.Runner,
		volumes:  map[string]*tracked{},
		creating: map[string]map[string]bool{},

		snapshots:        map[string]map[string]*record.Snapshot{},
		snapshotCalls:    map[string]bool{},
		snapshotListings: map[*map[string]bool]bool{},
	}
	err := journal.Load(config.Store, record.Volumes, func(v *record.Volume) {
		if v.GetBootId() != config.BootID {
			v.State = afterReboot(v.GetState())
		}
		m.volumes[v.GetId()] = &tracked{Volume: v}
	})
	if err := errors.Join(err, journal.Load(config.Store, record.Snapshots, m.indexSnapshot)); err != nil {
		return nil, err
	}
	for id, v := range m.volumes {
		_, err := mesos.VolumeDirName(id)
		if err != nil || v.GetState() < record.State_CREATED || v.GetState() > record.State_NODE_UNSTAGE ||
			v.GetClass().GetCapability() == nil {
			return nil, fmt.Errorf("%w: volume %q has no valid ID, state or capability", checkpoint.ErrDamaged, id)
		}
	}
	ids := m.ids()
	if err := turn.Do(m.run, func(context.Context) error { return config.Host.Sweep(ids) }); err != nil {
		config.Log.WithError(err).Warn("Cannot remove leftover mount directories")
	}
	return m, nil
}

// Len counts the volumes that were made or imported.
func (m *Manager) Len() int { return len(m.volumes) }

// Class is what a volume was made or imported with. It is nil for any other.
func (m *Manager) Class(id string) *record.Class {
	if v := m.volumes[id]; v != nil {
		return v.GetClass()
	}
	return nil
}

// Context is a volume's CSI context.
func (m *Manager) Context(id string) map[string]string {
	if v := m.volumes[id]; v != nil {
		return v.GetContext()
	}
	return nil
}

// SetContext takes a newer volume context from a listing. It ignores an empty one.
func (m *Manager) SetContext(id string, volumeContext map[string]string) {
	if v := m.volumes[id]; v != nil && len(volumeContext) > 0 && !maps.Equal(v.GetContext(), volumeContext) {
		v.Context = volumeContext
		m.save(v)
	}
}

// SetFormerName notes which persistent volume a volume held, for when Mesos no longer knows.
func (m *Manager) SetFormerName(id, name string) {
	if v := m.volumes[id]; v != nil {
		v.FormerName = []byte(name)
		m.save(v)
	}
}

func (m *Manager) ids() []string { return slices.Sorted(maps.Keys(m.volumes)) }

func (m *Manager) save(v *tracked) { m.config.Journal.Put(record.Volumes, v.GetId(), v.Volume) }

func (m *Manager) track(v *record.Volume) {
	m.volumes[v.GetId()] = &tracked{Volume: v}
	m.save(m.volumes[v.GetId()])
}

// inSequence runs work when no other work on the volume is running, and remembers its error.
func (m *Manager) inSequence(id string, work func(*tracked) error) error {
	return m.inSequenceAside(id, func(v *tracked) error {
		v.problem = work(v)
		return v.problem
	})
}

// inSequenceAside is inSequence for work whose error says nothing of the volume's health.
func (m *Manager) inSequenceAside(id string, work func(*tracked) error) error {
	v := m.volumes[id]
	if v != nil {
		v.idle.Await(m.run, turn.Never, func() bool { return !v.busy })
	}
	if v == nil || m.volumes[id] != v {
		return fmt.Errorf("volume %q was neither made nor imported by this provider", id)
	}
	v.busy = true
	err := work(v)
	v.busy = false
	v.idle.Broadcast()
	return err
}

func (m *Manager) attachment(v *tracked, can csiclient.Capabilities) csiclient.Attachment {
	a := csiclient.Attachment{
		VolumeID: v.GetId(), Capability: v.GetClass().CSI().Capability,
		Context: v.GetContext(), PublishContext: v.GetPublishContext(),
	}
	if a.StagingPath, a.TargetPath = m.config.Host.Paths(v.GetId()); !can.Stage {
		a.StagingPath = ""
	}
	return a
}
