package mountdir

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestMain(m *testing.M) { looptest.Main(m) }

// onFilesystem stages a new filesystem, and binds it at the target.
func onFilesystem(t *testing.T, kind string) (d Dir, staging, target string) {
	looptest.Need(t)
	testenv.NeedProgram(t, "mkfs.xfs", "xfsprogs")
	image := looptest.File(t, filepath.Join(looptest.Dir(t), "image"), 300<<20)
	d, staging, target = prepared(t)
	looptest.Run(t, "mkfs."+kind, "-q", image)
	looptest.Run(t, "mount", "-o", "loop", image, staging)
	t.Cleanup(func() { _ = unix.Unmount(staging, unix.MNT_DETACH) })
	must(t, os.Mkdir(target, 0o755))
	bind(t, staging, target)
	return d, staging, target
}

func TestAFailedFilesystemIsToldFromAHealthyOne(t *testing.T) {
	shutDown := func(t *testing.T, staging, _ string) { looptest.CutPower(t, staging) }
	for name, test := range map[string]struct {
		kind   string
		change func(t *testing.T, staging, target string)
		failed bool
	}{
		"xfs that has shut down":  {"xfs", shutDown, true},
		"ext4 that has shut down": {"ext4", shutDown, true},
		"ext4 that has turned read-only": {"ext4", func(t *testing.T, staging, _ string) {
			looptest.Run(t, "mount", "-o", "remount,ro", staging)
		}, true},
		"a mount that is meant to be read-only": {"ext4", func(t *testing.T, _, target string) {
			looptest.Run(t, "mount", "-o", "remount,bind,ro", target)
		}, false},
		"an immutable top directory": {"xfs", func(t *testing.T, _, target string) { looptest.Run(t, "chattr", "+i", target) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			d, staging, target := onFilesystem(t, test.kind)
			sleeper := exec.CommandContext(t.Context(), "sleep", "600")
			sleeper.Dir = target
			must(t, cmp.Or(d.CheckHealth(id), sleeper.Start()))
			t.Cleanup(func() { _ = sleeper.Wait() })
			test.change(t, staging, target)

			_, _, err := d.Inspect(id)
			if err = cmp.Or(err, d.CheckHealth(id)); errors.Is(err, ErrFailed) != test.failed ||
				!test.failed && err != nil {
				t.Errorf("its health is %v", err)
			}
			if users, err := d.Users([]string{id}); err != nil || len(users[id]) != 1 {
				t.Errorf("its users are %q, %v", users, err)
			}
		})
	}
}

func TestNoFlagStopsAWipe(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs"} {
		t.Run(kind, func(t *testing.T) {
			d, _, target := onFilesystem(t, kind)
			for _, flag := range []string{"+i", "+a"} {
				file := write(t, filepath.Join(target, flag, "file"))
				must(t, unix.Mkfifo(filepath.Join(target, flag, "pipe"), 0o600))
				looptest.Run(t, "chattr", flag, file, filepath.Dir(file), write(t, filepath.Join(target, "file"+flag)))
			}
			looptest.Run(t, "chattr", "+i", target)
			device, inode, err := d.Inspect(id)
			must(t, cmp.Or(err, d.Wipe(t.Context(), id, device, inode)))
			if left, err := os.ReadDir(target); len(left) > 0 || err != nil {
				t.Errorf("%v is left, %v", left, err)
			}
			write(t, filepath.Join(target, "the next owner's"))
		})
	}
}

func TestAFilesystemWhoseDiskWasRemovedHasFailed(t *testing.T) {
	dir := looptest.Dir(t)
	disk := looptest.Filesystem(t, dir+"/pool", 64<<20)
	image := looptest.Filesystem(t, dir+"/pool/volume", 16<<20)
	d := Dir(dir + "/csi")
	_, target := d.Paths(id)
	must(t, cmp.Or(os.MkdirAll(target, 0o755), unix.Mount(dir+"/pool/volume", target, "", unix.MS_BIND, "")))
	defer func(was string) { blockDevices = was }(blockDevices)

	for _, present := range [][]*looptest.Slot{{disk, image}, {image}, {disk}} {
		blockDevices = t.TempDir()
		for _, slot := range present {
			number, err := os.ReadFile("/sys/block/" + slot.Name + "/dev")
			must(t, cmp.Or(err, os.Symlink(slot.Name, filepath.Join(blockDevices, strings.TrimSpace(string(number))))))
		}
		if err := d.CheckHealth(id); errors.Is(err, ErrFailed) != (len(present) < 2) {
			t.Errorf("with %s and %d more, its health is %v", present[0].Name, len(present)-1, err)
		}
	}
	blockDevices = dir + "/no-sysfs"
	must(t, d.CheckHealth(id))
}
