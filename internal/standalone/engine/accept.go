package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

func (e *Engine) decline(f *framework, decline *schedulerpb.Call_Decline) {
	for _, id := range decline.GetOfferIds() {
		if o := e.offers[id.GetValue()]; o != nil && o.framework == f {
			e.discard(o)
			e.addFilter(f, o.role, bagOf(o.resources), max(refusalOf(decline.GetFilters()), leastRefusal))
		}
	}
}

func (e *Engine) accept(f *framework, accept *schedulerpb.Call_Accept) {
	offered, role, err := e.takeOffers(f, accept.GetOfferIds())
	if err != nil {
		e.release(offered.list())
		for _, op := range accept.GetOperations() {
			for _, info := range op.GetLaunch().GetTaskInfos() {
				e.answerTask(f, info.GetTaskId(), info.GetAgentId(), lostAs(f.info, mesos.TaskState_TASK_DROPPED),
					mesos.TaskStatus_REASON_INVALID_OFFERS, "Task launched with invalid offers: "+err.Error())
			}
			e.rejectOperation(f, op, fmt.Errorf("operation attempted with invalid offers: %w", err))
		}
		return
	}
	var converted []*mesos.Resource
	for _, op := range accept.GetOperations() {
		if op.GetType() == mesos.Offer_Operation_LAUNCH {
			for _, info := range op.GetLaunch().GetTaskInfos() {
				if err := e.launch(f, role, offered, op, info); err != nil {
					e.answerTask(f, info.GetTaskId(), info.GetAgentId(), mesos.TaskState_TASK_ERROR,
						mesos.TaskStatus_REASON_TASK_INVALID, err.Error())
				}
			}
		} else if err := e.operate(f, role, offered, op); err != nil {
			e.rejectOperation(f, op, err)
		} else {
			converted = append(converted, op.Converted()...)
		}
	}
	e.release(offered.list())
	// As in Mesos, what an operation has just made is not counted as refused.
	for _, r := range converted {
		_ = offered.subtract(r) // A later operation may have used it.
	}
	refusal := refusalOf(accept.GetFilters())
	if len(accept.GetOperations()) == 0 {
		refusal = max(refusal, leastRefusal)
	}
	e.addFilter(f, role, offered, refusal)
}

// takeOffers removes the valid offers among ids and returns their sum, even with an error.
func (e *Engine) takeOffers(f *framework, ids []*mesos.OfferID) (offered *bag, role string, err error) {
	offered = &bag{}
	if len(ids) == 0 {
		err = errors.New("no offers specified")
	}
	for _, id := range ids {
		o := e.offers[id.GetValue()]
		if o == nil || o.framework != f {
			err = fmt.Errorf("offer %s is no longer valid", id.GetValue())
			continue
		}
		if role != "" && role != o.role {
			err = fmt.Errorf("offers for the roles %q and %q cannot be accepted together", role, o.role)
		}
		role = o.role
		delete(e.offers, o.id)
		offered.add(o.resources...)
	}
	return offered, role, err
}

// adopt brings the resources that a framework names into the current format, and into the offers' role.
func adopt(resources []*mesos.Resource, role string) error {
	if err := upgrade(resources); err != nil {
		return err
	}
	for _, r := range resources {
		if r.AllocationInfo == nil {
			r.AllocationInfo = &mesos.Resource_AllocationInfo{Role: &role}
		}
		if r.AllocationInfo.GetRole() != role {
			return fmt.Errorf("%s is allocated to %q, and the offer to %q", r.Describe(), r.AllocationInfo.GetRole(), role)
		}
	}
	return nil
}

func (e *Engine) operate(f *framework, role string, offered *bag, op *mesos.Offer_Operation) error {
	if err := adopt(resourcesOf(op), role); err != nil {
		return err
	}
	if err := validateOperation(op); err != nil {
		return err
	}
	if len(op.GetReserve().GetSource()) > 0 {
		return errors.New("only the operator API can change a reservation: the scheduler API takes no source")
	}
	for _, r := range op.Converted() {
		switch holder := r.LastReservation().GetRole(); {
		case op.GetType() == mesos.Offer_Operation_RESERVE && holder != role:
			return fmt.Errorf("a resource that is allocated to %q cannot be reserved for %q", role, holder)
		case op.GetType() == mesos.Offer_Operation_RESERVE && len(r.Reservations) > 1 && !f.can(mesos.FrameworkInfo_Capability_RESERVATION_REFINEMENT):
			return errors.New("the framework lacks the capability RESERVATION_REFINEMENT")
		case r.Shared != nil && !f.can(mesos.FrameworkInfo_Capability_SHARED_RESOURCES):
			return errors.New("the framework lacks the capability SHARED_RESOURCES")
		}
	}
	return e.apply(f.info.GetId(), op, offered)
}

func (e *Engine) rejectOperation(f *framework, op *mesos.Offer_Operation, cause error) {
	e.Log.WithField("framework", f.id()).WithError(cause).Debugf("dropped a %s", op.GetType())
	if op.Id != nil {
		f.sendOperationStatus(
			&mesos.OperationStatus{
				OperationId: op.Id,
				State:       mesos.OperationState_OPERATION_ERROR.Enum(),
				Message:     new(cause.Error()),
			},
		)
	}
}

