package plugin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/lvm"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (*Plugin) ControllerGetCapabilities(
	context.Context,
	*csi.ControllerGetCapabilitiesRequest,
) (*csi.ControllerGetCapabilitiesResponse, error) {
	var response csi.ControllerGetCapabilitiesResponse
	for _, call := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_GET_VOLUME,
		csi.ControllerServiceCapability_RPC_MODIFY_VOLUME,
		csi.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
	} {
		rpc := &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: call}}
		response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{Type: rpc})
	}
	return &response, nil
}

// find returns a volume that exists, as it was last seen. It waits for a turn only for one that has not been seen.
func (p *Plugin) find(ctx context.Context, id string) (found volume, err error) {
	if v, known := p.lookup(id); known && v.exists() && !v.isSnapshot() {
		return v, nil
	} else if known {
		return v, notFound(id)
	}
	err = p.withVolume(ctx, id, func(v *volume) error {
		found = *v
		return nil
	})
	return found, err
}

// inTurn calls work in a volume's turn, with what its record says now.
func (p *Plugin) inTurn(ctx context.Context, id string, work func(v volume, known bool) error) error {
	if id == "" {
		return missing("volume_id")
	}
	release, err := p.turns.take(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	v, known, err := p.current(ctx, id)
	if err != nil {
		return err
	}
	return work(v, known)
}

// withVolume is inTurn for a volume that exists.
func (p *Plugin) withVolume(ctx context.Context, id string, work func(*volume) error) error {
	if isSnapshotID(id) {
		return status.Errorf(codes.NotFound, "there is no volume %q: that is a snapshot", id)
	}
	return p.inTurn(ctx, id, func(v volume, known bool) error {
		switch {
		case known && v.exists():
			return work(&v)
		case v.unread != nil:
			return v.unread
		}
		return notFound(id)
	})
}

func (p *Plugin) ValidateVolumeCapabilities(
	ctx context.Context,
	request *csi.ValidateVolumeCapabilitiesRequest,
) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if len(request.GetVolumeCapabilities()) == 0 {
		return nil, missing("volume_capabilities")
	}
	var response csi.ValidateVolumeCapabilitiesResponse
	return &response, p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
		p.passToSuccessor(ctx, v)
		access, objection := accessOf(request.GetVolumeCapabilities()...)
		if objection == nil {
			objection = v.allows(access)
		}
		if objection != nil {
			response.Message = objection.Error()
			return nil //nolint:nilerr // An objection is an answer.
		}
		response.Confirmed = &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
			VolumeContext:      request.GetVolumeContext(),
			VolumeCapabilities: request.GetVolumeCapabilities(),
			Parameters:         request.GetParameters(),
		}
		// Hand the device out now, so that it cannot be released. This call is all that the plugin sees of an import.
		return p.handOut(v)
	})
}

func (p *Plugin) recorded() []volume {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.volumes))
}

// withoutGivenUp drops the volumes of devices that were released by force, or that stayed with another host.
func (p *Plugin) withoutGivenUp(volumes []volume) []volume {
	givenUp := map[string]bool{}
	return slices.DeleteFunc(volumes, func(v volume) bool {
		if _, asked := givenUp[v.Claim]; !asked {
			givenUp[v.Claim] = p.isGivenUp(v)
		}
		return givenUp[v.Claim]
	})
}

// page returns some of the volumes in the order of their IDs.
func (p *Plugin) page(ctx context.Context, token string, limit int32) (volumes []volume, next string, err error) {
	claims := p.claims()
	p.surveyed(ctx, claims)
	p.lookAtVolumeGroups(ctx, p.volumeGroupPlaces(), (*lvm.Group).Look)
	volumes = p.withoutGivenUp(slices.DeleteFunc(p.recorded(), volume.isSnapshot))
	for _, c := range claims {
		if c.Use == drivegroup.Raw {
			volumes = append(volumes, diskOf(c))
		}
	}
	// A disk may be listed from its record and from its claim. The record was added first, so the stable sort keeps
	// that one.
	slices.SortStableFunc(volumes, byID)
	volumes = slices.CompactFunc(volumes, func(a, b volume) bool { return a.ID == b.ID })
	return pageOf(volumes, token, limit)
}

func byID(a, b volume) int { return strings.Compare(a.ID, b.ID) }

// pageOf returns a page of those that exist in a sorted list. Its tokens stay good when entries come and go.
func pageOf(volumes []volume, token string, limit int32) (page []volume, next string, err error) {
	const prefix = "after:"
	after, ok := strings.CutPrefix(token, prefix)
	if limit < 0 {
		return nil, "", invalid(errors.New("max_entries is negative"))
	} else if !ok && token != "" {
		return nil, "", status.Errorf(codes.Aborted, "starting_token %q is not from this plugin", token)
	}
	volumes = slices.DeleteFunc(volumes, func(v volume) bool { return v.ID <= after || !v.exists() })
	if limit > 0 && len(volumes) > int(limit) {
		return volumes[:limit], prefix + volumes[limit-1].ID, nil
	}
	return volumes, "", nil
}

func (v volume) asVolume() *csi.Volume {
	return &csi.Volume{VolumeId: v.ID, CapacityBytes: v.Bytes, ContentSource: contentSource(v.Source)}
}

func (p *Plugin) ListVolumes(ctx context.Context, request *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, next, err := p.page(ctx, request.GetStartingToken(), request.GetMaxEntries())
	response := &csi.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		response.Entries = append(response.Entries, &csi.ListVolumesResponse_Entry{Volume: v.asVolume()})
	}
	return response, err
}
