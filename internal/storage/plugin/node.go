package plugin

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

type publication struct {
	target   string
	access   string
	readOnly bool
	options  mountOptions
}

// accessFor says how to mount a volume's device: as its record says, or else as the caller asks, or else as a probe
// finds.
func (v volume) accessFor(ctx context.Context, at publication, device *os.File) (string, error) {
	if access := cmp.Or(v.Access, at.access); access != anyFilesystem {
		return access, nil
	}
	signature, err := blockdev.ReadSignature(ctx, device)
	if signature.Type == blockdev.XFS {
		return blockdev.XFS, err
	}
	return blockdev.Ext4, err
}

// learnAccess records the way in which a volume was first mounted.
func (p *Plugin) learnAccess(v *volume, access string) error {
	if v.Access != "" || v.unread != nil {
		return nil //nolint:nilerr // The next mount learns it again.
	}
	v.Access = access
	return p.save(*v)
}

func (*Plugin) NodeGetCapabilities(
	context.Context,
	*csi.NodeGetCapabilitiesRequest,
) (*csi.NodeGetCapabilitiesResponse, error) {
	has := func(call csi.NodeServiceCapability_RPC_Type) *csi.NodeServiceCapability {
		return &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: call}},
		}
	}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{
		has(csi.NodeServiceCapability_RPC_GET_VOLUME_STATS), has(csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH),
		has(csi.NodeServiceCapability_RPC_EXPAND_VOLUME),
	}}, nil
}

func (*Plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	host, err := os.Hostname()
	return &csi.NodeGetInfoResponse{NodeId: host}, err
}

// resolveTarget returns a target as the mount table spells it. A link in its last part is never followed.
func resolveTarget(target string) (string, error) {
	if target == "" {
		return "", missing("target_path")
	}
	if !filepath.IsAbs(target) {
		return "", invalid(fmt.Errorf("target_path %q is not absolute", target))
	}
	target = filepath.Clean(target)
	if parent, err := filepath.EvalSymlinks(filepath.Dir(target)); err == nil {
		target = filepath.Join(parent, filepath.Base(target))
	}
	return target, nil
}

func (p *Plugin) NodePublishVolume(
	ctx context.Context,
	request *csi.NodePublishVolumeRequest,
) (*csi.NodePublishVolumeResponse, error) {
	capability := request.GetVolumeCapability()
	if capability == nil {
		return nil, missing("volume_capability")
	}
	at := publication{readOnly: request.GetReadonly() || readerOnly(capability)}
	var err error
	if at.target, err = resolveTarget(request.GetTargetPath()); err != nil {
		return nil, err
	}
	if at.access, err = accessOf(capability); err != nil {
		return nil, invalid(err)
	}
	if at.options, err = parseMountOptions(capability.GetMount().GetMountFlags()); err != nil {
		return nil, invalid(err)
	}
	if at.readOnly {
		at.options.flags |= unix.MS_RDONLY
	}
	if at.readOnly && at.access == blockAccess {
		return nil, invalid(errReadOnlyBlock)
	}
	return &csi.NodePublishVolumeResponse{}, p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
		// A volume that is known to be ready is only mounted, which is safe whatever its record says.
		if v.unread != nil && (v.State != ready || v.origin == fromClaim) {
			return v.unread
		}
		if err := v.allows(at.access); err != nil {
			return refused("%v", err)
		}
		if v.Kind != directoryKind && os.Geteuid() != 0 {
			return refused("volume %s can be mounted only by a plugin that runs as root", v.ID)
		}
		return p.backend(v).publish(ctx, at)
	})
}

func (p *Plugin) NodeUnpublishVolume(
	ctx context.Context,
	request *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	target, err := resolveTarget(request.GetTargetPath())
	if err != nil {
		return nil, err
	}
	if v, known := p.lookup(request.GetVolumeId()); known && v.State == deleting {
		// Nothing is left to do, since a deletion begins only when the volume is published nowhere.
		return &csi.NodeUnpublishVolumeResponse{}, nil
	}
	return &csi.NodeUnpublishVolumeResponse{}, p.withVolume(ctx, request.GetVolumeId(), func(v *volume) error {
		return p.backend(v).unpublish(ctx, target)
	})
}
