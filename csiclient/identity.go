package csiclient

import (
	"context"
	"encoding/base64"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
)

// A plugin makes a promise beyond CSI by giving one of these keys the value Promised in its GetPluginInfo manifest.
const (
	// KeepsIdentityKey promises that ControllerModifyVolume stores IdentityKey durably beside the volume's data,
	// that only ControllerGetVolume returns it, and that it goes when the volume is deleted.
	KeepsIdentityKey = "stowage.io/keeps-identity"
	// DeleteErasesKey promises that DeleteVolume leaves no byte that a later owner could read.
	DeleteErasesKey = "stowage.io/delete-erases"
	Promised        = "true"
)

// IdentityKey is the mutable parameter, and the key in ControllerGetVolume's volume context, that holds an identity in
// base64.
const IdentityKey = "stowage.io/identity"

// MaxIdentityBytes is the size of the largest identity. Two copies of it fit in a claimed disk's label.
const MaxIdentityBytes = 1400

// SetIdentity stores opaque bytes beside a volume's data, durably. An empty identity clears them.
func (c *Client) SetIdentity(ctx context.Context, id string, identity []byte) error {
	p, err := c.plugin(ctx)
	if err != nil {
		return err
	}
	request := &csi.ControllerModifyVolumeRequest{
		VolumeId: id, MutableParameters: map[string]string{IdentityKey: base64.StdEncoding.EncodeToString(identity)},
	}
	modify := call{method: csi.Controller_ControllerModifyVolume_FullMethodName, lane: provisioning, volume: id}
	switch {
	case !p.KeepsIdentity:
		return modify.failure(codes.Unimplemented, "the plugin does not keep identities", nil)
	case len(identity) > MaxIdentityBytes:
		return modify.failure(codes.InvalidArgument,
			fmt.Sprintf("the identity has %d bytes, and the limit is %d", len(identity), MaxIdentityBytes), nil)
	}
	return c.send(ctx, p.controller, modify, request, &csi.ControllerModifyVolumeResponse{})
}

// Identity returns what SetIdentity last stored, or nil if there is nothing. It fails with NotFound for
// an unknown volume, and with DataLoss for an identity that is there but damaged.
func (c *Client) Identity(ctx context.Context, id string) ([]byte, error) {
	p, err := c.plugin(ctx)
	if err != nil {
		return nil, err
	}
	get := call{method: csi.Controller_ControllerGetVolume_FullMethodName, lane: asking, volume: id}
	if !p.KeepsIdentity {
		return nil, get.failure(codes.Unimplemented, "the plugin does not keep identities", nil)
	}
	var reply csi.ControllerGetVolumeResponse
	if err := c.send(ctx, p.controller, get, &csi.ControllerGetVolumeRequest{VolumeId: id}, &reply); err != nil {
		return nil, err
	}
	if reply.Volume.GetVolumeId() != id {
		return nil, get.failure(codes.Internal, "the plugin's answer is not about this volume", nil)
	}
	encoded := reply.Volume.VolumeContext[IdentityKey]
	if encoded == "" {
		return nil, nil
	}
	identity, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, get.failure(codes.DataLoss, "the volume's identity is damaged: "+err.Error(), nil)
	}
	return identity, nil
}
