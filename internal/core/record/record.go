// Package record holds the messages in a provider's store, and says where each goes.
package record

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/mesos"
)

// The buckets of a provider's store.
const (
	// Heads holds one Head, under HeadKey.
	Heads checkpoint.Bucket = "head"
	// Resources holds each mesos.Resource of the total, without provider ID or allocation, under ResourceKey.
	Resources checkpoint.Bucket = "resources"
	// Operations holds each Operation under SequenceKey.
	Operations checkpoint.Bucket = "operations"
	// History holds each Summary under SequenceKey.
	History checkpoint.Bucket = "history"
	// Volumes holds each Volume under its ID.
	Volumes checkpoint.Bucket = "volumes"
	// Snapshots holds each Snapshot under its ID.
	Snapshots checkpoint.Bucket = "snapshots"
	// Jobs holds each Job under SequenceKey.
	Jobs checkpoint.Bucket = "jobs"
)

// HeadKey is the one key in Heads.
const HeadKey = "head"

// SequenceKey sorts in the order of arrival.
func SequenceKey(sequence uint64) string { return fmt.Sprintf("%016x", sequence) }

// ResourceKey names a volume by its ID, and a pool by its kind.
func ResourceKey(r *mesos.Resource) string {
	if !r.IsPool() {
		return "volume/" + r.VolumeID()
	}
	return fmt.Sprintf("pool/%x", sha256.Sum256([]byte(r.Kind())))
}

// NewMessage returns an empty message of the type that a bucket holds, or nil.
func NewMessage(bucket checkpoint.Bucket) proto.Message {
	switch bucket {
	case Heads:
		return &Head{}
	case Resources:
		return &mesos.Resource{}
	case Operations:
		return &Operation{}
	case History:
		return &Summary{}
	case Volumes:
		return &Volume{}
	case Snapshots:
		return &Snapshot{}
	case Jobs:
		return &Job{}
	default:
		return nil
	}
}

// Builtin is the volume as Mesos' built-in provider records it.
func (v *Volume) Builtin() *BuiltinVolume {
	return &BuiltinVolume{
		State: v.GetState(), VolumeCapability: v.GetClass().GetCapability(), Parameters: v.GetClass().GetParameters(),
		VolumeContext: v.GetContext(), PublishContext: v.GetPublishContext(),
		BootId: v.GetBootId(), NodePublishRequired: v.GetPublishRequired(),
	}
}

// BuiltinFile frames a message as Mesos does in its checkpoint files.
func BuiltinFile(m proto.Message) ([]byte, error) {
	return proto.MarshalOptions{
		Deterministic: true,
	}.MarshalAppend(binary.NativeEndian.AppendUint32(nil, uint32(proto.Size(m))), m)
}
