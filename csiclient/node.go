package csiclient

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// NodeStage makes a volume ready at its staging path, which must exist.
func (c *Client) NodeStage(ctx context.Context, a Attachment) error {
	p, err := c.plugin(ctx)
	if err != nil || !p.Stage {
		return err
	}
	return p.byEitherPath(a, func(a Attachment) error {
		request := &csi.NodeStageVolumeRequest{
			VolumeId: a.VolumeID, PublishContext: a.PublishContext, StagingTargetPath: a.StagingPath,
			VolumeCapability: a.Capability, VolumeContext: a.Context,
		}
		stage := call{csi.Node_NodeStageVolume_FullMethodName, attaching, a.VolumeID, &request.Secrets, c.options.Secrets.NodeStage}
		return c.send(ctx, p.node, stage, request, &csi.NodeStageVolumeResponse{})
	})
}

// NodeUnstage undoes NodeStage.
func (c *Client) NodeUnstage(ctx context.Context, a Attachment) error {
	p, err := c.plugin(ctx)
	if err != nil || !p.Stage {
		return err
	}
	return p.byBothPaths(a.StagingPath, func(path string) error {
		request := &csi.NodeUnstageVolumeRequest{VolumeId: a.VolumeID, StagingTargetPath: path}
		unstage := call{method: csi.Node_NodeUnstageVolume_FullMethodName, lane: attaching, volume: a.VolumeID}
		return c.send(ctx, p.node, unstage, request, &csi.NodeUnstageVolumeResponse{})
	})
}

// NodePublish makes a volume appear at its target path.
func (c *Client) NodePublish(ctx context.Context, a Attachment) error {
	p, err := c.plugin(ctx)
	if err != nil {
		return err
	}
	return p.byEitherPath(a, func(a Attachment) error {
		request := &csi.NodePublishVolumeRequest{
			VolumeId: a.VolumeID, PublishContext: a.PublishContext, StagingTargetPath: a.StagingPath, TargetPath: a.TargetPath,
			VolumeCapability: a.Capability, VolumeContext: a.Context,
		}
		publish := call{csi.Node_NodePublishVolume_FullMethodName, attaching, a.VolumeID, &request.Secrets, c.options.Secrets.NodePublish}
		return c.send(ctx, p.node, publish, request, &csi.NodePublishVolumeResponse{})
	})
}

// NodeUnpublish undoes NodePublish. Some plugins answer NotFound for a volume that is gone.
func (c *Client) NodeUnpublish(ctx context.Context, a Attachment) error {
	p, err := c.plugin(ctx)
	if err != nil {
		return err
	}
	return p.byBothPaths(a.TargetPath, func(path string) error {
		request := &csi.NodeUnpublishVolumeRequest{VolumeId: a.VolumeID, TargetPath: path}
		unpublish := call{method: csi.Node_NodeUnpublishVolume_FullMethodName, lane: attaching, volume: a.VolumeID}
		return c.send(ctx, p.node, unpublish, request, &csi.NodeUnpublishVolumeResponse{})
	})
}

// VolumeStats returns the usage and health of a published volume, as far as the plugin tells them.
func (c *Client) VolumeStats(ctx context.Context, a Attachment) (Stats, error) {
	var stats Stats
	p, err := c.plugin(ctx)
	if err != nil {
		return stats, err
	}
	var usageErr, healthErr error
	if p.reportsHealth {
		healthErr = p.byEitherPath(a, func(a Attachment) (err error) {
			stats.Problem, err = c.health(ctx, p, a)
			return err
		})
	}
	if p.reportsUsage {
		usageErr = p.byEitherPath(a, func(a Attachment) error { return c.addUsage(ctx, p, a, &stats) })
	}
	// One answer is worth having without the other: a sick volume often cannot be measured.
	switch {
	case stats != Stats{}:
		return stats, nil
	case usageErr != nil:
		return stats, usageErr
	default:
		return stats, healthErr
	}
}

func (c *Client) health(ctx context.Context, p *plugin, a Attachment) (string, error) {
	request := &csi.NodeGetVolumeHealthRequest{
		VolumeId:          a.VolumeID,
		VolumePublishPath: a.TargetPath,
		StagingTargetPath: a.StagingPath,
	}
	var reply csi.NodeGetVolumeHealthResponse
	err := c.send(ctx, p.node,
		call{method: csi.Node_NodeGetVolumeHealth_FullMethodName, lane: measuring, volume: a.VolumeID}, request, &reply)
	return c.pluginText(describeHealth(reply.VolumeHealth), nil), err
}

func (c *Client) addUsage(ctx context.Context, p *plugin, a Attachment, stats *Stats) error {
	request := &csi.NodeGetVolumeStatsRequest{
		VolumeId:          a.VolumeID,
		VolumePath:        a.TargetPath,
		StagingTargetPath: a.StagingPath,
	}
	var reply csi.NodeGetVolumeStatsResponse
	if err := c.send(ctx, p.node,
		call{method: csi.Node_NodeGetVolumeStats_FullMethodName, lane: measuring, volume: a.VolumeID}, request,
		&reply); err != nil {
		return err
	}
	if stats.Problem == "" {
		stats.Problem = c.pluginText(abnormality(&reply), nil)
	}
	for _, usage := range reply.Usage {
		switch usage.GetUnit() {
		case csi.VolumeUsage_BYTES:
			stats.Bytes = usageOf(usage)
		case csi.VolumeUsage_INODES:
			stats.Inodes = usageOf(usage)
		}
	}
	return nil
}

// usageOf fills in what a plugin left out. CSI requires only the total, and cannot tell an absent figure from 0.
func usageOf(given *csi.VolumeUsage) Usage {
	total, used, available := given.GetTotal(), given.GetUsed(), given.GetAvailable()
	switch {
	case used < 0 || available < 0 || used == 0 && available == 0:
		// For a block volume, plugins give the total alone.
		return Usage{}
	case available == 0 && used < total-total/10:
		// The plugin left the figure out: a gap of over a tenth is more than a full filesystem's reserve explains.
		available = total - used
	case used == 0 && available < total-total/10:
		used = total - available
	}
	return Usage{Used: used, Available: available}
}
