package volume

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

const readyPoll = 2 * time.Second

// A plugin is given a snapshot's lineage and name in one string. The built-in plugin makes that the end of the
// snapshot's ID, so its listing is enough to bring both back.
var givenName = regexp.MustCompile(`stowage-([0-9a-f]{32})-[0-9a-f]{8}-([A-Za-z0-9._-]+)$`)

// SnapshotOrder asks for a snapshot of each of the disks, all at one instant.
type SnapshotOrder struct {
	// JobID is a UUID. Repeating an order with the same one takes no second snapshot.
	JobID, Name string
	Disks       []*mesos.Resource
	MaxFreeze   time.Duration
	// Cancelled ends the wait for snapshots that are not ready.
	Cancelled func() bool
}

// Snapshots returns those that can be used of a volume, oldest first. The caller must not modify them.
func (m *Manager) Snapshots(id string) (usable []*record.Snapshot) {
	for _, s := range m.snapshots[m.Lineage(id)] {
		if s.GetJobId() == "" && !s.GetRemoved() {
			usable = append(usable, s)
		}
	}
	slices.SortFunc(usable, func(a, b *record.Snapshot) int {
		return cmp.Or(cmp.Compare(a.GetTakenUnixNanos(), b.GetTakenUnixNanos()), cmp.Compare(a.GetId(), b.GetId()))
	})
	return usable
}

// Snapshot returns nil if the volume has no snapshot of that name.
func (m *Manager) Snapshot(id, name string) *record.Snapshot {
	for _, s := range slices.Backward(m.Snapshots(id)) {
		if s.GetName() == name {
			return s
		}
	}
	return nil
}

// snapshotsWhere returns the records that are wanted, usable or not, in the order of their IDs.
func (m *Manager) snapshotsWhere(wanted func(*record.Snapshot) bool) (found []*record.Snapshot) {
	for _, lineage := range m.snapshots {
		for _, s := range lineage {
			if wanted(s) {
				found = append(found, s)
			}
		}
	}
	slices.SortFunc(found, func(a, b *record.Snapshot) int { return cmp.Compare(a.GetId(), b.GetId()) })
	return found
}

// TakeSnapshots returns once the snapshots are ready. They stay the job's own until KeepSnapshots.
func (m *Manager) TakeSnapshots(order SnapshotOrder) error {
	what, together := "take snapshots", len(order.Disks) > 1
	if together {
		what += " of several volumes at one instant"
	}
	plugin, _, err := m.shaper(what, func(can csiclient.Capabilities) bool {
		return can.Snapshot && (can.GroupSnapshot || !together)
	})
	if err != nil {
		return err
	}
	request := csiclient.SnapshotOrder{Group: order.JobID, Names: map[string]string{}, MaxFreeze: order.MaxFreeze}
	records := map[string]*record.Snapshot{}
	for _, disk := range order.Disks {
		lineage, err := m.EnsureLineage(disk)
		if err != nil {
			return err
		}
		defer m.changingSnapshots(lineage)()
		request.Names[disk.VolumeID()] = fmt.Sprintf("stowage-%s-%.8s-%s", lineage, order.JobID, order.Name)
		records[disk.VolumeID()] = &record.Snapshot{
			Name: order.Name, Lineage: lineage, Bytes: m.Bytes(disk), JobId: order.JobID,
		}
	}
	for {
		var taken []csiclient.Snapshot
		if err := m.insist(func(ctx context.Context) (err error) {
			taken, err = plugin.TakeSnapshots(ctx, request)
			return err
		}); err != nil {
			return err
		}
		for _, s := range taken {
			kept := records[s.VolumeID]
			kept.Id, kept.GroupId, kept.TakenUnixNanos = s.ID, s.GroupID, cmp.Or(s.Taken, m.run.Now()).UnixNano()
			m.saveSnapshot(kept)
		}
		if order.Cancelled() || !slices.ContainsFunc(taken, func(s csiclient.Snapshot) bool { return !s.Ready }) {
			return nil
		}
		turn.Sleep(m.run, readyPoll)
	}
}

// KeepSnapshots hands the snapshots of some jobs over to their volumes: of one that has finished, or that a restored
// store has dropped.
func (m *Manager) KeepSnapshots(of func(jobID string) bool) {
	for _, s := range m.snapshotsWhere(func(s *record.Snapshot) bool { return s.GetJobId() != "" && of(s.GetJobId()) }) {
		s.JobId = ""
		m.saveSnapshot(s)
	}
}

// DropSnapshots deletes those that a job has not handed over, and the one with the ID if there is one.
func (m *Manager) DropSnapshots(jobID, id string) error {
	return m.dropSnapshots(func(s *record.Snapshot) bool { return s.GetJobId() == jobID || s.GetId() == id })
}

