package plugin

import (
	"cmp"
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/base/size"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// sourceOf returns the ID of the snapshot or volume that a request starts from, if it has one.
func sourceOf(request *csi.CreateVolumeRequest) (string, error) {
	source := request.GetVolumeContentSource()
	id := cmp.Or(source.GetSnapshot().GetSnapshotId(), source.GetVolume().GetVolumeId())
	switch {
	case source == nil:
	case id == "":
		return "", invalid(errors.New("volume_content_source names neither a snapshot nor a volume"))
	case source.GetSnapshot() != nil && !isSnapshotID(id):
		return "", status.Errorf(codes.NotFound, "there is no snapshot %q", id)
	case source.GetVolume() != nil && isSnapshotID(id):
		return "", status.Errorf(codes.NotFound, "there is no volume %q: that is a snapshot", id)
	}
	return id, nil
}

// contentSource is the reverse of sourceOf.
func contentSource(id string) *csi.VolumeContentSource {
	switch {
	case id == "":
		return nil
	case isSnapshotID(id):
		snapshot := &csi.VolumeContentSource_SnapshotSource{SnapshotId: id}
		return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: snapshot}}
	}
	source := &csi.VolumeContentSource_VolumeSource{VolumeId: id}
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: source}}
}

// clone makes a volume from a snapshot or from another volume, unless it exists.
func (p *Plugin) clone(ctx context.Context, wanted volume, request *csi.CreateVolumeRequest) (volume, error) {
	maxFreeze, err := parseMaxFreeze(request.GetParameters())
	if err != nil {
		return wanted, err
	}
	required, limit, err := parseRange(request.GetCapacityRange())
	if err != nil {
		return wanted, err
	}
	shape := func(to *volume, from volume) error {
		to.Bytes, to.SharesUUID = max(required, from.Bytes), to.Filled && to.Kind != directoryKind && from.Access != blockAccess
		if err := from.allows(wanted.Access); err != nil {
			return invalid(err)
		}
		switch {
		case to.Bytes > limit:
			return status.Errorf(codes.OutOfRange, "a copy of %s is a whole number of MiB, and at least %s", from.ID,
				size.Format(from.Bytes))
		case (to.Kind == logicalKind) != (wanted.Kind == logicalKind) && (to.Kind == logicalKind || to.Group != ""):
			return refused("a clone cannot go between LVM and other storage: clone %s where it is, then use stowage volume move", from.ID)
		case to.Kind == directoryKind && to.Group != "":
			return refused("%s is a plain directory, which cannot be copied to a drive group", from.ID)
		case to.Kind != directoryKind && p.config.Directories:
			return refused("%s is an image, and this plugin makes only plain directories", from.ID)
		case from.Access == "" && wanted.Access == blockAccess:
			to.SharesUUID = false
		}
		return nil
	}
	to := wanted
	made, err := p.copy(ctx, wanted.ID, request, &copying{copies: []*volume{&to}, maxFreeze: maxFreeze, shape: shape})
	if err != nil {
		return wanted, err
	}
	return made[0], nil
}
