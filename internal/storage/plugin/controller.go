package plugin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/storage/claim"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (*Plugin) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	var response csi.ControllerGetCapabilitiesResponse
	for _, call := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH,
	} {
		rpc := &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: call}}
		response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{Type: rpc})
	}
	return &response, nil
}

// find returns a volume that exists.
func (p *Plugin) find(id string) (volume, error) {
	if id == "" {
		return volume{}, missing("volume_id")
	}
	v, known := p.lookup(id)
	var err error
	if !known {
		v, known, err = p.unrecordedDisk(id)
	}
	if err == nil && (!known || !v.exists()) {
		err = notFound(id)
	}
	return v, err
}

// withVolume calls work in the turn of a volume that exists.
func (p *Plugin) withVolume(ctx context.Context, id string, work func(*volume) error) error {
	release, err := p.turns.take(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	v, err := p.find(id)
	if err != nil {
		return err
	}
	return work(&v)
}

func (p *Plugin) ValidateVolumeCapabilities(ctx context.Context, request *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if len(request.GetVolumeCapabilities()) == 0 {
		return nil, missing("volume_capabilities")
	}
	var response csi.ValidateVolumeCapabilitiesResponse
	return &response, p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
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
		// This call is all that the plugin sees of an import, from which on the device must not be released.
		return p.adoptDisk(*v)
	})
}

func (p *Plugin) recorded() []volume {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.volumes))
}

// page returns some of the volumes in the order of their IDs. Its tokens stay good when volumes come and go.
func (p *Plugin) page(token string, limit int32) (volumes []volume, next string, err error) {
	const prefix = "after:"
	after, ok := strings.CutPrefix(token, prefix)
	if limit < 0 {
		return nil, "", invalid(errors.New("max_entries is negative"))
	} else if !ok && token != "" {
		return nil, "", status.Errorf(codes.Aborted, "starting_token %q is not from this plugin", token)
	}
	volumes = p.recorded()
	for _, c := range p.claims(claim.Raw) {
		volumes = append(volumes, diskOf(c))
	}
	// A disk's record comes first, and hides its claim.
	slices.SortStableFunc(volumes, func(a, b volume) int { return strings.Compare(a.ID, b.ID) })
	volumes = slices.CompactFunc(volumes, func(a, b volume) bool { return a.ID == b.ID })
	volumes = slices.DeleteFunc(volumes, func(v volume) bool { return v.ID <= after || !v.exists() })
	if limit > 0 && len(volumes) > int(limit) {
		return volumes[:limit], prefix + volumes[limit-1].ID, nil
	}
	return volumes, "", nil
}

func (p *Plugin) ListVolumes(_ context.Context, request *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, next, err := p.page(request.GetStartingToken(), request.GetMaxEntries())
	response := &csi.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		response.Entries = append(response.Entries, &csi.ListVolumesResponse_Entry{Volume: &csi.Volume{VolumeId: v.ID, CapacityBytes: v.Bytes}})
	}
	return response, err
}
