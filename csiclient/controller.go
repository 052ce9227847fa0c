package csiclient

import (
	"cmp"
	"context"
	"maps"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

func (c Class) capabilities() []*csi.VolumeCapability {
	if c.Capability == nil {
		return nil
	}
	return []*csi.VolumeCapability{c.Capability}
}

func volumeOf(v *csi.Volume) Volume {
	source := v.GetContentSource()
	return Volume{
		ID: v.GetVolumeId(), Bytes: max(v.GetCapacityBytes(), 0), Context: v.GetVolumeContext(),
		Origin: Origin{VolumeID: source.GetVolume().GetVolumeId(), SnapshotID: source.GetSnapshot().GetSnapshotId()},
	}
}

func (o Origin) contentSource() *csi.VolumeContentSource {
	switch {
	case o.SnapshotID != "":
		return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: o.SnapshotID},
		}}
	case o.VolumeID != "":
		return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
			Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: o.VolumeID},
		}}
	default:
		return nil
	}
}

// CreateVolume makes a volume of exactly so many bytes, within reach of this node. Repeating it with one name makes one
// volume.
func (c *Client) CreateVolume(ctx context.Context, name string, bytes int64, class Class) (Volume, error) {
	return c.CopyVolume(ctx, name, bytes, class, Origin{})
}

// CopyVolume is CreateVolume for a volume that starts with the data of its origin.
func (c *Client) CopyVolume(ctx context.Context, name string, bytes int64, class Class, origin Origin) (Volume, error) {
	p, err := c.plugin(ctx)
	if err != nil {
		return Volume{}, err
	}
	request := &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: bytes, LimitBytes: bytes},
		VolumeCapabilities: class.capabilities(), Parameters: p.withFreezeLimit(class.Parameters, origin.MaxFreeze),
		VolumeContentSource: origin.contentSource(),
	}
	if p.topology != nil {
		here := []*csi.Topology{p.topology}
		request.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: here, Preferred: here}
	}
	create := call{
		csi.Controller_CreateVolume_FullMethodName,
		provisioning,
		name,
		&request.Secrets,
		c.options.Secrets.CreateVolume,
	}
	if !p.CreateDelete {
		return Volume{}, create.failure(codes.Unimplemented, "the plugin cannot create volumes", nil)
	}
	var reply csi.CreateVolumeResponse
	if err := c.send(ctx, p.controller, create, request, &reply); err != nil {
		return Volume{}, err
	}
	if reply.Volume.GetVolumeId() == "" {
		return Volume{}, create.failure(codes.Internal, "the plugin answered without a volume ID", nil)
	}
	return volumeOf(reply.Volume), nil
}

// DeleteVolume deletes a volume and its data.
func (c *Client) DeleteVolume(ctx context.Context, id string) error {
	p, err := c.plugin(ctx)
	if err != nil {
		return err
	}
	request := &csi.DeleteVolumeRequest{VolumeId: id}
	remove := call{
		csi.Controller_DeleteVolume_FullMethodName,
		provisioning,
		id,
		&request.Secrets,
		c.options.Secrets.DeleteVolume,
	}
	if !p.CreateDelete {
		return remove.failure(codes.Unimplemented, "the plugin cannot delete volumes", nil)
	}
	return c.send(ctx, p.controller, remove, request, &csi.DeleteVolumeResponse{})
}

