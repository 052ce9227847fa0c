package plugin

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/base/size"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (p *Plugin) ControllerExpandVolume(
	ctx context.Context,
	request *csi.ControllerExpandVolumeRequest,
) (*csi.ControllerExpandVolumeResponse, error) {
	if request.GetCapacityRange() == nil {
		return nil, missing("capacity_range")
	}
	required, limit, err := parseRange(request.GetCapacityRange())
	if err != nil {
		return nil, err
	}
	var response csi.ControllerExpandVolumeResponse
	return &response, p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
		switch {
		case v.unread != nil:
			return v.unread
		case v.Bytes > limit:
			return status.Errorf(codes.OutOfRange, "volume %s has %s, and cannot shrink", v.ID, size.Format(v.Bytes))
		case required > limit:
			return status.Errorf(codes.OutOfRange, "%d bytes is not a whole number of MiB", limit)
		}
		if err := p.expand(ctx, v, max(required, v.Bytes)); err != nil {
			return err
		}
		response.CapacityBytes, response.NodeExpansionRequired = v.Bytes, v.Growing
		return nil
	})
}

// expand records the new size before the storage gets it, so that a kill leaves no blocks that nobody is charged for.
func (p *Plugin) expand(ctx context.Context, v *volume, bytes int64) error {
	before, b := *v, p.backend(v)
	if bytes > v.Bytes {
		if err := b.prepareGrowth(); err != nil {
			return err
		}
		v.Bytes = bytes
		if err := p.reserveGrowth(ctx, *v, bytes-before.Bytes); err != nil {
			return err
		}
		if err := p.save(*v); err != nil {
			return err
		}
		p.config.Log.WithField("volume", v.ID).Infof("growing to %s", size.Format(bytes))
	}
	if !v.Growing {
		return nil
	}
	err := b.grow()
	if !isOutOfRoom(err) {
		return err
	}
	if err := p.save(before); err != nil {
		return err
	}
	return status.Error(codes.ResourceExhausted, err.Error())
}

func (p *Plugin) NodeExpandVolume(
	ctx context.Context,
	request *csi.NodeExpandVolumeRequest,
) (*csi.NodeExpandVolumeResponse, error) {
	path := request.GetVolumePath()
	if path == "" {
		return nil, missing("volume_path")
	}
	var response csi.NodeExpandVolumeResponse
	return &response, p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
		b := p.backend(v)
		switch response.CapacityBytes = v.Bytes; {
		case v.unread != nil:
			return v.unread
		case !b.isAt(path):
			return status.Errorf(codes.NotFound, "volume %s is not at %s", v.ID, path)
		case request.GetCapacityRange().GetRequiredBytes() > v.Bytes:
			return status.Errorf(codes.OutOfRange, "volume %s has only %s: call ControllerExpandVolume first", v.ID,
				size.Format(v.Bytes))
		case !v.Growing:
			return nil
		}
		if err := b.fit(ctx); err != nil {
			return err
		}
		v.Growing = false
		return p.save(*v)
	})
}
