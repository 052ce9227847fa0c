package record

import (
	"slices"

	"github.com/stowage/stowage/mesos"
)

// Summary is the operation's entry in the history.
func (op *Operation) Summary() *Summary {
	s := &Summary{
		Sequence: op.GetSequence(), Uuid: op.GetUuid(), Type: int32(op.GetInfo().GetType()),
		OperationId: []byte(op.GetInfo().GetId().GetValue()), FrameworkId: []byte(op.GetFrameworkId().GetValue()),
		State: int32(mesos.OperationState_OPERATION_PENDING), Message: op.GetStatus().GetMessage(),
		AcceptedUnixNanos: op.GetAcceptedUnixNanos(), EndedUnixNanos: op.GetEndedUnixNanos(),
	}
	if op.Status != nil {
		s.State = int32(op.GetStatus().GetState())
	}
	input := op.GetInfo().Consumed()
	for _, r := range input {
		s.SizeBytes += r.Bytes()
	}
	for _, r := range slices.Concat(input, op.GetStatus().GetConvertedResources()) {
		if len(s.VolumeId) == 0 {
			s.VolumeId = []byte(r.VolumeID())
		}
	}
	return s
}
