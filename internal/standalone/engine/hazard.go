package engine

import (
	"fmt"
	"slices"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// hazard is a kind of message that a real agent or master accepts, and then aborts on.
// These checks share no code with the provider's own, so that each can catch the other out.
type hazard string

const (
	oldReservationFormat           hazard = "old_reservation_format"
	foreignLatestStatus            hazard = "foreign_latest_status"
	invalidUUID                    hazard = "invalid_uuid"
	unusableOperation              hazard = "unusable_operation"
	secondSubscription             hazard = "second_subscription"
	statusBeforeState              hazard = "status_before_state"
	finishedWithoutSource          hazard = "finished_without_source"
	terminalWithoutStatuses        hazard = "terminal_without_statuses"
	unusableVolume                 hazard = "unusable_volume"
	unknownPendingOperation        hazard = "unknown_pending_operation"
	wrongAgent                     hazard = "wrong_agent"
	pendingWithoutFramework        hazard = "pending_without_framework"
	pendingWithoutAllocation       hazard = "pending_without_allocation"
	conversionWithoutAllocation    hazard = "conversion_without_allocation"
	conversionOfOtherSize          hazard = "conversion_of_other_size"
	totalWithoutPendingSource      hazard = "total_without_pending_source"
	operationOfOtherProvider       hazard = "operation_of_other_provider"
	resourcesCountedTwice          hazard = "resources_counted_twice"
	acknowledgementWithoutProvider hazard = "acknowledgement_without_provider"
)

// RefusedMetric counts the messages that would have aborted Mesos. Each kind also has a count, under this name and a
// slash.
const RefusedMetric = "standalone/refused_messages"

func (e *Engine) refuse(kind hazard, format string, args ...any) error {
	message := "this message would abort Mesos: " + fmt.Sprintf(format, args...)
	e.refused[kind]++
	e.Log.WithField("kind", kind).Error(message)
	return badRequest("%s", message)
}

func (e *Engine) checkFormat(lists ...[]*mesos.Resource) error {
	for _, resources := range lists {
		for _, r := range resources {
			if r.Role != nil || r.Reservation != nil {
				return e.refuse(oldReservationFormat, "%s sets role or reservation", r.Describe())
			}
		}
	}
	return nil
}

func (e *Engine) checkState(p *provider, resources []*mesos.Resource, state *resourceprovider.Call_UpdateState) error {
	if err := e.checkFormat(resources); err != nil {
		return err
	}
	if !state.GetResourceVersionUuid().Valid() {
		return e.refuse(invalidUUID, "the resource version %q is no UUID", state.GetResourceVersionUuid().Text())
	}
	if p.version == nil && slices.ContainsFunc(resources, e.counts) {
		return e.refuse(resourcesCountedTwice,
			"the first total of provider %s has resources that the agent counts already", p.id())
	}
	spare := bagOf(resources)
	for _, op := range state.GetOperations() {
		if err := e.checkListed(p, op); err != nil {
			return err
		}
		if op.GetInfo().Speculative() || op.GetLatestStatus().GetState().Terminal() {
			continue
		}
		consumed, name := op.GetInfo().Consumed(), op.GetUuid().Text()
		switch {
		case op.FrameworkId == nil:
			return e.refuse(pendingWithoutFramework, "the pending operation %s has no framework_id", name)
		case consumed[0].GetAllocationInfo().GetRole() == "":
			return e.refuse(pendingWithoutAllocation, "the source of the pending operation %s has no allocation_info", name)
		case spare.subtract(consumed...) != nil:
			return e.refuse(totalWithoutPendingSource, "the total lacks %s, the source of the pending operation %s",
				consumed[0].Describe(), name)
		}
	}
	return nil
}

// counts reports whether r is in the agent's total.
func (e *Engine) counts(r *mesos.Resource) bool {
	total := &e.own
	if p := e.providers[providerOf(r)]; p != nil {
		total = &p.total
	}
	return r.Quantity() > 0 && total.contains(r)
}

func (e *Engine) checkListed(p *provider, op *mesos.Operation) error {
	lists := [][]*mesos.Resource{resourcesOf(op.GetInfo()), op.GetLatestStatus().GetConvertedResources()}
	for _, status := range op.GetStatuses() {
		lists = append(lists, status.GetConvertedResources())
	}
	if err := e.checkFormat(lists...); err != nil {
		return err
	}
	name, held := op.GetUuid().Text(), e.operations[string(op.GetUuid().GetValue())]
	switch consumed, terminal := op.GetInfo().Consumed(), op.GetLatestStatus().GetState().Terminal(); {
	case !op.GetUuid().Valid():
		return e.refuse(invalidUUID, "a listed operation has %q for its UUID", name)
	case held != nil && held.provider != p:
		return e.refuse(operationOfOtherProvider, "operation %s is another provider's", name)
	case len(consumed) == 0 || providerOf(consumed[0]) != p.id():
		return e.refuse(unusableOperation, "operation %s is a %s on no resource of this provider", name,
			op.GetInfo().GetType())
	case op.GetAgentId().GetValue() != e.agentID.GetValue():
		return e.refuse(wrongAgent, "operation %s has the agent_id %q", name, op.GetAgentId().GetValue())
	case terminal && len(op.GetStatuses()) == 0:
		return e.refuse(terminalWithoutStatuses, "operation %s has ended, yet lists no statuses", name)
	case !terminal && held == nil && p.version != nil:
		return e.refuse(unknownPendingOperation, "operation %s is listed as pending, and the master does not hold it", name)
	}
	return nil
}

// checkStatus checks an update of an operation, which is nil if the master does not hold it.
func (e *Engine) checkStatus(p *provider, op *operation, uuid *mesos.UUID, status, latest *mesos.OperationStatus) error {
	if err := e.checkFormat(status.GetConvertedResources(), latest.GetConvertedResources()); err != nil {
		return err
	}
	name := uuid.Text()
	switch {
	case latest.GetResourceProviderId().GetValue() != p.id():
		return e.refuse(foreignLatestStatus, "the latest_status of operation %s does not name provider %s", name, p.id())
	case !uuid.Valid():
		return e.refuse(invalidUUID, "a status has %q for its operation's UUID", name)
	case p.version == nil:
		return e.refuse(statusBeforeState, "a status of operation %s came before the stream's first UPDATE_STATE", name)
	case op == nil || !op.pendingDisk() || latest.GetState() != mesos.OperationState_OPERATION_FINISHED:
		return nil
	}
	source, converted := op.info.Consumed()[0], latest.GetConvertedResources()
	if len(op.held) == 0 || !p.total.contains(source) {
		return e.refuse(finishedWithoutSource, "operation %s finished, and the total lacks its source, %s", name,
			source.Describe())
	}
	for _, r := range converted {
		switch role := source.GetAllocationInfo().GetRole(); {
		case r.GetAllocationInfo().GetRole() != role:
			return e.refuse(conversionWithoutAllocation, "a result of operation %s is not allocated to %q", name, role)
		case providerOf(r) != p.id():
			return e.refuse(resourcesCountedTwice, "a result of operation %s does not name provider %s", name, p.id())
		}
	}
	if size := amountsOf(converted)[source.GetName()]; len(converted) > 0 && size != source.Quantity() {
		return e.refuse(conversionOfOtherSize, "operation %s turned %v MB into %v MB", name, source.Quantity().Float(),
			size.Float())
	}
	return nil
}

// checkPublished checks the resources that a provider has let tasks use.
func (e *Engine) checkPublished(resources []*mesos.Resource) error {
	for _, r := range resources {
		if !r.IsPersistent() {
			continue
		}
		if _, err := e.volumePath(r); err != nil {
			return e.refuse(unusableVolume, "the provider published %s: %v", r.Describe(), err)
		}
	}
	return nil
}
