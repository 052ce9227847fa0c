package csiclient

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

// linkedVolume is a directory with one file, and paths for it that lead through a link.
type linkedVolume struct {
	Attachment
	t      *testing.T
	source string
}

func newLinkedVolume(t *testing.T) linkedVolume {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	v := linkedVolume{Attachment{VolumeID: "v", StagingPath: dir + "/link/staging", TargetPath: dir + "/link/target"}, t, dir + "/source"}
	for _, name := range []string{"source", "real/staging", "real/target"} {
		testenv.Must(t, os.MkdirAll(filepath.Join(dir, name), 0o755))
	}
	testenv.Must(t, os.Symlink("real", dir+"/link"))
	testenv.Must(t, os.WriteFile(v.source+"/f", nil, 0o644))
	t.Cleanup(func() {
		for _, path := range v.mounts() {
			testenv.Must(t, unix.Unmount(path, unix.MNT_DETACH))
		}
	})
	return v
}

func (v linkedVolume) mounts() (paths []string) {
	table, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Dir(v.source)))
	testenv.Must(v.t, err)
	for _, m := range table {
		paths = append(paths, m.Mountpoint)
	}
	return paths
}

// serve makes the plugin one that knows a path as mounted by the given test. One that deletes does so with
// any target that it takes for unmounted, whatever is in it.
func (v linkedVolume) serve(p *fakePlugin, knows func(path string) bool, deletes bool) {
	need := func(path string) error {
		if !knows(path) {
			return status.Error(codes.FailedPrecondition, "nothing is mounted there")
		}
		return nil
	}
	bind := func(path string) error { return unix.Mount(v.source, path, "", unix.MS_BIND, "") }
	unmount := func(path string) error {
		if !knows(path) {
			return nil
		}
		return unix.Unmount(path, 0)
	}
	p.on("NodeStageVolume", func(_ context.Context, r proto.Message) (string, error) {
		return "", bind(r.(*csi.NodeStageVolumeRequest).GetStagingTargetPath())
	})
	p.on("NodePublishVolume", func(_ context.Context, r proto.Message) (string, error) {
		request := r.(*csi.NodePublishVolumeRequest)
		if err := need(request.GetStagingTargetPath()); err != nil {
			return "", err
		}
		return "", bind(request.GetTargetPath())
	})
	p.on("NodeGetVolumeStats", func(_ context.Context, r proto.Message) (string, error) {
		return "usage {unit: BYTES total: 3 used: 1 available: 2}", need(r.(*csi.NodeGetVolumeStatsRequest).GetVolumePath())
	})
	p.on("NodeUnpublishVolume", func(_ context.Context, r proto.Message) (string, error) {
		target := r.(*csi.NodeUnpublishVolumeRequest).GetTargetPath()
		if err := unmount(target); err != nil || !deletes {
			return "", err
		}
		return "", os.RemoveAll(target)
	})
	p.on("NodeUnstageVolume", func(_ context.Context, r proto.Message) (string, error) {
		return "", unmount(r.(*csi.NodeUnstageVolumeRequest).GetStagingTargetPath())
	})
}

func (v linkedVolume) inTable(path string) bool { return slices.Contains(v.mounts(), path) }

func (v linkedVolume) asGiven(path string) bool {
	mounted, _ := mountinfo.Mounted(path)
	return mounted && (path == v.StagingPath || path == v.TargetPath)
}

func TestPluginsFindTheirMountsBehindALink(t *testing.T) {
	for name, kind := range map[string]struct {
		knows   func(linkedVolume, string) bool
		deletes bool
		stages  int
	}{
		"by the mount table":               {linkedVolume.inTable, true, 1},
		"by the mount table, staged twice": {linkedVolume.inTable, true, 2},
		"by the path it was given":         {linkedVolume.asGiven, false, 1},
	} {
		t.Run(name, func(t *testing.T) {
			v, p := newLinkedVolume(t), startPlugin(t, "v1")
			v.serve(p, func(path string) bool { return kind.knows(v, path) }, kind.deletes)
			c, ctx := p.client(Options{}), t.Context()
			for range kind.stages {
				testenv.Must(t, c.NodeStage(ctx, v.Attachment))
			}
			testenv.Must(t, c.NodePublish(ctx, v.Attachment))
			if stats, err := c.VolumeStats(ctx, v.Attachment); err != nil || stats.Bytes.Used != 1 {
				t.Errorf("the usage is %+v (%v)", stats, err)
			}
			testenv.Must(t, c.NodeUnpublish(ctx, v.Attachment))
			testenv.Must(t, c.NodeUnstage(ctx, v.Attachment))
			if _, err := os.Stat(v.source + "/f"); err != nil || len(v.mounts()) > 0 {
				t.Errorf("the volume's file gives %v, and the mounts are %q", err, v.mounts())
			}
		})
	}
}

func TestAPluginThatCannotUnmountIsNotLedToDeleteTheFiles(t *testing.T) {
	v, p := newLinkedVolume(t), startPlugin(t, "v1")
	v.serve(p, v.inTable, true)
	testenv.Must(t, unix.Mount(v.source, v.TargetPath, "", unix.MS_BIND, ""))
	open, err := os.Open(v.TargetPath)
	testenv.Must(t, err)
	defer open.Close()
	if p.client(Options{}).NodeUnpublish(t.Context(), v.Attachment) == nil {
		t.Error("a busy volume was unpublished")
	}
	if _, err := os.Stat(v.source + "/f"); err != nil {
		t.Error(err)
	}
}
