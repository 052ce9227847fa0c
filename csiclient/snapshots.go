package csiclient

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
)

// Parameters that only a plugin with KeepsIdentity is sent, since others may refuse what they do not know.
const (
	maxFreezeKey     = "stowage.io/max-freeze"
	memberNamePrefix = "stowage.io/name."
)

// Snapshot is a snapshot as its plugin describes it.
type Snapshot struct {
	ID, VolumeID string
	// GroupID is set for one that was taken together with others.
	GroupID string
	// Bytes is 0 when the plugin does not know the size.
	Bytes int64
	Taken time.Time
	// Ready is false while the plugin still works on it. Repeating the call that took it tells when that is over.
	Ready bool
}

// SnapshotOrder asks for snapshots of one or more volumes, all at one instant.
type SnapshotOrder struct {
	// Group names the order as a whole. Repeating an order takes no second snapshot.
	Group string
	// Names maps each volume's ID to the name of its snapshot.
	Names map[string]string
	// MaxFreeze is how long writers may be kept waiting. Zero leaves that to the plugin.
	MaxFreeze time.Duration
}

func snapshotOf(s *csi.Snapshot) Snapshot {
	snapshot := Snapshot{
		ID: s.GetSnapshotId(), VolumeID: s.GetSourceVolumeId(), GroupID: s.GetGroupSnapshotId(),
		Bytes: max(s.GetSizeBytes(), 0), Ready: s.GetReadyToUse(),
	}
	if s.GetCreationTime() != nil {
		snapshot.Taken = s.GetCreationTime().AsTime()
	}
	return snapshot
}

// withFreezeLimit returns a copy of the parameters, with the limit added if the plugin knows it.
func (p *plugin) withFreezeLimit(parameters map[string]string, limit time.Duration) map[string]string {
	extended := map[string]string{}
	maps.Copy(extended, parameters)
	if limit > 0 && p.KeepsIdentity {
		extended[maxFreezeKey] = limit.String()
	}
	return extended
}

// TakeSnapshots returns one snapshot for each volume of the order.
func (c *Client) TakeSnapshots(ctx context.Context, order SnapshotOrder) ([]Snapshot, error) {
	p, err := c.plugin(ctx)
	if err != nil {
		return nil, err
	}
	ids := slices.Sorted(maps.Keys(order.Names))
	if len(ids) > 1 {
		return c.takeGroup(ctx, p, order, ids)
	}
	request := &csi.CreateSnapshotRequest{
		SourceVolumeId: ids[0], Name: order.Names[ids[0]], Parameters: p.withFreezeLimit(nil, order.MaxFreeze),
	}
	take := c.snapshotCall(csi.Controller_CreateSnapshot_FullMethodName, ids[0], &request.Secrets)
	var reply csi.CreateSnapshotResponse
	if err := c.send(ctx, p.controller, take, request, &reply); err != nil {
		return nil, err
	}
	snapshot := snapshotOf(reply.Snapshot)
	if snapshot.VolumeID = ids[0]; snapshot.ID == "" {
		return nil, take.failure(codes.Internal, "the plugin answered without a snapshot ID", nil)
	}
	return []Snapshot{snapshot}, nil
}

func (c *Client) takeGroup(ctx context.Context, p *plugin, order SnapshotOrder, ids []string) ([]Snapshot, error) {
	request := &csi.CreateVolumeGroupSnapshotRequest{
		Name: order.Group, SourceVolumeIds: ids, Parameters: p.withFreezeLimit(nil, order.MaxFreeze),
	}
	if p.KeepsIdentity {
		for id, name := range order.Names {
			request.Parameters[memberNamePrefix+id] = name
		}
	}
	take := c.snapshotCall(csi.GroupController_CreateVolumeGroupSnapshot_FullMethodName, order.Group, &request.Secrets)
	var reply csi.CreateVolumeGroupSnapshotResponse
	if err := c.send(ctx, p.controller, take, request, &reply); err != nil {
		return nil, err
	}
	group, snapshots := reply.GetGroupSnapshot(), make([]Snapshot, len(ids))
	for i, id := range ids {
		at := slices.IndexFunc(group.GetSnapshots(), func(s *csi.Snapshot) bool {
			return s.GetSourceVolumeId() == id && s.GetSnapshotId() != ""
		})
		if at < 0 {
			return nil, take.failure(codes.Internal, "the plugin's answer has no snapshot of "+id, nil)
		}
		snapshots[i] = snapshotOf(group.GetSnapshots()[at])
		snapshots[i].GroupID, snapshots[i].Ready = group.GetGroupSnapshotId(), group.GetReadyToUse()
	}
	return snapshots, nil
}

// DeleteSnapshot deletes one snapshot. A plugin may refuse that for a member of a group.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	p, err := c.plugin(ctx)
	if err != nil {
		return err
	}
	request := &csi.DeleteSnapshotRequest{SnapshotId: id}
	remove := c.snapshotCall(csi.Controller_DeleteSnapshot_FullMethodName, id, &request.Secrets)
	return c.send(ctx, p.controller, remove, request, &csi.DeleteSnapshotResponse{})
}

// DeleteSnapshotGroup deletes the snapshots that were taken together.
func (c *Client) DeleteSnapshotGroup(ctx context.Context, id string, members []string) error {
	p, err := c.plugin(ctx)
	if err != nil {
		return err
	}
	request := &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: id, SnapshotIds: members}
	remove := c.snapshotCall(csi.GroupController_DeleteVolumeGroupSnapshot_FullMethodName, id, &request.Secrets)
	return c.send(ctx, p.controller, remove, request, &csi.DeleteVolumeGroupSnapshotResponse{})
}

// ListSnapshots returns every snapshot, within the limits of ListVolumes, or else an error.
func (c *Client) ListSnapshots(ctx context.Context) ([]Snapshot, error) {
	p, err := c.plugin(ctx)
	if err != nil || !p.ListSnapshots {
		return nil, err
	}
	list := call{method: csi.Controller_ListSnapshots_FullMethodName, lane: asking, secretFile: c.options.Secrets.Snapshot}
	var snapshots []Snapshot
	err = eachPage(list, func(token string, isNew func(id string) bool) (page, error) {
		request, list := &csi.ListSnapshotsRequest{StartingToken: token}, list
		list.secrets = &request.Secrets
		var reply csi.ListSnapshotsResponse
		err := c.send(ctx, p.controller, list, request, &reply)
		for _, entry := range reply.Entries {
			if isNew(entry.GetSnapshot().GetSnapshotId()) {
				snapshots = append(snapshots, snapshotOf(entry.GetSnapshot()))
			}
		}
		return &reply, err
	})
	if err != nil {
		return nil, err
	}
	return snapshots, nil
}

func (c *Client) snapshotCall(method, subject string, secrets *map[string]string) call {
	return call{method, provisioning, subject, secrets, c.options.Secrets.Snapshot}
}
