package plugin

import (
	"context"
	"encoding/base64"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/csiclient"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// parseIdentity returns the identity among a request's mutable parameters, if it has one.
func parseIdentity(parameters map[string]string) (identity []byte, given bool, err error) {
	for key := range parameters {
		if key != csiclient.IdentityKey {
			return nil, false, invalid(
				fmt.Errorf("the mutable parameter %q is unknown: the only one is %s", key, csiclient.IdentityKey))
		}
	}
	encoded, given := parameters[csiclient.IdentityKey]
	if identity, err = base64.StdEncoding.DecodeString(encoded); err != nil {
		return nil, false, invalid(fmt.Errorf("%s is not base64: %w", csiclient.IdentityKey, err))
	}
	if len(identity) > csiclient.MaxIdentityBytes {
		return nil, false, invalid(
			fmt.Errorf("the identity has %d bytes, and the limit is %d", len(identity), csiclient.MaxIdentityBytes))
	}
	return identity, given, nil
}

func (p *Plugin) ControllerModifyVolume(
	ctx context.Context,
	request *csi.ControllerModifyVolumeRequest,
) (*csi.ControllerModifyVolumeResponse, error) {
	identity, given, err := parseIdentity(request.GetMutableParameters())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerModifyVolumeResponse{}, p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
		// Write the identity even if it is unchanged, since the earlier write may have been cut short.
		if !given || v.unread != nil || len(identity) == 0 && v.origin == fromClaim {
			return v.unread
		}
		if err := p.handOut(v); err != nil {
			return err
		}
		if v.Kind == diskKind {
			return disk{p, v}.setIdentity(ctx, identity)
		}
		return p.saveIdentity(v, identity)
	})
}

func (p *Plugin) saveIdentity(v *volume, identity []byte) error {
	v.identity, v.IdentityLost = identity, false
	return p.save(*v)
}

func (p *Plugin) ControllerGetVolume(
	ctx context.Context,
	request *csi.ControllerGetVolumeRequest,
) (*csi.ControllerGetVolumeResponse, error) {
	response := &csi.ControllerGetVolumeResponse{Status: &csi.ControllerGetVolumeResponse_VolumeStatus{}}
	return response, p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
		if p.passToSuccessor(ctx, v); v.unread != nil {
			return v.unread
		}
		if v.Kind == diskKind {
			if err := (disk{p, v}).applyAmendment(ctx); err != nil {
				return err
			}
		}
		if v.IdentityLost {
			return status.Errorf(codes.DataLoss,
				"the record of volume %s was damaged, and its identity with it; its data is untouched", v.ID)
		}
		response.Volume = v.asVolume()
		if len(v.identity) > 0 {
			response.Volume.VolumeContext = map[string]string{
				csiclient.IdentityKey: base64.StdEncoding.EncodeToString(v.identity),
			}
		}
		return nil
	})
}
