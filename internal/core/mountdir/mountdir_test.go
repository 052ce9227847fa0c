package mountdir

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

const id = "../vg0/data 1"

var must = testenv.Must

func write(t *testing.T, path string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte("data"), 0o644))
	return path
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func bind(t *testing.T, from, to string) {
	t.Helper()
	testenv.NeedRoot(t)
	must(t, unix.Mount(from, to, "", unix.MS_BIND, ""))
	t.Cleanup(func() { _ = unix.Unmount(to, unix.MNT_DETACH) })
}

func prepared(t *testing.T) (d Dir, staging, target string) {
	d = Dir(t.TempDir())
	must(t, d.Prepare(&record.Volume{Id: id, Context: map[string]string{"slot": "1"}}, csiclient.Capabilities{Stage: true}))
	staging, target = d.Paths(id)
	return d, staging, target
}

// linked publishes a directory as a plugin without root does, and returns a function that wipes it.
func linked(t *testing.T) (volume string, wipe func() error) {
	d, _, target := prepared(t)
	volume = t.TempDir()
	must(t, os.Symlink(volume, target))
	device, inode, err := d.Inspect(id)
	must(t, err)
	return volume, func() error { return d.Wipe(t.Context(), id, device, inode) }
}

func TestTheBuiltinsGuardComesFirstAndGoesLast(t *testing.T) {
	d, _, target := prepared(t)
	guard := filepath.Join(string(d), "volumes", "..%2Fvg0%2Fdata%201", "volume.state")
	content, err := os.ReadFile(guard)
	must(t, err)
	var state record.BuiltinVolume
	must(t, proto.Unmarshal(content[4:], &state))
	if int(binary.NativeEndian.Uint32(content)) != len(content)-4 || state.GetState() != record.State_NODE_READY ||
		state.GetVolumeContext()["slot"] != "1" {
		t.Errorf("the guard holds %v", &state)
	}

	stray := write(t, filepath.Join(target, "written to the bare mount point"))
	must(t, d.Release(id))
	if !exists(stray) || !exists(guard) {
		t.Fatal("Release removed a file, or its guard")
	}
	must(t, os.Remove(stray))
	must(t, d.Release(id))
	must(t, d.Release(id))
	if exists(filepath.Dir(target)) || exists(filepath.Dir(guard)) {
		t.Error("Release left a directory")
	}
}

func TestReleaseRefusesWhatIsStillMounted(t *testing.T) {
	d, staging, _ := prepared(t)
	volume := t.TempDir()
	file := write(t, filepath.Join(volume, "f"))
	bind(t, volume, staging)
	if err := d.Release(id); err == nil || !exists(file) || !exists(filepath.Join(d.under("volumes", id), guardName)) {
		t.Errorf("got %v", err)
	}
}

func TestSweepRemovesOnlyEmptyUntrackedDirectories(t *testing.T) {
	d, staging, _ := prepared(t)
	mounts := filepath.Join(string(d), "mounts")
	must(t, os.MkdirAll(filepath.Join(mounts, "empty", "target"), 0o755))
	kept := write(t, filepath.Join(mounts, "full", "target", "f"))
	must(t, d.Sweep([]string{id}))
	if exists(filepath.Join(mounts, "empty")) || !exists(kept) || !exists(staging) {
		t.Error("the sweep left an empty directory, or took something else")
	}
}

func TestOnlyARealMountCounts(t *testing.T) {
	d, staging, target := prepared(t)
	expect := func(when string, want bool) {
		t.Helper()
		if _, inode, err := d.Inspect(id); err != nil || inode != 0 != want {
			t.Errorf("%s: inode %d, error %v", when, inode, err)
		}
	}
	expect("no target", false)
	must(t, os.Symlink("nowhere", target))
	expect("a dangling link", false)
	must(t, os.Remove(target))
	must(t, os.Mkdir(target, 0o755))
	expect("a bare directory", false)
	bind(t, staging, target)
	expect("a bind of the bare staging directory", false)
	must(t, unix.Unmount(target, 0))
	bind(t, t.TempDir(), staging)
	bind(t, staging, target)
	expect("a bind of the staged volume", true)
}

func TestAWipeErasesEverythingAndFollowsNoLink(t *testing.T) {
	volume, wipe := linked(t)
	outside := write(t, filepath.Join(t.TempDir(), "precious"))
	write(t, filepath.Join(volume, ".hidden"))
	write(t, filepath.Join(volume, strings.Repeat("d/", 200), "deep"))
	must(t, os.Symlink(filepath.Dir(outside), filepath.Join(volume, "d", "link")))
	must(t, unix.Mkfifo(filepath.Join(volume, "fifo"), 0o600))
	must(t, os.Chmod(filepath.Dir(write(t, filepath.Join(volume, "closed", "f"))), 0))
	for n := range 2500 {
		write(t, filepath.Join(volume, "many", strings.Repeat("x", n%200+1)+string(rune('A'+n/200))))
	}
	attributes := unix.Setxattr(volume, "user.secret", []byte("data"), 0) == nil

	must(t, wipe())
	if left, err := os.ReadDir(volume); err != nil || len(left) > 0 || !exists(outside) {
		t.Errorf("left %v (%v); the file outside exists: %v", left, err, exists(outside))
	}
	if _, err := unix.Getxattr(volume, "user.secret", nil); attributes && err == nil {
		t.Error("an extended attribute survived")
	}
}

func TestAWipeFailsRatherThanEnterAMount(t *testing.T) {
	volume, wipe := linked(t)
	outside := write(t, filepath.Join(t.TempDir(), "precious"))
	inner := filepath.Join(volume, "a", "inner")
	must(t, os.MkdirAll(inner, 0o755))
	bind(t, filepath.Dir(outside), inner)
	if err := wipe(); err == nil || !strings.Contains(err.Error(), "another filesystem") || !exists(outside) {
		t.Errorf("got %v; the file outside exists: %v", err, exists(outside))
	}
}

func TestAWipeRefusesAnotherTarget(t *testing.T) {
	d, _, target := prepared(t)
	must(t, os.Symlink(t.TempDir(), target))
	device, inode, err := d.Inspect(id)
	must(t, err)
	outside := write(t, filepath.Join(t.TempDir(), "precious"))
	must(t, os.Remove(target))
	must(t, os.Symlink(filepath.Dir(outside), target))
	if err := d.Wipe(t.Context(), id, device, inode); err == nil || !exists(outside) {
		t.Errorf("got %v; the other directory's file exists: %v", err, exists(outside))
	}
}
