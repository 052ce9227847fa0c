package operations

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
)

// burstOperations is how many operations must be in flight for commits to wait for each other.
const burstOperations = 16

// Ledger is used only by tasks of its runner. The resources that it keeps have
// neither provider ID nor allocation, and must not be modified.
type Ledger struct {
	run     turn.Runner
	journal *journal.Journal
	head    *record.Head

	pools   mesos.ResourceSet
	volumes map[string]*mesos.Resource
	// onHold has the IDs of the volumes that have a hold.
	onHold map[string]bool
	// claimed is the part of the total that running operations will consume.
	claimed mesos.ResourceSet

	operations   map[string]*record.Operation
	speculating  int
	lastSequence uint64
	history      history
}

// Load reads the ledger that is in the store.
func Load(run turn.Runner, store journal.Store, j *journal.Journal) (*Ledger, error) {
	l := &Ledger{
		run: run, journal: j, head: &record.Head{},
		volumes: map[string]*mesos.Resource{}, onHold: map[string]bool{}, operations: map[string]*record.Operation{},
		history: history{uuids: map[string]bool{}},
	}
	err := errors.Join(
		journal.Load(store, record.Heads, func(head *record.Head) { l.head = head }),
		journal.Load(store, record.Resources, func(r *mesos.Resource) {
			if r.IsPool() {
				l.pools.Add(r)
			} else {
				l.setVolume(r)
			}
		}),
		journal.Load(store, record.History, func(s *record.Summary) {
			l.history.add(s)
			l.lastSequence = max(l.lastSequence, s.GetSequence())
		}),
		journal.Load(store, record.Operations, l.index),
	)
	if err != nil {
		return nil, err
	}
	j.Crowded = func() bool { return len(l.operations) >= burstOperations }
	for _, op := range l.Pending() {
		if !op.GetBegun() || op.GetAbandoned() {
			continue
		}
		if err := l.claim(op); err != nil {
			return nil, fmt.Errorf("%w: operation %s has begun, but %w", checkpoint.ErrDamaged, op.GetUuid().Text(), err)
		}
	}
	return l, nil
}

func (l *Ledger) index(op *record.Operation) {
	l.operations[string(op.GetUuid().GetValue())] = op
	l.lastSequence = max(l.lastSequence, op.GetSequence())
	if op.Status == nil && op.GetInfo().Speculative() {
		l.speculating++
	}
}

// Volume returns the resource with the volume ID, or nil.
func (l *Ledger) Volume(id string) *mesos.Resource { return l.volumes[id] }

// Volumes returns every resource that has a volume ID, in the order of those.
func (l *Ledger) Volumes() []*mesos.Resource {
	return l.VolumesExcept(func(string) bool { return false })
}

// VolumeCount is the length of Volumes.
func (l *Ledger) VolumeCount() int { return len(l.volumes) }

// VolumesExcept is Volumes without some IDs, and sorts only what is left.
func (l *Ledger) VolumesExcept(skipped func(id string) bool) (list []*mesos.Resource) {
	var ids []string
	for id := range l.volumes {
		if !skipped(id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	for _, id := range ids {
		list = append(list, l.volumes[id])
	}
	return list
}

// Pools returns the storage pools, one for each profile and reservation.
func (l *Ledger) Pools() []*mesos.Resource { return l.pools.List() }

func (l *Ledger) held(r *mesos.Resource) *mesos.Resource {
	if r.IsPool() {
		return l.pools.Get(r.Kind())
	}
	return l.volumes[r.VolumeID()]
}

func (l *Ledger) add(r *mesos.Resource) {
	if r.Quantity() <= 0 {
		return
	}
	if r.IsPool() {
		l.pools.Add(r)
	} else {
		l.setVolume(r)
	}
	l.save(r)
}

func (l *Ledger) setVolume(r *mesos.Resource) {
	l.volumes[r.VolumeID()] = r
	if delete(l.onHold, r.VolumeID()); naming.Held(r) {
		l.onHold[r.VolumeID()] = true
	}
}

// remove takes away a resource that the caller knows to be in the total.
func (l *Ledger) remove(r *mesos.Resource) {
	if !r.IsPool() {
		delete(l.volumes, r.VolumeID())
		delete(l.onHold, r.VolumeID())
	} else if err := l.pools.Subtract(r); err != nil {
		panic(fmt.Sprintf("the ledger does not add up: %v", err))
	}
	l.save(r)
}

func (l *Ledger) save(r *mesos.Resource) {
	if held := l.held(r); held != nil {
		l.journal.Put(record.Resources, record.ResourceKey(r), held)
	} else {
		l.journal.Delete(record.Resources, record.ResourceKey(r))
	}
}

// bare returns copies in the form that the ledger keeps.
func bare(resources []*mesos.Resource) []*mesos.Resource {
	copies := make([]*mesos.Resource, len(resources))
	for i, r := range resources {
		copies[i] = r.Unallocated()
		copies[i].ProviderId = nil
	}
	return copies
}

// NewUUID draws from the runner, so that a simulated run can be repeated.
func (l *Ledger) NewUUID() *mesos.UUID {
	random := l.run.Rand()
	value := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, random.Uint64()), random.Uint64())
	value[6], value[8] = value[6]&0x0f|0x40, value[8]&0x3f|0x80
	return &mesos.UUID{Value: value}
}
