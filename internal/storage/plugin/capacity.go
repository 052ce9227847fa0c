package plugin

import (
	"context"
	"fmt"
	"math/bits"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// headroom is left free on a filesystem, for the state and for the images' own metadata.
const headroom = 2 * blockdev.MiB

// pool is a place for volumes: the plugin's own directory, or a claimed device.
type pool struct {
	claim    string
	capacity int64
	// available is what the filesystem can still give.
	available int64
}

func availableBytes(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, fmt.Errorf("measure %s: %w", dir, err)
	}
	return max(int64(stat.Bavail)*stat.Frsize-headroom, 0), nil
}

func defaultCapacity(dir string) (int64, error) {
	available, err := availableBytes(dir)
	return coarse(available / 5 * 4), err
}

func wholeMiB(bytes int64) int64 { return bytes / blockdev.MiB * blockdev.MiB }

// coarse rounds down, by at most a sixteenth, to a figure that other writers on the filesystem seldom change.
func coarse(bytes int64) int64 {
	drop := max(bits.Len64(uint64(bytes))-5, 0)
	return wholeMiB(bytes >> drop << drop)
}

// pools returns the usable pools of a drive group, or with no group the plugin's own.
func (p *Plugin) pools(ctx context.Context, group string) ([]pool, error) {
	if group == "" {
		available, err := availableBytes(p.dir.Volumes())
		return []pool{{"", p.mark.Capacity, available}}, err
	}
	var pools []pool
	claims := slices.DeleteFunc(p.claims(), func(c claim.Claim) bool {
		return c.Use != drivegroup.Pool || c.Group != group || p.config.Directories
	})
	for _, c := range p.surveyed(ctx, claims) {
		// An error means that the device is not mounted, which serve reports.
		if available, err := availableBytes(c.ImageDir()); err == nil {
			pools = append(pools, pool{c.Token, c.Capacity, available})
		}
	}
	return pools, nil
}

// free is the room in a pool. It follows the filesystem only when that lacks the space. The caller holds mu.
func (p *Plugin) free(in pool) int64 {
	unpromised := wholeMiB(max(in.capacity-p.taken[in.claim], 0))
	if in.available >= unpromised {
		return unpromised
	}
	return coarse(in.available)
}

// reserve counts a new volume against the roomiest of its pools, which spreads a group's load over its devices.
func (p *Plugin) reserve(ctx context.Context, v *volume) error {
	pools, err := p.pools(ctx, v.Group)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var most int64
	for _, candidate := range pools {
		// Use the exact free space, not the rounded figure. That may have dropped since the offer, and what was offered
		// must still fit.
		if free := min(candidate.capacity-p.taken[candidate.claim], candidate.available); free > most {
			most, v.Claim = free, candidate.claim
		}
	}
	if v.Bytes > most {
		return status.Errorf(codes.ResourceExhausted, "no room for %s: the largest volume that fits is %s",
			size.Format(v.Bytes), size.Format(wholeMiB(most)))
	}
	p.remember(*v)
	return nil
}

func (p *Plugin) GetCapacity(ctx context.Context, request *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	var total, largest int64
	// Report no capacity for capabilities that the plugin does not support.
	if _, unsupported := p.newAccess(request.GetVolumeCapabilities()); unsupported == nil {
		pools, err := p.pools(ctx, request.GetParameters()[claim.GroupParameter])
		if err != nil {
			return nil, err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, each := range pools {
			total += p.free(each)
			largest = max(largest, p.free(each))
		}
	}
	return &csi.GetCapacityResponse{AvailableCapacity: total, MaximumVolumeSize: wrapperspb.Int64(largest)}, nil
}
