package csiclient

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// Expansion is the outcome of ControllerExpand.
type Expansion struct {
	// Bytes is the new size, which a plugin may have rounded up.
	Bytes int64
	// OnNode means that NodeExpand must follow, once the volume is published.
	OnNode bool
}

// ControllerExpand grows a volume's storage to at least so many bytes.
func (c *Client) ControllerExpand(ctx context.Context, a Attachment, bytes int64) (Expansion, error) {
	p, err := c.plugin(ctx)
	if err != nil {
		return Expansion{}, err
	}
	if !p.controllerExpands {
		return Expansion{Bytes: bytes, OnNode: true}, nil
	}
	request := &csi.ControllerExpandVolumeRequest{
		VolumeId: a.VolumeID, CapacityRange: &csi.CapacityRange{RequiredBytes: bytes}, VolumeCapability: a.Capability,
	}
	expand := call{
		csi.Controller_ControllerExpandVolume_FullMethodName, provisioning, a.VolumeID,
		&request.Secrets, c.options.Secrets.Expand,
	}
	var reply csi.ControllerExpandVolumeResponse
	if err := c.send(ctx, p.controller, expand, request, &reply); err != nil {
		return Expansion{}, err
	}
	return Expansion{Bytes: max(reply.CapacityBytes, bytes), OnNode: reply.NodeExpansionRequired && p.nodeExpands}, nil
}

// NodeExpand grows the device and filesystem of a published volume to the size of its storage.
func (c *Client) NodeExpand(ctx context.Context, a Attachment, bytes int64) error {
	p, err := c.plugin(ctx)
	if err != nil || !p.nodeExpands {
		return err
	}
	return p.byEitherPath(a, func(a Attachment) error {
		request := &csi.NodeExpandVolumeRequest{
			VolumeId: a.VolumeID, VolumePath: a.TargetPath, StagingTargetPath: a.StagingPath,
			CapacityRange: &csi.CapacityRange{RequiredBytes: bytes}, VolumeCapability: a.Capability,
		}
		expand := call{csi.Node_NodeExpandVolume_FullMethodName, attaching, a.VolumeID, &request.Secrets, c.options.Secrets.Expand}
		return c.send(ctx, p.node, expand, request, &csi.NodeExpandVolumeResponse{})
	})
}
