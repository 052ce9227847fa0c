package migrate

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
)

// ledger is all that moves, in the form of Stowage's store.
type ledger struct {
	head       *record.Head
	resources  []*mesos.Resource
	operations []*record.Operation
	volumes    []*record.Volume
	profiles   map[string]profiles.Profile
}

// empty reports whether a provider has got nowhere yet, as one that was started too early.
func (l *ledger) empty() bool {
	return l.head.GetProviderId() == "" && len(l.resources)+len(l.operations)+len(l.volumes) == 0
}

func loadLedger(path string) (*ledger, error) {
	l := &ledger{}
	if absent(path) {
		return l, nil
	}
	store, err := checkpoint.OpenReadOnly(path)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	return l, errors.Join(
		journal.Load(store, record.Heads, func(head *record.Head) { l.head = head }),
		journal.Load(store, record.Resources, func(r *mesos.Resource) { l.resources = append(l.resources, r) }),
		journal.Load(store, record.Operations, func(op *record.Operation) { l.operations = append(l.operations, op) }),
		journal.Load(store, record.Volumes, func(v *record.Volume) { l.volumes = append(l.volumes, v) }),
	)
}

// save makes a store at a path that has none.
func (l *ledger) save(path string) error {
	var writes []checkpoint.Write
	var failure error
	put := func(bucket checkpoint.Bucket, key string, m proto.Message) {
		value, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{}, m)
		writes, failure = append(writes,
			checkpoint.Write{Bucket: bucket, Key: key, Value: value}), errors.Join(failure, err)
	}
	put(record.Heads, record.HeadKey, l.head)
	for _, r := range l.resources {
		put(record.Resources, record.ResourceKey(r), r)
	}
	for _, op := range l.operations {
		put(record.Operations, record.SequenceKey(op.GetSequence()), op)
	}
	for _, v := range l.volumes {
		put(record.Volumes, v.GetId(), v)
	}
	if failure != nil {
		return failure
	}
	store, err := checkpoint.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(store.Commit(writes...), store.Close())
}

func (p Provider) describe(plan *Plan, l *ledger) error {
	plan.AgentID, plan.ProviderID = l.head.GetAgentId(), l.head.GetProviderId()
	states := map[string]string{}
	for _, v := range l.volumes {
		states[v.GetId()] = v.GetState().String()
	}
	for _, r := range l.resources {
		disk := PlanDisk{
			Type: r.Source().GetType().String(), ID: r.VolumeID(), Name: r.GetDisk().GetPersistence().GetId(),
			Profile: r.Source().GetProfile(), Size: r.Bytes(), CSIState: states[r.VolumeID()],
		}
		if r.IsPool() {
			disk.Type = "POOL"
		}
		plan.Disks = append(plan.Disks, disk)
		delete(states, r.VolumeID())
	}
	for _, id := range slices.Sorted(maps.Keys(states)) {
		plan.Disks = append(plan.Disks, PlanDisk{ID: id, CSIState: states[id]})
	}
	for _, op := range l.operations {
		state := mesos.OperationState_OPERATION_PENDING
		if op.Status != nil {
			state = op.Status.GetState()
		}
		plan.Operations = append(plan.Operations, PlanOperation{
			UUID: op.GetUuid().
				Text(),
			Type:  op.GetInfo().GetType().String(),
			State: strings.TrimPrefix(state.String(), "OPERATION_"),
		})
	}
	plan.Profiles = append(plan.Profiles, slices.Sorted(maps.Keys(l.profiles))...)
	containers, err := subdirectories(p.pluginDir("containers"))
	plan.Containers = append(plan.Containers, containers...)
	return err
}
