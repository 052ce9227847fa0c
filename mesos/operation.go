package mesos

// Speculative reports whether master and agent apply the operation at once,
// before its provider has heard of it.
func (op *Offer_Operation) Speculative() bool {
	switch op.GetType() {
	case Offer_Operation_RESERVE, Offer_Operation_UNRESERVE, Offer_Operation_CREATE, Offer_Operation_DESTROY:
		return true
	default:
		return false
	}
}

// Consumed returns the resources that the operation uses up.
// It is empty for a launch, and for a type that providers never see.
func (op *Offer_Operation) Consumed() []*Resource {
	switch op.GetType() {
	case Offer_Operation_RESERVE:
		if source := op.GetReserve().GetSource(); len(source) > 0 {
			return source
		}
		return mapResources(op.GetReserve().GetResources(), (*Resource).withoutLastReservation)
	case Offer_Operation_UNRESERVE:
		return op.GetUnreserve().GetResources()
	case Offer_Operation_CREATE:
		return mapResources(op.GetCreate().GetVolumes(), (*Resource).withoutPersistence)
	case Offer_Operation_DESTROY:
		return op.GetDestroy().GetVolumes()
	case Offer_Operation_CREATE_DISK:
		return listOf(op.GetCreateDisk().GetSource())
	case Offer_Operation_DESTROY_DISK:
		return listOf(op.GetDestroyDisk().GetSource())
	default:
		return nil
	}
}

// Converted returns what a speculative operation leaves in place of Consumed.
// The result of any other is known only from its status.
func (op *Offer_Operation) Converted() []*Resource {
	switch op.GetType() {
	case Offer_Operation_RESERVE:
		return op.GetReserve().GetResources()
	case Offer_Operation_UNRESERVE:
		return mapResources(op.GetUnreserve().GetResources(), (*Resource).withoutLastReservation)
	case Offer_Operation_CREATE:
		return op.GetCreate().GetVolumes()
	case Offer_Operation_DESTROY:
		return mapResources(op.GetDestroy().GetVolumes(), (*Resource).withoutPersistence)
	default:
		return nil
	}
}

// Terminal reports whether no other state can follow.
func (s OperationState) Terminal() bool {
	switch s {
	case OperationState_OPERATION_FINISHED, OperationState_OPERATION_FAILED, OperationState_OPERATION_ERROR,
		OperationState_OPERATION_DROPPED, OperationState_OPERATION_GONE_BY_OPERATOR:
		return true
	default:
		return false
	}
}

// Terminal reports whether Mesos counts the task as ended.
func (s TaskState) Terminal() bool {
	switch s {
	case TaskState_TASK_FINISHED, TaskState_TASK_FAILED, TaskState_TASK_KILLED, TaskState_TASK_ERROR,
		TaskState_TASK_LOST, TaskState_TASK_DROPPED, TaskState_TASK_GONE, TaskState_TASK_GONE_BY_OPERATOR:
		return true
	default:
		return false
	}
}

func listOf(r *Resource) []*Resource {
	if r == nil {
		return nil
	}
	return []*Resource{r}
}

func mapResources(resources []*Resource, change func(*Resource) *Resource) []*Resource {
	changed := make([]*Resource, len(resources))
	for i, r := range resources {
		changed[i] = change(r)
	}
	return changed
}
