package plugin

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const mib = blockdev.MiB

func TestMain(m *testing.M) { looptest.Main(m) }

// rig is a plugin on a pool of its own, which a test calls directly and restarts at will.
type rig struct {
	*Plugin
	t      testing.TB
	dir    string
	config Config
	// group is the drive group that volumes go to, if any, and shelf is where their files are.
	group string
	shelf shelf
	// vg is the volume group that they go to instead, if it is set, and layout has the further parameters.
	vg     string
	layout map[string]string
}

func quietLog() *logrus.Logger {
	log := logrus.New()
	log.SetOutput(io.Discard)
	return log
}

func newRig(t testing.TB, directories bool) *rig {
	t.Helper()
	if !directories {
		looptest.Need(t)
	}
	dir := looptest.Dir(t)
	return startRig(t, dir, Config{Pool: dir + "/pool", Capacity: 1024 * mib, Directories: directories})
}

func startRig(t testing.TB, dir string, config Config) *rig {
	t.Helper()
	config.Log = quietLog()
	r := &rig{t: t, dir: dir, config: config}
	r.restart()
	r.shelf = shelf{r.Plugin.dir.Volumes(), r.Plugin.dir.Records()}
	t.Cleanup(func() { r.Close() })
	return r
}

// eachMode runs a test with images and with plain directories.
func eachMode(t *testing.T, test func(*testing.T, *rig)) {
	t.Run("images", func(t *testing.T) { test(t, newRig(t, false)) })
	t.Run("directories", func(t *testing.T) { test(t, newRig(t, true)) })
}

func (r *rig) restart() {
	r.t.Helper()
	if r.Plugin != nil {
		r.Close()
	}
	plugin, err := Open(r.config)
	must(r.t, err)
	r.Plugin = plugin
}

var must = testenv.Must

func wantCode(t testing.TB, err error, want codes.Code) {
	t.Helper()
	if got := status.Code(withCode(err)); got != want {
		t.Fatalf("got %v (%v), want %v", got, err, want)
	}
}

func capability(access string, flags ...string) *csi.VolumeCapability {
	c := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		AccessType: &csi.VolumeCapability_Mount{
			Mount: &csi.VolumeCapability_MountVolume{FsType: access, MountFlags: flags},
		},
	}
	if access == blockAccess {
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return c
}

func createRequest(name, access string, bytes int64) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{
		Name:               name,
		CapacityRange:      &csi.CapacityRange{RequiredBytes: bytes, LimitBytes: bytes},
		VolumeCapabilities: []*csi.VolumeCapability{capability(access)},
	}
}

func (r *rig) parameters() map[string]string {
	parameters := map[string]string{claim.GroupParameter: r.group}
	maps.Copy(parameters, r.layout)
	return parameters
}

func (r *rig) tryCreate(name, access string, bytes int64) (string, error) {
	request := createRequest(name, access, bytes)
	request.Parameters = r.parameters()
	response, err := r.CreateVolume(context.Background(), request)
	return response.GetVolume().GetVolumeId(), err
}

func (r *rig) target(id string) string { return filepath.Join(r.dir, "at-"+id) }

func (r *rig) volumeDir() string { return r.Plugin.dir.Volumes() }

func (r *rig) recordPath(id string) string { return filepath.Join(r.Plugin.dir.Records(), id) }

func (r *rig) imagePath(id string) string {
	return filepath.Join(r.volumeDir(), id+claim.ImageSuffix)
}

func (r *rig) newVolume(name, access string, bytes int64) string {
	r.t.Helper()
	id, err := r.tryCreate(name, access, bytes)
	must(r.t, err)
	return id
}

// newPublished returns the ID and target of a new, published volume.
func (r *rig) newPublished(name, access string, bytes int64) (id, target string) {
	r.t.Helper()
	id = r.newVolume(name, access, bytes)
	must(r.t, r.publish(id, access))
	return id, r.target(id)
}

func (r *rig) publishAt(id, access, target string, flags ...string) error {
	_, err := r.NodePublishVolume(context.Background(),
		&csi.NodePublishVolumeRequest{VolumeId: id, TargetPath: target, VolumeCapability: capability(access, flags...)})
	return err
}

