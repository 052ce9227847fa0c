package framework

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// Send makes any call, and fills in the framework's ID.
func (s *Session) Send(ctx context.Context, call *schedulerpb.Call) error {
	call.FrameworkId = s.id
	err := s.stream.Send(ctx, call)
	if code := mesos.StatusOf(err); code == http.StatusBadRequest || code == http.StatusForbidden {
		// The master answers so both for a bad call and for a framework that it has lost. A call that cannot be bad tells which.
		probe := &schedulerpb.Call{
			Type:        schedulerpb.Call_DECLINE.Enum(),
			FrameworkId: s.id,
			Decline:     &schedulerpb.Call_Decline{},
		}
		if s.stream.Send(ctx, probe) != nil {
			return fmt.Errorf("%w: %w", ErrDisconnected, err)
		}
	}
	return err
}

// Accept applies operations to offers. What they leave unused is not offered again for refuse.
func (s *Session) Accept(
	ctx context.Context,
	offers []*mesos.OfferID,
	refuse time.Duration,
	operations ...*mesos.Offer_Operation,
) error {
	return s.Send(ctx, &schedulerpb.Call{
		Type:   schedulerpb.Call_ACCEPT.Enum(),
		Accept: &schedulerpb.Call_Accept{OfferIds: offers, Operations: operations, Filters: refusal(refuse)},
	})
}

// Decline hands offers back, not to be offered again for refuse, or until Revive.
func (s *Session) Decline(ctx context.Context, offers []*mesos.OfferID, refuse time.Duration) error {
	if len(offers) == 0 {
		return nil
	}
	return s.Send(ctx, &schedulerpb.Call{
		Type:    schedulerpb.Call_DECLINE.Enum(),
		Decline: &schedulerpb.Call_Decline{OfferIds: offers, Filters: refusal(refuse)},
	})
}

func refusal(d time.Duration) *mesos.Filters { return &mesos.Filters{RefuseSeconds: new(d.Seconds())} }

// Revive asks for offers to the roles at once, or to all roles if none is named.
func (s *Session) Revive(ctx context.Context, roles ...string) error {
	return s.Send(ctx,
		&schedulerpb.Call{Type: schedulerpb.Call_REVIVE.Enum(), Revive: &schedulerpb.Call_Revive{Roles: roles}})
}

// Suppress stops offers until Revive.
func (s *Session) Suppress(ctx context.Context) error {
	return s.Send(ctx, &schedulerpb.Call{Type: schedulerpb.Call_SUPPRESS.Enum()})
}

// Kill asks for a task's end. The agent may be nil.
func (s *Session) Kill(ctx context.Context, task *mesos.TaskID, agent *mesos.AgentID) error {
	return s.Send(ctx,
		&schedulerpb.Call{Type: schedulerpb.Call_KILL.Enum(), Kill: &schedulerpb.Call_Kill{TaskId: task, AgentId: agent}})
}

// AcknowledgeTask acknowledges a status, if it is one that asks for that.
func (s *Session) AcknowledgeTask(ctx context.Context, status *mesos.TaskStatus) error {
	if len(status.GetUuid()) == 0 {
		return nil
	}
	return s.Send(ctx, &schedulerpb.Call{
		Type: schedulerpb.Call_ACKNOWLEDGE.Enum(),
		Acknowledge: &schedulerpb.Call_Acknowledge{
			AgentId: status.GetAgentId(),
			TaskId:  status.GetTaskId(),
			Uuid:    status.GetUuid(),
		},
	})
}

// AcknowledgeOperation acknowledges a status, if it is one that asks for that.
func (s *Session) AcknowledgeOperation(ctx context.Context, status *mesos.OperationStatus) error {
	if status.GetUuid() == nil {
		return nil
	}
	return s.Send(ctx, &schedulerpb.Call{
		Type: schedulerpb.Call_ACKNOWLEDGE_OPERATION_STATUS.Enum(),
		AcknowledgeOperationStatus: &schedulerpb.Call_AcknowledgeOperationStatus{
			AgentId: status.GetAgentId(),
			// The agent aborts if this is left out for a provider's operation.
			ResourceProviderId: status.GetResourceProviderId(),
			Uuid:               status.GetUuid().GetValue(),
			OperationId:        status.GetOperationId(),
		},
	})
}

// ReconcileTasks asks for the status of tasks, or of all that the master knows if none is named.
func (s *Session) ReconcileTasks(ctx context.Context, tasks ...*schedulerpb.Call_Reconcile_Task) error {
	return s.Send(ctx,
		&schedulerpb.Call{Type: schedulerpb.Call_RECONCILE.Enum(), Reconcile: &schedulerpb.Call_Reconcile{Tasks: tasks}})
}

// ReconcileOperations asks for the status of every operation of the framework that the master knows.
// It names none, because a named one that reaches a provider which is just subscribing aborts the agent.
func (s *Session) ReconcileOperations(ctx context.Context) error {
	return s.Send(ctx, &schedulerpb.Call{
		Type:                schedulerpb.Call_RECONCILE_OPERATIONS.Enum(),
		ReconcileOperations: &schedulerpb.Call_ReconcileOperations{},
	})
}

// Teardown removes the framework and kills its tasks.
//
// No CREATE_DISK or DESTROY_DISK may be pending. The master would leave its result out of the
// provider's total, and abort at the next operation on that disk.
func (s *Session) Teardown(ctx context.Context) error {
	return s.Send(ctx, &schedulerpb.Call{Type: schedulerpb.Call_TEARDOWN.Enum()})
}