// ValidateVolume fails with FailedPrecondition unless the plugin confirms that a
// volume is of the class. Without a controller there is nobody to ask, and it succeeds.
func (c *Client) ValidateVolume(ctx context.Context, id string, volumeContext map[string]string, class Class) error {
	p, err := c.plugin(ctx)
	if err != nil || p.controller == nil {
		return err
	}
	request := &csi.ValidateVolumeCapabilitiesRequest{
		VolumeId: id, VolumeContext: volumeContext, VolumeCapabilities: class.capabilities(), Parameters: class.Parameters,
	}
	validate := call{
		csi.Controller_ValidateVolumeCapabilities_FullMethodName,
		provisioning,
		id,
		&request.Secrets,
		c.options.Secrets.ValidateVolume,
	}
	var reply csi.ValidateVolumeCapabilitiesResponse
	if err := c.send(ctx, p.controller, validate, request, &reply); err != nil {
		return err
	}
	var refusal string
	switch confirmed := reply.Confirmed; {
	case confirmed == nil:
		refusal = "the volume does not fit the profile: " + cmp.Or(c.pluginText(reply.Message, request.Secrets),
			"the plugin gives no reason")
	case len(confirmed.VolumeCapabilities) != 1 || !proto.Equal(confirmed.VolumeCapabilities[0], class.Capability):
		refusal = "the plugin did not confirm the profile's capability"
	// CSI lets a plugin leave out the parameters and the context. If it gives them, they must be the ones asked for.
	case len(confirmed.Parameters) > 0 && !maps.Equal(confirmed.Parameters, class.Parameters):
		refusal = "the plugin did not confirm the profile's parameters"
	case len(confirmed.VolumeContext) > 0 && !maps.Equal(confirmed.VolumeContext, volumeContext):
		refusal = "the plugin did not confirm the volume's context"
	default:
		return nil
	}
	return validate.failure(codes.FailedPrecondition, refusal, nil)
}

// GetCapacity is the free space for a class, within reach of this node.
func (c *Client) GetCapacity(ctx context.Context, class Class) (Capacity, error) {
	p, err := c.plugin(ctx)
	if err != nil || !p.GetCapacity {
		return Capacity{}, err
	}
	request := &csi.GetCapacityRequest{
		VolumeCapabilities: class.capabilities(),
		Parameters:         class.Parameters,
		AccessibleTopology: p.topology,
	}
	var reply csi.GetCapacityResponse
	if err := c.send(ctx, p.controller, call{method: csi.Controller_GetCapacity_FullMethodName, lane: asking}, request,
		&reply); err != nil {
		return Capacity{}, err
	}
	if limit := reply.MaximumVolumeSize; limit != nil && limit.Value <= 0 {
		// Report no capacity if the plugin can make no volume of any size.
		return Capacity{}, nil
	}
	return Capacity{Bytes: max(reply.AvailableCapacity, 0), MaxVolumeBytes: reply.MaximumVolumeSize.GetValue()}, nil
}

// ControllerPublish attaches a volume to this node, and returns its publish context.
func (c *Client) ControllerPublish(ctx context.Context, a Attachment) (map[string]string, error) {
	p, err := c.plugin(ctx)
	if err != nil || !p.ControllerPublish {
		return nil, err
	}
	request := &csi.ControllerPublishVolumeRequest{
		VolumeId:         a.VolumeID,
		NodeId:           p.nodeID,
		VolumeCapability: a.Capability,
		VolumeContext:    a.Context,
	}
	publish := call{
		csi.Controller_ControllerPublishVolume_FullMethodName,
		attaching,
		a.VolumeID,
		&request.Secrets,
		c.options.Secrets.ControllerPublish,
	}
	var reply csi.ControllerPublishVolumeResponse
	if err := c.send(ctx, p.controller, publish, request, &reply); err != nil {
		return nil, err
	}
	return reply.PublishContext, nil
}

// ControllerUnpublish detaches a volume from this node.
func (c *Client) ControllerUnpublish(ctx context.Context, a Attachment) error {
	p, err := c.plugin(ctx)
	if err != nil || !p.ControllerPublish {
		return err
	}
	request := &csi.ControllerUnpublishVolumeRequest{VolumeId: a.VolumeID, NodeId: p.nodeID}
	unpublish := call{
		csi.Controller_ControllerUnpublishVolume_FullMethodName,
		attaching,
		a.VolumeID,
		&request.Secrets,
		c.options.Secrets.ControllerUnpublish,
	}
	return c.send(ctx, p.controller, unpublish, request, &csi.ControllerUnpublishVolumeResponse{})
}