func (r *rig) publish(id, access string) error { return r.publishAt(id, access, r.target(id)) }

func (r *rig) unpublishAt(id, target string) error {
	_, err := r.NodeUnpublishVolume(context.Background(), &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: target})
	return err
}

func (r *rig) unpublish(id string) error { return r.unpublishAt(id, r.target(id)) }

func (r *rig) remove(id string) error {
	_, err := r.DeleteVolume(context.Background(), &csi.DeleteVolumeRequest{VolumeId: id})
	return err
}

func (r *rig) tearDown(id string) {
	r.t.Helper()
	if err := r.unpublish(id); status.Code(err) != codes.NotFound {
		must(r.t, err)
	}
	must(r.t, r.remove(id))
}

func (r *rig) capacity() int64 {
	r.t.Helper()
	response, err := r.GetCapacity(context.Background(), &csi.GetCapacityRequest{Parameters: r.parameters()})
	must(r.t, err)
	return response.GetAvailableCapacity()
}

func (r *rig) listed() (ids []string) {
	r.t.Helper()
	response, err := r.ListVolumes(context.Background(), &csi.ListVolumesRequest{})
	must(r.t, err)
	for _, entry := range response.GetEntries() {
		ids = append(ids, entry.GetVolume().GetVolumeId())
	}
	return ids
}

func (r *rig) problem(id, path string) string {
	r.t.Helper()
	response, err := r.NodeGetVolumeHealth(context.Background(),
		&csi.NodeGetVolumeHealthRequest{VolumeId: id, VolumePublishPath: path})
	must(r.t, err)
	for _, entry := range response.GetVolumeHealth().GetHealthStatuses() {
		return entry.GetReason()
	}
	return ""
}

func (r *rig) waitForNoLoops() {
	r.t.Helper()
	testenv.Eventually(r.t, "the loop devices to go", func() bool { return len(blockdev.LoopsBelow(r.volumeDir())) == 0 })
}

// wantNothingLeft checks that no file, loop device, target or capacity has leaked.
func (r *rig) wantNothingLeft() {
	r.t.Helper()
	r.waitForNoLoops()
	files, _ := filepath.Glob(r.volumeDir() + "/*")
	records, _ := filepath.Glob(r.recordPath("*"))
	targets, _ := filepath.Glob(r.target("*"))
	if left := slices.Concat(files, records, targets, r.listed()); len(left) > 0 || r.capacity() != r.config.Capacity {
		r.t.Fatalf("left behind: %v, with a capacity of %d out of %d", left, r.capacity(), r.config.Capacity)
	}
}

// dataPath is where a test keeps its bytes in a published volume.
func dataPath(target, access string) string {
	if access == blockAccess {
		return target
	}
	return target + "/data"
}

func writeSynced(t testing.TB, path, text string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	must(t, err)
	_, err = f.WriteString(text)
	must(t, errors.Join(err, f.Sync(), f.Close()))
}

func wantText(t testing.TB, path, want string) {
	t.Helper()
	f, err := os.Open(path)
	must(t, err)
	defer f.Close()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(f, got); err != nil || string(got) != want {
		t.Fatalf("%s starts with %q (%v), want %q", path, got, err, want)
	}
}

var errCut = errors.New("cut off by the test")

// cutAt makes the plugin die at a durable write, and stay dead. Even points are just before a write, and odd ones just
// after.
func (r *rig) cutAt(point int, cut func()) {
	left := point / 2
	r.persist = func(write func() error) error {
		if left--; left >= 0 || left == -1 && point%2 == 1 {
			if err := write(); err != nil || left >= 0 {
				return err
			}
		}
		if left == -1 && cut != nil {
			cut()
		}
		return errCut
	}
}

// fakeTool puts a script in place of a program, until the returned function is called.
func fakeTool(t *testing.T, name, script string) (restore func()) {
	t.Helper()
	genuine, err := exec.LookPath(name)
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/"+name, []byte("#!/bin/sh\n"+strings.ReplaceAll(script, "GENUINE", genuine)+"\n"), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() { must(t, os.Remove(dir+"/"+name)) }
}

func shortly(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}
