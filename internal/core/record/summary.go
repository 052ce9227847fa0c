package record

import (
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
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

// Described is the entry as the admin API shows it. An operation that was dropped unseen has the type UNKNOWN.
func (s *Summary) Described(provider string) node.Operation {
	op := node.Operation{
		Provider: provider, UUID: s.GetUuid().Text(), ID: string(s.GetOperationId()), FrameworkID: string(s.GetFrameworkId()),
		Type:     mesos.Offer_Operation_Type(s.GetType()).String(),
		State:    strings.TrimPrefix(mesos.OperationState(s.GetState()).String(), "OPERATION_"),
		VolumeID: string(s.GetVolumeId()), Bytes: s.GetSizeBytes(), Message: s.GetMessage(),
		Started: time.Unix(0, s.GetAcceptedUnixNanos()).UTC(),
	}
	if s.GetEndedUnixNanos() != 0 {
		op.Ended = time.Unix(0, s.GetEndedUnixNanos()).UTC()
	}
	return op
}