func (e *Engine) launch(f *framework, role string, offered *bag, op *mesos.Offer_Operation, info *mesos.TaskInfo) error {
	if err := errors.Join(validateID(info.GetTaskId().GetValue()), adopt(info.GetResources(), role),
		validateHealthCheck(info.GetHealthCheck()), validateCheck(info.GetCheck())); err != nil {
		return err
	}
	switch {
	case op.Id != nil:
		return errors.New("a LAUNCH cannot have an id")
	case e.tasks[scopedID{f.id(), info.GetTaskId().GetValue()}] != nil:
		return fmt.Errorf("task has duplicate ID: %s", info.GetTaskId().GetValue())
	case info.GetAgentId().GetValue() != e.agentID.GetValue():
		return fmt.Errorf("the task names agent %s, and the offer %s", info.GetAgentId().GetValue(), e.agentID.GetValue())
	case info.Command == nil:
		return errors.New("the task has no command, and stowage standalone runs no custom executors")
	case bagOf(info.GetResources()).empty():
		return errors.New("the task uses no resources")
	case info.GetKillPolicy().GetGracePeriod().GetNanoseconds() < 0:
		return errors.New("the task's grace period is negative")
	}
	if err := offered.subtract(info.GetResources()...); err != nil {
		return fmt.Errorf("the task uses more than was offered: %w", err)
	}
	e.startTask(f, info)
	return nil
}

func validateOperation(op *mesos.Offer_Operation) error {
	consumed := op.Consumed()
	if len(consumed) == 0 {
		return fmt.Errorf("the %s names no resources, or is an operation that stowage standalone lacks", op.GetType())
	}
	if slices.ContainsFunc(resourcesOf(op), func(r *mesos.Resource) bool {
		return providerOf(r) != providerOf(consumed[0])
	}) {
		return errors.New("the resources have several providers")
	}
	switch op.GetType() {
	case mesos.Offer_Operation_RESERVE:
		return validateReserve(op.Reserve)
	case mesos.Offer_Operation_UNRESERVE:
		if slices.ContainsFunc(consumed, (*mesos.Resource).IsPersistent) {
			return errors.New("a persistent volume cannot be unreserved: destroy it first")
		}
		return validateDynamic(consumed)
	case mesos.Offer_Operation_CREATE:
		return validateVolumes(op.Create.GetVolumes())
	case mesos.Offer_Operation_DESTROY:
		return validateVolumes(consumed)
	case mesos.Offer_Operation_CREATE_DISK:
		return validateCreateDisk(op.CreateDisk)
	default:
		switch disk := consumed[0]; {
		case disk.ProviderId == nil || disk.VolumeID() == "":
			return errors.New("the source is not a provider's CSI volume")
		case disk.IsPersistent():
			return errors.New("a disk that holds a persistent volume cannot be destroyed: destroy the volume first")
		}
		return nil
	}
}

func validateDynamic(resources []*mesos.Resource) error {
	for _, r := range resources {
		if r.LastReservation().GetType() != mesos.Resource_ReservationInfo_DYNAMIC {
			return fmt.Errorf("%s is not dynamically reserved", r.Describe())
		}
	}
	return nil
}

func validateReserve(reserve *mesos.Offer_Operation_Reserve) error {
	if len(reserve.GetSource()) == 0 {
		return validateDynamic(reserve.GetResources())
	}
	source, target := each(reserve.GetSource(), unreserved), each(reserve.GetResources(), unreserved)
	if !bagOf(source).contains(target...) || !bagOf(target).contains(source...) {
		return errors.New("source and resources must differ only in their reservations")
	}
	stacks := func(resources []*mesos.Resource) int {
		seen := map[mesos.Kind]bool{}
		for _, r := range resources {
			seen[(&mesos.Resource{Reservations: r.Reservations}).Kind()] = true
		}
		return len(seen)
	}
	if stacks(reserve.GetSource()) != 1 || stacks(reserve.GetResources()) != 1 {
		return errors.New("mixed reservations cannot be changed in one call")
	}
	static := func(r *mesos.Resource) mesos.Kind {
		return (&mesos.Resource{Reservations: slices.DeleteFunc(slices.Clone(r.Reservations), func(reservation *mesos.Resource_ReservationInfo) bool {
			return reservation.GetType() != mesos.Resource_ReservationInfo_STATIC
		})}).Kind()
	}
	if static(reserve.Source[0]) != static(reserve.Resources[0]) {
		return errors.New("a static reservation cannot be changed")
	}
	return validateDynamic(reserve.GetResources())
}

func validateVolumes(volumes []*mesos.Resource) error {
	seen := map[[2]string]bool{}
	for _, r := range volumes {
		name := [2]string{r.LastReservation().GetRole(), r.GetDisk().GetPersistence().GetId()}
		switch {
		case !r.IsPersistent() || r.Disk.Volume == nil:
			return fmt.Errorf("%s is not a persistent volume", r.Describe())
		case r.LastReservation() == nil:
			return errors.New("a persistent volume needs a reserved disk")
		case r.Disk.Volume.HostPath != nil:
			return errors.New("a persistent volume cannot have a host_path")
		case seen[name]:
			return fmt.Errorf("the persistence ID %q is used twice", name[1])
		}
		if err := validateID(name[1]); err != nil {
			return err
		}
		seen[name] = true
	}
	return nil
}

func validateCreateDisk(create *mesos.Offer_Operation_CreateDisk) error {
	switch source, target := create.GetSource(), create.GetTargetType(); {
	case source.ProviderId == nil || source.Source().GetType() != mesos.Resource_DiskInfo_Source_RAW:
		return errors.New("the source is not a provider's RAW disk")
	case source.Quantity() == 0:
		return errors.New("the source is empty")
	case target != mesos.Resource_DiskInfo_Source_MOUNT && target != mesos.Resource_DiskInfo_Source_BLOCK:
		return errors.New("the target_type is neither MOUNT nor BLOCK")
	case (source.Source().Profile != nil) == (create.TargetProfile != nil):
		return errors.New("exactly one of the source's profile and target_profile must be set")
	}
	return nil
}
