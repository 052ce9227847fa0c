package plugin

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/storage/lvm"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// A snapshot is kept like a volume that is never published. Its ID is a prefix, a digest, then its name.
const (
	snapshotPrefix  = "snap-"
	digestDigits    = 12
	snapshotPattern = `[A-Za-z0-9._-]{1,128}`
)

var (
	isSnapshotName = regexp.MustCompile("^" + snapshotPattern + "$").MatchString
	isSnapshotID   = regexp.MustCompile(
		fmt.Sprintf("^%s[0-9a-f]{%d}-%s$", snapshotPrefix, digestDigits, snapshotPattern)).MatchString
)

func (v volume) isSnapshot() bool { return isSnapshotID(v.ID) }

// snapshots returns those that are known, finished or not, in the order of their IDs.
func (p *Plugin) snapshots(ctx context.Context) []volume {
	p.surveyed(ctx, p.claims())
	p.lookAtVolumeGroups(ctx, p.volumeGroupPlaces(), (*lvm.Group).Current)
	all := p.withoutGivenUp(slices.DeleteFunc(p.recorded(), func(v volume) bool { return !v.isSnapshot() }))
	slices.SortFunc(all, byID)
	return all
}

// describeSnapshot returns the start of a snapshot's record.
func (p *Plugin) describeSnapshot(ctx context.Context, name, source string) (*volume, error) {
	switch {
	case name == "":
		return nil, missing("name")
	case source == "":
		return nil, missing("source_volume_id")
	case !isSnapshotName(name):
		return nil, invalid(fmt.Errorf("the snapshot name %.140q is not 1 to 128 letters, digits, '.', '_' and '-'", name))
	case isSnapshotID(source):
		return nil, invalid(fmt.Errorf("%s is a snapshot, not a volume", source))
	}
	id := snapshotPrefix + p.digest(name)[:digestDigits] + "-" + name
	// A snapshot that came with an adopted disk has the digest of another pool.
	for _, s := range p.snapshots(ctx) {
		if s.Source == source && len(s.ID) == len(id) && strings.HasSuffix(s.ID, name) {
			id = s.ID
		}
	}
	return &volume{ID: id, Source: source}, nil
}

// shapeSnapshot puts a snapshot beside its volume, and charges it in full.
func shapeSnapshot(to *volume, from volume) error {
	to.Bytes, to.Group, to.layout = from.Bytes, from.Group, from.layout
	return nil
}

func (v volume) asSnapshot() *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId:     v.ID,
		SourceVolumeId: v.Source,
		SizeBytes:      v.Bytes,
		CreationTime:   timestamppb.New(v.Taken),
		ReadyToUse:     true,
	}
}

func (p *Plugin) CreateSnapshot(
	ctx context.Context,
	request *csi.CreateSnapshotRequest,
) (*csi.CreateSnapshotResponse, error) {
	wanted, err := p.describeSnapshot(ctx, request.GetName(), request.GetSourceVolumeId())
	if err != nil {
		return nil, err
	}
	maxFreeze, err := parseMaxFreeze(request.GetParameters())
	if err != nil {
		return nil, err
	}
	made, err := p.copy(ctx, wanted.ID, request,
		&copying{copies: []*volume{wanted}, maxFreeze: maxFreeze, shape: shapeSnapshot})
	if err != nil {
		return nil, err
	}
	if made[0].Source != request.GetSourceVolumeId() {
		return nil, status.Errorf(codes.AlreadyExists, "a snapshot of another volume has the name %q", request.GetName())
	}
	return &csi.CreateSnapshotResponse{Snapshot: made[0].asSnapshot()}, nil
}

func (p *Plugin) DeleteSnapshot(
	ctx context.Context,
	request *csi.DeleteSnapshotRequest,
) (*csi.DeleteSnapshotResponse, error) {
	if request.GetSnapshotId() == "" {
		return nil, missing("snapshot_id")
	}
	return &csi.DeleteSnapshotResponse{}, p.deleteSnapshot(ctx, request.GetSnapshotId())
}

func (p *Plugin) deleteSnapshot(ctx context.Context, id string) error {
	if !isSnapshotID(id) {
		return nil
	}
	return p.delete(ctx, id)
}

func (p *Plugin) ListSnapshots(
	ctx context.Context,
	request *csi.ListSnapshotsRequest,
) (*csi.ListSnapshotsResponse, error) {
	id, source := request.GetSnapshotId(), request.GetSourceVolumeId()
	matches := slices.DeleteFunc(p.snapshots(ctx), func(s volume) bool {
		return id != "" && s.ID != id || source != "" && s.Source != source
	})
	page, next, err := pageOf(matches, request.GetStartingToken(), request.GetMaxEntries())
	response := &csi.ListSnapshotsResponse{NextToken: next}
	for _, s := range page {
		response.Entries = append(response.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: s.asSnapshot()})
	}
	return response, err
}