func (m *Manager) dropSnapshots(wanted func(*record.Snapshot) bool) error {
	doomed := m.snapshotsWhere(wanted)
	if len(doomed) == 0 {
		return nil
	}
	plugin, _, err := m.shaper("delete snapshots", func(can csiclient.Capabilities) bool { return can.Snapshot })
	if err != nil {
		return err
	}
	for _, s := range doomed {
		if err := m.dropSnapshot(plugin, s); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) dropSnapshot(plugin Shaper, s *record.Snapshot) error {
	defer m.changingSnapshots(s.GetLineage())()
	id, group := s.GetId(), s.GetGroupId()
	err := goneIsDone(m.insist(func(ctx context.Context) error { return plugin.DeleteSnapshot(ctx, id) }))
	if err == nil {
		m.forgetSnapshot(s)
	}
	if code := status.Code(err); group == "" || code != codes.InvalidArgument && code != codes.FailedPrecondition {
		return err
	}
	// CSI lets a plugin delete a group only as a whole. That happens when its last member is removed.
	s.Removed = true
	m.saveSnapshot(s)
	members := m.snapshotsWhere(func(other *record.Snapshot) bool { return other.GetGroupId() == group })
	var ids []string
	for _, member := range members {
		if !member.GetRemoved() {
			return nil
		}
		ids = append(ids, member.GetId())
	}
	err = goneIsDone(m.insist(func(ctx context.Context) error { return plugin.DeleteSnapshotGroup(ctx, group, ids) }))
	if err != nil {
		return err
	}
	for _, member := range members {
		m.forgetSnapshot(member)
	}
	return nil
}

// ReconcileSnapshots makes the records agree with the plugin's listing, for the snapshots whose IDs tell whose they
// are. Others are left alone: they may be someone else's. It is incomplete if a call was at work on some of them.
func (m *Manager) ReconcileSnapshots() (complete bool, err error) {
	can, err := m.capabilities(turn.Never)
	plugin, ok := m.config.Plugin.(Shaper)
	if err != nil || !ok || !can.ListSnapshots {
		return err == nil, err
	}
	touched := maps.Clone(m.snapshotCalls)
	m.snapshotListings[&touched] = true
	defer delete(m.snapshotListings, &touched)
	var listed []csiclient.Snapshot
	if err := m.insist(func(ctx context.Context) (err error) {
		listed, err = plugin.ListSnapshots(ctx)
		return err
	}); err != nil {
		return false, fmt.Errorf("cannot list the snapshots: %w", err)
	}
	ids := map[string]bool{}
	for _, s := range listed {
		ids[s.ID] = true
		if parts := givenName.FindStringSubmatch(s.ID); parts != nil && !touched[parts[1]] && m.snapshots[parts[1]][s.ID] == nil {
			m.saveSnapshot(&record.Snapshot{
				Id: s.ID, Lineage: parts[1], Name: parts[2], Bytes: s.Bytes, TakenUnixNanos: s.Taken.UnixNano(),
			})
		}
	}
	for _, s := range m.snapshotsWhere(func(s *record.Snapshot) bool { return !ids[s.GetId()] && !touched[s.GetLineage()] }) {
		// Should its disk only be away, the listing that finds it again restores the record.
		if givenName.MatchString(s.GetId()) {
			m.forgetSnapshot(s)
		}
	}
	return len(touched) == 0, nil
}

// changingSnapshots keeps listings from being believed about a lineage, until the function that it returns is called.
func (m *Manager) changingSnapshots(lineage string) (done func()) {
	m.snapshotCalls[lineage] = true
	for touched := range m.snapshotListings {
		(*touched)[lineage] = true
	}
	return func() { delete(m.snapshotCalls, lineage) }
}

// KnowsSnapshot reports whether a snapshot with the ID has a record.
func (m *Manager) KnowsSnapshot(id string) bool {
	return len(m.snapshotsWhere(func(s *record.Snapshot) bool { return s.GetId() == id })) > 0
}

// SnapshotBytes is what all snapshots count for against a pool.
func (m *Manager) SnapshotBytes() (sum int64) {
	for _, lineage := range m.snapshots {
		for _, s := range lineage {
			sum += s.GetBytes()
		}
	}
	return sum
}

func (m *Manager) indexSnapshot(s *record.Snapshot) {
	if m.snapshots[s.GetLineage()] == nil {
		m.snapshots[s.GetLineage()] = map[string]*record.Snapshot{}
	}
	m.snapshots[s.GetLineage()][s.GetId()] = s
}

func (m *Manager) saveSnapshot(s *record.Snapshot) {
	m.indexSnapshot(s)
	m.config.Journal.Put(record.Snapshots, s.GetId(), s)
}

func (m *Manager) forgetSnapshot(s *record.Snapshot) {
	if delete(m.snapshots[s.GetLineage()], s.GetId()); len(m.snapshots[s.GetLineage()]) == 0 {
		delete(m.snapshots, s.GetLineage())
	}
	m.config.Journal.Delete(record.Snapshots, s.GetId())
}
