package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"golang.org/x/sys/unix"
)

var errLost = errors.New("the volume's storage is gone")

// lstatStorage tells a volume's lost file or directory from a pool that is out of reach.
func lstatStorage(path string) (os.FileInfo, error) {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return nil, err
	}
	info, err := os.Lstat(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", path, errLost)
	}
	return info, err
}

// health examines a volume and, unless the path is empty, its publication there.
func (p *Plugin) health(v volume, path string) *csi.VolumeHealth {
	report := func(kind csi.VolumeHealthErrorType, reason string, err error) *csi.VolumeHealth {
		return &csi.VolumeHealth{
			VolumeId:       v.ID,
			HealthStatuses: []*csi.VolumeHealth_VolumeHealthEntry{{Status: kind, Reason: reason, Message: err.Error()}},
		}
	}
	m := p.backend(&v)
	if err := m.check(); err != nil {
		return report(csi.VolumeHealthErrorType_INACCESSIBLE, "StorageUnavailable", err)
	}
	if path != "" {
		if !m.isAt(path) {
			return report(csi.VolumeHealthErrorType_INACCESSIBLE, "NotMounted",
				fmt.Errorf("the volume is not at %s, or its filesystem has failed", path))
		}
		if count := ext4Errors(path); v.Kind != directoryKind && v.Access == blockdev.Ext4 && count != "" && count != "0" {
			return report(csi.VolumeHealthErrorType_DEGRADED, "FilesystemErrors",
				fmt.Errorf("the filesystem has had %s errors: run stowage volume repair", count))
		}
	}
	return &csi.VolumeHealth{VolumeId: v.ID}
}

func ext4Errors(path string) string {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return ""
	}
	device, _ := os.Readlink(blockdev.SysDir(stat.Dev))
	return blockdev.Attribute("/sys/fs/ext4/"+filepath.Base(device), "errors_count")
}

func (p *Plugin) ControllerListVolumeHealth(
	ctx context.Context,
	request *csi.ControllerListVolumeHealthRequest,
) (*csi.ControllerListVolumeHealthResponse, error) {
	volumes, next, err := p.page(ctx, request.GetStartingToken(), request.GetMaxEntries())
	response := &csi.ControllerListVolumeHealthResponse{NextToken: next}
	for _, v := range volumes {
		if health := p.health(v, ""); len(health.GetHealthStatuses()) > 0 {
			response.Entries = append(response.Entries, health)
		}
	}
	return response, err
}

func (p *Plugin) ControllerGetVolumeHealth(
	ctx context.Context,
	request *csi.ControllerGetVolumeHealthRequest,
) (*csi.ControllerGetVolumeHealthResponse, error) {
	v, err := p.find(ctx, request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: p.health(v, "")}, nil
}

func (p *Plugin) NodeGetVolumeHealth(
	ctx context.Context,
	request *csi.NodeGetVolumeHealthRequest,
) (*csi.NodeGetVolumeHealthResponse, error) {
	v, err := p.find(ctx, request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: p.health(v, request.GetVolumePublishPath())}, nil
}
