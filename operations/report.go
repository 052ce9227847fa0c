package operations

import (
	"slices"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// Announce draws a new resource version, and returns the whole state under it.
// No speculative operation may be pending.
func (l *Ledger) Announce() *resourceprovider.Call_UpdateState {
	state := &resourceprovider.Call_UpdateState{ResourceVersionUuid: l.NewUUID()}
	l.head.ResourceVersion, l.head.UpdateOwed, l.head.DoubtfulVolumes = state.GetResourceVersionUuid().
		GetValue(),
		false, nil
	l.saveHead()

	providerID := &mesos.ResourceProviderID{Value: new(l.ProviderID())}
	for _, r := range slices.Concat(l.Pools(), l.Volumes()) {
		// A shallow copy is enough, since neither the ledger nor the caller modifies a resource's parts.
		state.Resources = append(state.Resources, &mesos.Resource{
			ProviderId: providerID, Name: r.Name, Type: r.Type, Scalar: r.Scalar,
			Reservations: r.Reservations, Disk: r.Disk, Shared: r.Shared,
		})
	}
	for _, op := range l.selected(func(op *record.Operation) bool { return !op.GetAbandoned() }) {
		latest := op.GetStatus()
		if latest == nil {
			latest = l.addressed(op, &mesos.OperationStatus{State: mesos.OperationState_OPERATION_PENDING.Enum()})
		}
		state.Operations = append(state.Operations, &mesos.Operation{
			FrameworkId: op.GetFrameworkId(), AgentId: &mesos.AgentID{Value: new(l.AgentID())}, Info: op.GetInfo(),
			LatestStatus: latest, Statuses: []*mesos.OperationStatus{latest}, Uuid: op.GetUuid(),
		})
	}
	return state
}

// Holds reports whether a volume is in the total exactly as given, allocation aside.
func (l *Ledger) Holds(r *mesos.Resource) bool {
	return r.GetProviderId().GetValue() == l.ProviderID() && l.volumes[r.VolumeID()].Same(bare([]*mesos.Resource{r})[0])
}

func (l *Ledger) addressed(op *record.Operation, status *mesos.OperationStatus) *mesos.OperationStatus {
	status.OperationId = op.GetInfo().GetId()
	status.AgentId = &mesos.AgentID{Value: new(l.AgentID())}
	status.ResourceProviderId = &mesos.ResourceProviderID{Value: new(l.ProviderID())}
	return status
}
