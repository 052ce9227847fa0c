package plugin

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// A directory that takes longer than slowWalk to add up is reported as it was last found.
	slowWalk = 500 * time.Millisecond
	// restPerWalk keeps frequent questions about such a directory from occupying its disk.
	restPerWalk = 10
)

func (p *Plugin) NodeGetVolumeStats(
	ctx context.Context,
	request *csi.NodeGetVolumeStatsRequest,
) (*csi.NodeGetVolumeStatsResponse, error) {
	path := request.GetVolumePath()
	if path == "" {
		return nil, missing("volume_path")
	}
	v, err := p.find(ctx, request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if !p.backend(&v).isAt(path) {
		return nil, status.Errorf(codes.NotFound, "volume %s is not at %s", v.ID, path)
	}
	if v.Kind != directoryKind && v.Access == blockAccess {
		return &csi.NodeGetVolumeStatsResponse{
			Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: v.Bytes}},
		}, nil
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return nil, fmt.Errorf("measure %s: %w", path, err)
	}
	used := treeSize{bytes: int64(stat.Blocks-stat.Bfree) * stat.Frsize, files: int64(stat.Files - stat.Ffree)}
	available := int64(stat.Bavail) * stat.Frsize
	if v.Kind == directoryKind {
		if used, err = p.tallyOf(v.ID).read(ctx, p, directory{shelved{p, &v}}.path()); err != nil {
			return nil, err
		}
		// It is full when it reaches its size, or when the filesystem that it shares is.
		available = min(available, max(v.Bytes-used.bytes, 0))
	}
	usage := []*csi.VolumeUsage{usageIn(csi.VolumeUsage_BYTES, used.bytes, available)}
	// Some filesystems, such as btrfs, have no count of inodes.
	if stat.Files > 0 {
		usage = append(usage, usageIn(csi.VolumeUsage_INODES, used.files, int64(stat.Ffree)))
	}
	return &csi.NodeGetVolumeStatsResponse{Usage: usage}, nil
}

func usageIn(unit csi.VolumeUsage_Unit, used, available int64) *csi.VolumeUsage {
	return &csi.VolumeUsage{Unit: unit, Total: used + available, Used: used, Available: available}
}

// tally adds up one directory volume. A walk outlasts the call that began it, so a large tree gets an answer too.
type tally struct {
	mu sync.Mutex
	// walking is closed at the end of the running walk, and is nil if there is none.
	walking chan struct{}
	size    treeSize
	err     error
	took    time.Duration
	ended   time.Time
}

func (p *Plugin) tallyOf(id string) *tally {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tallies[id] == nil {
		p.tallies[id] = &tally{}
	}
	return p.tallies[id]
}

func (t *tally) read(ctx context.Context, p *Plugin, root string) (treeSize, error) {
	t.mu.Lock()
	slow := t.took > slowWalk && t.err == nil
	if t.walking == nil && (!slow || time.Since(t.ended) > restPerWalk*t.took) {
		t.walking = make(chan struct{})
		stay := p.join()
		go func() {
			defer p.leave()
			t.walk(stay, root)
		}()
	}
	walking := t.walking
	t.mu.Unlock()
	if !slow {
		select {
		case <-walking:
		case <-ctx.Done():
			return treeSize{}, ctx.Err()
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.size, t.err
}

func (t *tally) walk(ctx context.Context, root string) {
	began := time.Now()
	size, err := measureTree(ctx, root)
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.walking)
	t.walking, t.size, t.err, t.took, t.ended = nil, size, err, time.Since(began), time.Now()
}

type treeSize struct{ bytes, files int64 }

// measureTree adds up what can be read of a tree, as du -x does.
func measureTree(ctx context.Context, root string) (size treeSize, err error) {
	var device uint64
	linked := map[uint64]bool{}
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, unreadable error) error {
		if unreadable != nil {
			return ctx.Err()
		}
		info, err := entry.Info()
		if err != nil {
			return ctx.Err()
		}
		switch stat := info.Sys().(*syscall.Stat_t); {
		case path != root && entry.IsDir() && stat.Dev != device:
			return fs.SkipDir
		case !linked[stat.Ino]:
			if path == root {
				device = stat.Dev
			} else if !entry.IsDir() && stat.Nlink > 1 {
				linked[stat.Ino] = true
			}
			size.bytes, size.files = size.bytes+stat.Blocks*512, size.files+1
		}
		return ctx.Err()
	})
	return size, err
}
