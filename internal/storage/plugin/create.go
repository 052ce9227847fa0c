package plugin

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const defaultBytes = 1 << 30

func (p *Plugin) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	wanted, err := p.describe(request)
	if err != nil {
		return nil, err
	}
	release, err := p.turns.take(ctx, wanted.ID)
	if err != nil {
		return nil, err
	}
	defer release()
	v, known := p.lookup(wanted.ID)
	if !known || !v.exists() {
		if known {
			if err := p.destroy(ctx, v); err != nil {
				return nil, err
			}
		}
		if v, err = p.create(ctx, wanted); err != nil {
			return nil, err
		}
	}
	asked := request.GetCapacityRange()
	if v.Bytes < asked.GetRequiredBytes() || v.Bytes > cmp.Or(asked.GetLimitBytes(), v.Bytes) || v.Group != wanted.Group || v.allows(wanted.Access) != nil {
		return nil, status.Errorf(codes.AlreadyExists, "a different volume has the name %q: %s, %s", request.GetName(), size.Format(v.Bytes), v.Access)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: v.ID, CapacityBytes: v.Bytes}}, nil
}

// newAccess returns the access of a new volume with these capabilities.
func (p *Plugin) newAccess(capabilities []*csi.VolumeCapability) (string, error) {
	access, err := accessOf(capabilities...)
	if access == blockAccess && p.config.Directories {
		err = errors.New("block volumes need root and loop devices")
	}
	return settle(access), err
}

// describe returns the volume that a request asks for.
func (p *Plugin) describe(request *csi.CreateVolumeRequest) (v volume, err error) {
	switch {
	case request.GetName() == "":
		return v, missing("name")
	case len(request.GetVolumeCapabilities()) == 0:
		return v, missing("volume_capabilities")
	case request.GetVolumeContentSource() != nil:
		return v, invalid(errors.New("snapshots and clones are not supported"))
	}
	v = volume{ID: p.idOf(request.GetName()), Kind: imageKind, State: creating, Group: request.GetParameters()[claim.GroupParameter]}
	if v.Access, err = p.newAccess(request.GetVolumeCapabilities()); err != nil {
		return v, invalid(err)
	}
	for key := range request.GetParameters() {
		if key != claim.GroupParameter {
			p.config.Log.Warnf("ignoring the parameter %q: the only one is %s", key, claim.GroupParameter)
		}
	}
	least := minBytes(v.Access)
	if p.config.Directories {
		v.Kind, least = directoryKind, blockdev.MiB
	} else if v.Access != blockAccess {
		if _, err := blockdev.FindTool("mkfs." + v.Access); err != nil {
			return v, invalid(err)
		}
	}
	required, limit := request.GetCapacityRange().GetRequiredBytes(), cmp.Or(request.GetCapacityRange().GetLimitBytes(), math.MaxInt64)
	if required < 0 || limit < required {
		return v, invalid(errors.New("capacity_range is negative, or ends before it starts"))
	}
	v.Bytes = max(least, wholeMiB(min(defaultBytes, limit)))
	if required > 0 {
		v.Bytes = max(least, wholeMiB(min(required, math.MaxInt64-blockdev.MiB)+blockdev.MiB-1))
	}
	if v.Bytes > limit {
		return v, status.Errorf(codes.OutOfRange, "%s is too small or uneven: a volume of %s is a whole number of MiB, and at least %s",
			size.Format(limit), v.Access, size.Format(least))
	}
	return v, nil
}

func (p *Plugin) create(ctx context.Context, v volume) (volume, error) {
	if err := p.reserve(&v); err != nil {
		return v, err
	}
	if err := p.save(v); err != nil {
		return v, err
	}
	if err := p.medium(&v).allocate(); err != nil {
		// A caller takes this error as final, and sends no delete.
		if undoErr := p.destroy(context.WithoutCancel(ctx), v); undoErr != nil {
			return v, status.Error(codes.Unavailable, errors.Join(err, undoErr).Error())
		}
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG) || errors.Is(err, claim.ErrGone) {
			err = status.Error(codes.ResourceExhausted, err.Error())
		}
		return v, err
	}
	next := blank
	if v.Kind == directoryKind || v.Access == blockAccess {
		next = ready
	}
	p.config.Log.WithField("volume", v.ID).Infof("created: %s, %s", size.Format(v.Bytes), v.Access)
	err := p.advance(&v, next)
	return v, err
}
