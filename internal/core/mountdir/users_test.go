package mountdir

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

var waysToPublish = map[string]func(t *testing.T, target string){
	"a link": func(t *testing.T, target string) { must(t, os.Symlink(t.TempDir(), target)) },
	"a bound directory": func(t *testing.T, target string) {
		must(t, os.Mkdir(target, 0o755))
		bind(t, t.TempDir(), target)
	},
	"a filesystem": func(t *testing.T, target string) {
		testenv.NeedRoot(t)
		must(t, os.Mkdir(target, 0o755))
		must(t, unix.Mount("volume", target, "tmpfs", 0, ""))
		t.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) })
	},
}

func TestUsersAreThoseWhoCanWriteToTheVolume(t *testing.T) {
	inSandbox := func(t *testing.T, c *exec.Cmd, linkTo string) {
		sandbox := t.TempDir()
		must(t, os.Symlink(linkTo, filepath.Join(sandbox, "data")))
		c.Env = []string{"MESOS_SANDBOX=" + sandbox}
	}
	for way, publish := range waysToPublish {
		for name, test := range map[string]struct {
			prepare func(t *testing.T, c *exec.Cmd, target string)
			uses    bool
		}{
			"its directory is the volume": {func(_ *testing.T, c *exec.Cmd, target string) { c.Dir = target }, true},
			"it has a deleted file open": {func(t *testing.T, c *exec.Cmd, target string) {
				file, err := os.Open(write(t, filepath.Join(target, "deep", "file")))
				must(t, errors.Join(err, os.Remove(file.Name())))
				t.Cleanup(func() { file.Close() })
				c.Stdin = file
			}, true},
			"its sandbox has the volume":  {inSandbox, true},
			"its sandbox has another one": {func(t *testing.T, c *exec.Cmd, _ string) { inSandbox(t, c, t.TempDir()) }, false},
			"it stands beside the volume": {func(_ *testing.T, c *exec.Cmd, target string) { c.Dir = filepath.Dir(target) }, false},
		} {
			t.Run(way+"/"+name, func(t *testing.T) {
				d, _, target := prepared(t)
				publish(t, target)
				sleeper := exec.CommandContext(t.Context(), "sleep", "600")
				test.prepare(t, sleeper, target)
				must(t, sleeper.Start())
				t.Cleanup(func() { _ = sleeper.Wait() })

				users, err := d.Users([]string{id, "unmounted"})
				must(t, err)
				var want []string
				if test.uses {
					want = []string{fmt.Sprintf("process %d (sleep)", sleeper.Process.Pid)}
				}
				if !slices.Equal(users[id], want) || users["unmounted"] != nil {
					t.Errorf("the users are %q, want %q", users, want)
				}
			})
		}
	}
}

func TestZeroOverwritesAllOfTheIdentifiedDeviceAndNoOther(t *testing.T) {
	d, _, target := prepared(t)
	disk, content := filepath.Join(t.TempDir(), "disk"), bytes.Repeat([]byte("x"), zeroChunk+512)
	must(t, errors.Join(os.WriteFile(disk, content, 0o600), os.Symlink(disk, target)))
	device, inode, err := d.Inspect(id)
	must(t, err)

	refused := d.Zero(t.Context(), id, device, inode+1)
	if kept, _ := os.ReadFile(disk); refused == nil || !bytes.Equal(kept, content) {
		t.Fatalf("another device was written to, with the error %v", refused)
	}
	must(t, d.Zero(t.Context(), id, device, inode))
	if left, _ := os.ReadFile(disk); !bytes.Equal(left, make([]byte, len(content))) {
		t.Errorf("%d of its %d bytes are zeros", bytes.Count(left, []byte{0}), len(content))
	}
}

func TestADamagedIdentityIsNotTakenForNone(t *testing.T) {
	d := Dir(t.TempDir())
	must(t, d.SetIdentity(id, []byte("owner")))
	if found, err := d.Identity(id); err != nil || string(found) != "owner" {
		t.Fatalf("read %q, %v", found, err)
	}
	for _, size := range []int64{6, 0} {
		must(t, os.Truncate(d.under("identities", id), size))
		if _, err := d.Identity(id); !errors.Is(err, checkpoint.ErrDamaged) {
			t.Errorf("cut to %d bytes, it gives %v", size, err)
		}
	}
	must(t, d.SetIdentity(id, nil))
	if found, err := d.Identity(id); err != nil || found != nil {
		t.Errorf("after its removal: %q, %v", found, err)
	}
}
