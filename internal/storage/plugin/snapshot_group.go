package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// A group has no record: it is the snapshots that name it. So each can be deleted alone, and the group goes with the
// last. That is also why a snapshot does not report its group, which in CSI would forbid deleting it alone.
const (
	groupPrefix = "group-"
	// memberNameParameter, followed by a volume's ID, names that volume's snapshot.
	memberNameParameter = "stowage.io/name."
)

func (*Plugin) GroupControllerGetCapabilities(
	context.Context,
	*csi.GroupControllerGetCapabilitiesRequest,
) (*csi.GroupControllerGetCapabilitiesResponse, error) {
	rpc := &csi.GroupControllerServiceCapability_RPC{
		Type: csi.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT,
	}
	return &csi.GroupControllerGetCapabilitiesResponse{
		Capabilities: []*csi.GroupControllerServiceCapability{{Type: &csi.GroupControllerServiceCapability_Rpc{Rpc: rpc}}},
	}, nil
}

func (p *Plugin) describeGroup(
	ctx context.Context,
	id string,
	request *csi.CreateVolumeGroupSnapshotRequest,
) (members []*volume, err error) {
	if request.GetName() == "" {
		return nil, missing("name")
	} else if len(request.GetSourceVolumeIds()) == 0 {
		return nil, missing("source_volume_ids")
	}
	for _, source := range request.GetSourceVolumeIds() {
		name, given := request.GetParameters()[memberNameParameter+source]
		if !given {
			name = p.digest(id + source)
		}
		member, err := p.describeSnapshot(ctx, name, source)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(members, func(other *volume) bool { return other.ID == member.ID || other.Source == source }) {
			return nil, invalid(fmt.Errorf("volume %q, or the name of its snapshot, is in the group twice", source))
		}
		member.SnapshotGroup = id
		members = append(members, member)
	}
	return members, nil
}

func (p *Plugin) CreateVolumeGroupSnapshot(
	ctx context.Context,
	request *csi.CreateVolumeGroupSnapshotRequest,
) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	id := groupPrefix + p.digest(request.GetName())
	members, err := p.describeGroup(ctx, id, request)
	if err != nil {
		return nil, err
	}
	maxFreeze, err := parseMaxFreeze(request.GetParameters())
	if err != nil {
		return nil, err
	}
	taken := status.Errorf(codes.AlreadyExists,
		"the group %q, or a name of its snapshots, exists with other snapshots than these", request.GetName())
	sources := map[string]string{}
	for _, member := range members {
		sources[member.ID] = member.Source
	}
	isForeign := func(s volume) bool { return s.exists() && (s.SnapshotGroup != id || sources[s.ID] != s.Source) }
	if slices.ContainsFunc(p.membersOf(ctx, id), isForeign) {
		return nil, taken
	}
	made, err := p.copy(ctx, id, request, &copying{copies: members, maxFreeze: maxFreeze, shape: shapeSnapshot})
	if err != nil {
		return nil, err
	}
	if len(made) != len(members) || slices.ContainsFunc(made, isForeign) {
		return nil, taken
	}
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: asGroup(made)}, nil
}

func (p *Plugin) membersOf(ctx context.Context, id string) []volume {
	return slices.DeleteFunc(p.snapshots(ctx), func(s volume) bool { return s.SnapshotGroup != id })
}

func asGroup(members []volume) *csi.VolumeGroupSnapshot {
	group := &csi.VolumeGroupSnapshot{
		GroupSnapshotId: members[0].SnapshotGroup,
		CreationTime:    timestamppb.New(members[0].Taken),
		ReadyToUse:      true,
	}
	for _, member := range members {
		group.Snapshots = append(group.Snapshots, member.asSnapshot())
	}
	return group
}

// namedMembers returns a group's snapshots. If the caller lists any, it must list all that are left.
func (p *Plugin) namedMembers(ctx context.Context, id string, listed []string) ([]volume, error) {
	if id == "" {
		return nil, missing("group_snapshot_id")
	}
	members := p.membersOf(ctx, id)
	if len(listed) > 0 && slices.ContainsFunc(members, func(s volume) bool {
		return s.exists() && !slices.Contains(listed, s.ID)
	}) {
		return nil, invalid(errors.New("snapshot_ids lacks a snapshot of the group"))
	}
	return members, nil
}

func (p *Plugin) GetVolumeGroupSnapshot(
	ctx context.Context,
	request *csi.GetVolumeGroupSnapshotRequest,
) (*csi.GetVolumeGroupSnapshotResponse, error) {
	members, err := p.namedMembers(ctx, request.GetGroupSnapshotId(), request.GetSnapshotIds())
	if err != nil {
		return nil, err
	}
	if members = slices.DeleteFunc(members, func(s volume) bool { return !s.exists() }); len(members) == 0 {
		return nil, status.Errorf(codes.NotFound, "there is no group snapshot %q", request.GetGroupSnapshotId())
	}
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: asGroup(members)}, nil
}

func (p *Plugin) DeleteVolumeGroupSnapshot(
	ctx context.Context,
	request *csi.DeleteVolumeGroupSnapshotRequest,
) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	members, err := p.namedMembers(ctx, request.GetGroupSnapshotId(), request.GetSnapshotIds())
	if err != nil {
		return nil, err
	}
	for _, member := range members {
		if err := p.deleteSnapshot(ctx, member.ID); err != nil {
			return nil, err
		}
	}
	return &csi.DeleteVolumeGroupSnapshotResponse{}, nil
}
