package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/lvm"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// headroom is left free on a filesystem, for the state and for the images' own metadata.
const headroom = 2 * blockdev.MiB

// pool is a place for volumes: the plugin's own directory, a claimed device, or a volume group.
type pool struct {
	claim, volumeGroup string
	capacity           int64
	// available is what the filesystem or the volume group can still give, and largest how much of that in one piece.
	available, largest int64
}

func (in pool) account() string {
	return volume{Claim: in.claim, VolumeGroup: in.volumeGroup}.account()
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

// pools returns the usable pools of a volume's kind and drive group, or with no group the plugin's own.
func (p *Plugin) pools(ctx context.Context, v volume) ([]pool, error) {
	if v.Kind == logicalKind {
		pools, unusable := p.logicalPools(ctx, v)
		if len(pools) == 0 {
			return nil, unusable
		}
		return pools, nil
	}
	if v.Group == "" {
		available, err := availableBytes(p.dir.Volumes())
		return []pool{{capacity: p.mark.Capacity, available: available, largest: available}}, err
	}
	var pools []pool
	claims := slices.DeleteFunc(p.claims(), func(c claim.Claim) bool {
		return c.Use != drivegroup.Pool || c.Group != v.Group || p.config.Directories
	})
	for _, c := range p.surveyed(ctx, claims) {
		// An error means that the device is not mounted, which serve reports.
		if available, err := availableBytes(c.ImageDir()); err == nil {
			pools = append(pools, pool{claim: c.Token, capacity: c.Capacity, available: available, largest: available})
		}
	}
	return pools, nil
}

// free is the room in a pool. It follows the filesystem only when that lacks the space. The caller holds mu.
func (p *Plugin) free(in pool) int64 {
	unpromised := wholeMiB(max(in.capacity-p.taken[in.account()], 0))
	if in.available >= unpromised {
		return unpromised
	}
	return coarse(in.available)
}

// room is the exact free space, not the rounded figure. That may have dropped since the offer, and what was offered
// must still fit. The caller holds mu.
func (p *Plugin) room(in pool) int64 {
	return max(min(in.capacity-p.taken[in.account()], in.largest), 0)
}

// poolsFor returns the pools that may take a new volume or snapshot. A snapshot stays with its source.
func (p *Plugin) poolsFor(ctx context.Context, v volume, home string) ([]pool, error) {
	if v.isSnapshot() {
		only, err := p.poolOf(ctx, v, home)
		return []pool{only}, err
	}
	return p.pools(ctx, v)
}

func (p *Plugin) poolOf(ctx context.Context, v volume, account string) (pool, error) {
	pools, err := p.pools(ctx, v)
	if i := slices.IndexFunc(pools, func(each pool) bool { return each.account() == account }); i >= 0 {
		return pools[i], err
	}
	return pool{}, cmp.Or(err, fmt.Errorf("the volume's pool is not ready: %w", blockdev.ErrMissing))
}

// reserve counts new volumes or snapshots against their pools: all of them, or none. Each goes to its home, the pool
// of its source, if it fits there. Otherwise it goes to the roomiest, which spreads a group's load over its devices.
func (p *Plugin) reserve(ctx context.Context, volumes []*volume, homes []string) (err error) {
	candidates := make([][]pool, len(volumes))
	for i, v := range volumes {
		if candidates[i], err = p.poolsFor(ctx, *v, homes[i]); err != nil {
			if v.Kind == logicalKind && errors.Is(err, lvm.ErrPartial) {
				// The caller would otherwise wait for a disk that may never come back.
				return status.Errorf(codes.ResourceExhausted, "there is no room while %v", err)
			}
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	needed, rooms := map[string]int64{}, map[string]int64{}
	for i, v := range volumes {
		var best int64
		for _, candidate := range candidates[i] {
			room := p.room(candidate)
			if atHome := candidate.account() == homes[i]; atHome && (room >= v.Bytes || v.isSnapshot()) {
				best, v.Claim, v.VolumeGroup = room, candidate.claim, candidate.volumeGroup
				break
			} else if room > best {
				best, v.Claim, v.VolumeGroup = room, candidate.claim, candidate.volumeGroup
			}
		}
		needed[v.account()], rooms[v.account()] = needed[v.account()]+v.Bytes, best
	}
	for _, v := range volumes {
		switch need, room := needed[v.account()], rooms[v.account()]; {
		case need <= room:
		case v.isSnapshot():
			return noRoom(need, room, "a snapshot counts in full against its volume's pool, where the room left is")
		default:
			return noRoom(need, room, "the largest volume that fits is")
		}
	}
	for _, v := range volumes {
		p.remember(*v)
	}
	return nil
}

// reserveGrowth counts a volume at its new size.
func (p *Plugin) reserveGrowth(ctx context.Context, v volume, more int64) error {
	home, err := p.poolOf(ctx, v, v.account())
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if room := p.room(home); more > room {
		return noRoom(more, room, "a volume grows within its pool, where the room left is")
	}
	// Memory must differ from the new record, or saving that would leave the index as it is.
	counted := p.volumes[v.ID]
	counted.Bytes, counted.Growing = v.Bytes, false
	p.remember(counted)
	return nil
}

func noRoom(needed, room int64, roomIs string) error {
	room = wholeMiB(room)
	return status.Errorf(codes.ResourceExhausted, "no room for %s: %s %s, so %s is missing", size.Format(needed), roomIs,
		size.Format(room), size.Format(needed-room))
}

func (p *Plugin) GetCapacity(ctx context.Context, request *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	var total, largest int64
	// Report no capacity for capabilities that the plugin does not support.
	wanted, unknown := p.destination(request.GetParameters())
	if _, unsupported := p.newAccess(request.GetVolumeCapabilities()); unsupported == nil && unknown == nil {
		p.lookAtVolumeGroups(ctx, p.volumeGroupsOf(wanted.Group), (*lvm.Group).Look)
		// A volume group that lacks a disk has no room.
		pools, err := p.pools(ctx, wanted)
		if err != nil && !errors.Is(err, blockdev.ErrMissing) {
			return nil, err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, each := range pools {
			total += p.free(each)
			largest = max(largest, min(p.free(each), wholeMiB(each.largest)))
		}
	}
	return &csi.GetCapacityResponse{AvailableCapacity: total, MaximumVolumeSize: wrapperspb.Int64(largest)}, nil
}
