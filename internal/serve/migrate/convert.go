package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/migrate/builtinpb"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
)

// largestDiskMB is the size that a count of bytes can still hold.
const largestDiskMB = 1 << 43

func bare(r *mesos.Resource) *mesos.Resource {
	c := r.Unallocated()
	c.ProviderId = nil
	return c
}

// convert turns the built-in's state, less its acknowledged operations, into a ledger.
func convert(
	plan *Plan,
	head *record.Head,
	state *builtinpb.ProviderState,
	volumes []*record.Volume,
) (l *ledger, err error) {
	l = &ledger{head: head, volumes: volumes, profiles: map[string]profiles.Profile{}}
	for name, profile := range state.GetStorage().GetProfiles() {
		l.profiles[name] = profiles.Profile{Capability: profile.GetCapability(), Parameters: profile.GetParameters()}
	}
	if err := l.convertResources(plan, state.GetResources()); err != nil {
		return nil, err
	}
	if err := l.convertOperations(state.GetOperations()); err != nil {
		return nil, err
	}
	l.reconcileVolumes(plan)
	return l, nil
}

func (l *ledger) convertResources(plan *Plan, total []*mesos.Resource) error {
	var pools mesos.ResourceSet
	disks := map[string]*mesos.Resource{}
	// The built-in adds a RAW twin for a disk that is listed with another size, and destroying the twin deletes the disk.
	worth := func(r *mesos.Resource) int {
		switch {
		case r.IsPersistent():
			return 2
		case r.Source().GetType() != mesos.Resource_DiskInfo_Source_RAW:
			return 1
		}
		return 0
	}
	for _, r := range total {
		if r.GetProviderId().GetValue() != l.head.GetProviderId() || r.Source() == nil {
			return fmt.Errorf("%s is not a disk of provider %s", r.Describe(), l.head.GetProviderId())
		}
		size, id := r.GetScalar().GetValue(), r.VolumeID()
		_, badID := mesos.VolumeDirName(id)
		switch twin := disks[id]; {
		case !(size > 0 && size < largestDiskMB) || r.Quantity() == 0:
			plan.warn("%s is left out: no disk has that size", r.Describe())
		case r.IsPool():
			pools.Add(bare(r))
		case badID != nil:
			plan.warn("%s is left out: %v", r.Describe(), badID)
		case twin == nil:
			disks[id] = bare(r)
		default:
			if worth(r) > worth(twin) {
				disks[id] = bare(r)
			}
			plan.warn("volume %q is in the total twice; only %s is kept", id, disks[id].Describe())
		}
	}
	l.resources = pools.List()
	for _, id := range slices.Sorted(maps.Keys(disks)) {
		l.resources = append(l.resources, disks[id])
	}
	return nil
}

func (l *ledger) convertOperations(operations []*mesos.Operation) error {
	var unclaimed mesos.ResourceSet
	unclaimed.Add(l.resources...)
	seen, now := map[string]bool{}, time.Now().UnixNano()
	for i, from := range operations {
		name, info, latest := from.GetUuid().Text(), from.GetInfo(), from.GetLatestStatus()
		op := &record.Operation{
			Sequence:          uint64(i + 1),
			Uuid:              from.GetUuid(),
			FrameworkId:       from.GetFrameworkId(),
			Info:              info,
			AcceptedUnixNanos: now,
		}
		switch consumed := info.Consumed(); {
		case !op.Uuid.Valid() || seen[name] || len(consumed) == 0:
			return fmt.Errorf("operation %s has a bad or repeated UUID, or no resources", name)
		case latest.GetState().Terminal() && !latest.GetUuid().Valid():
			return fmt.Errorf("the status of operation %s has no UUID", name)
		case latest.GetState().Terminal():
			op.Status, op.EndedUnixNanos = latest, now
			latest.OperationId = info.GetId()
			latest.AgentId, latest.ResourceProviderId = &mesos.AgentID{
				Value: &l.head.AgentId,
			}, &mesos.ResourceProviderID{
				Value: &l.head.ProviderId,
			}
		case !info.Speculative():
			// The built-in may have called the plugin already, so the operation is resumed rather than begun afresh.
			profile, known := l.profiles[cmp.Or(consumed[0].Source().GetProfile(), info.GetCreateDisk().GetTargetProfile())]
			creates := info.GetType() == mesos.Offer_Operation_CREATE_DISK
			resumable := creates && known || !creates && !consumed[0].IsPool() && !consumed[0].IsPersistent()
			if op.Begun = resumable && consumed[0].Quantity() > 0 &&
				unclaimed.Subtract(bare(consumed[0])) == nil; op.Begun &&
				creates {
				op.Class = &record.Class{Capability: profile.Capability, Parameters: profile.Parameters}
			}
		}
		seen[name] = true
		l.operations = append(l.operations, op)
	}
	return nil
}

// reconcileVolumes deals with volumes that have a state and no resource, or the reverse.
func (l *ledger) reconcileVolumes(plan *Plan) {
	inTotal, tracked := map[string]bool{}, map[string]bool{}
	for _, r := range l.resources {
		inTotal[r.VolumeID()] = true
	}
	creating := slices.ContainsFunc(l.operations, func(op *record.Operation) bool {
		return op.Status == nil && op.GetInfo().GetCreateDisk().GetSource().IsPool()
	})
	// The built-in records a new volume before it finishes the operation. When that is
	// repeated, the plugin's answer must not look like another volume's ID.
	l.volumes = slices.DeleteFunc(l.volumes, func(v *record.Volume) bool {
		return creating && !inTotal[v.GetId()] && v.GetState() == record.State_CREATED && !v.GetPublishRequired()
	})
	for _, v := range l.volumes {
		tracked[v.GetId()] = true
	}
	for _, r := range l.resources {
		if r.Source().GetType() != mesos.Resource_DiskInfo_Source_RAW && !tracked[r.VolumeID()] {
			plan.warn("%s has no volume.state, so it cannot be published", r.Describe())
		}
	}
}
