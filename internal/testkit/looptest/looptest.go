// Package looptest gives tests loop devices and mounts of their own, and clears them away.
package looptest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stowage/stowage/internal/base/mounttable"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"golang.org/x/sys/unix"
)

// Need skips the test unless it can use loop devices and make ext4 filesystems.
func Need(t testing.TB) {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "losetup", "mount")
	testenv.NeedProgram(t, "mkfs.ext4", "e2fsprogs")
	if err := blockdev.CheckLoops(); err != nil {
		testenv.Lacking(t, "it needs loop devices: "+err.Error())
	}
}

// Dir returns a temporary directory. When the test ends, what is mounted in it or attached from it is released.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	testenv.Must(t, err)
	t.Cleanup(func() {
		testenv.Eventually(t, "the test's mounts and loop devices to go", func() bool {
			// Detaching comes first: an image's path is lost with the mount that it is on.
			loops := blockdev.LoopsBelow(dir)
			_ = blockdev.DetachLoopsBelow(dir) // One that stays is tried again.
			return UnmountUnder(dir) == 0 && len(loops) == 0
		})
	})
	return dir
}

// UnmountUnder unmounts what it can in a directory, as a reboot would, and returns how many mounts it found.
func UnmountUnder(dir string) int {
	points, _ := mounttable.Below(dir)
	for _, point := range slices.Backward(points) {
		_ = unix.Unmount(point, 0)
	}
	return len(points)
}

// Run runs a program, which must succeed, and returns its output.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

// Sum returns a digest of a file's bytes.
func Sum(t testing.TB, path string) [sha256.Size]byte {
	t.Helper()
	f, err := os.Open(path)
	testenv.Must(t, err)
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	testenv.Must(t, err)
	return [sha256.Size]byte(hash.Sum(nil))
}

// File makes a sparse file.
func File(t testing.TB, path string, bytes int64) string {
	t.Helper()
	testenv.Must(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, bytes)))
	return path
}

// Slot is a loop device number that is the test's alone, attached or not, so that a scope can name it safely.
type Slot struct {
	t testing.TB
	// Name is the kernel's name, and Path the node.
	Name, Path string
}

// The kernel hands any idle device to whoever asks for a free one. So a slot's device exists only while it is
// attached, its number is far above those that are handed out, and a lock keeps other tests off the number.
const firstSlot, lastSlot = 40000, 60000

// NewSlot reserves a number until the test ends. Call it after Dir, so that it is cleaned up first.
func NewSlot(t testing.TB) *Slot {
	t.Helper()
	for index := firstSlot; index < lastSlot; index++ {
		name := fmt.Sprintf("loop%d", index)
		lock, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		testenv.Must(t, err)
		if unix.Bind(lock, &unix.SockaddrUnix{Name: "@stowage-test-" + name}) != nil || !remove(index) {
			unix.Close(lock)
			continue
		}
		slot := &Slot{t, name, "/dev/" + name}
		t.Cleanup(func() {
			slot.release()
			unix.Close(lock)
		})
		return slot
	}
	t.Fatal("no loop device number is free")
	return nil
}

var control = sync.OnceValues(func() (*os.File, error) { return os.OpenFile("/dev/loop-control", os.O_RDWR, 0) })

// remove deletes an idle loop device, and reports whether the number is now unused.
func remove(index int) bool {
	f, err := control()
	if err == nil {
		err = unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CTL_REMOVE, index)
	}
	return err == nil || errors.Is(err, unix.ENODEV)
}

func (s *Slot) index() (index int) {
	_, _ = fmt.Sscanf(s.Name, "loop%d", &index)
	return index
}

// Attach plugs a file in, with any more options for losetup.
func (s *Slot) Attach(file string, options ...string) *Slot {
	s.t.Helper()
	f, err := control()
	testenv.Must(s.t, err)
	testenv.Must(s.t, unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CTL_ADD, s.index()))
	Run(s.t, "losetup", append(options, s.Path, file)...)
	return s
}

// release detaches the device as soon as nothing uses it.
func (s *Slot) release() bool {
	if f, err := os.Open(s.Path); err == nil {
		_ = unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CLR_FD, 0)
		f.Close()
	}
	return remove(s.index())
}

// Detach unplugs the device.
func (s *Slot) Detach() {
	s.t.Helper()
	testenv.Eventually(s.t, s.Name+" to detach", s.release)
}

// Scope returns a pattern that matches these slots and their partitions, and nothing else.
func Scope(slots ...*Slot) string {
	names := make([]string, len(slots))
	for i, slot := range slots {
		names[i] = slot.Name
	}
	return "^(" + strings.Join(names, "|") + `)(p\d+)?$`
}

// CutPower shuts a mounted ext4 or xfs down without flushing its data or its journal.
func CutPower(t testing.TB, mountPoint string) {
	t.Helper()
	const shutdown, noLogFlush = 0x8004587d, 2
	f, err := os.Open(mountPoint)
	testenv.Must(t, err)
	defer f.Close()
	testenv.Must(t, unix.IoctlSetPointerInt(int(f.Fd()), shutdown, noLogFlush))
}

// Patch writes bytes into a file or a device, durably.
func Patch(t testing.TB, path string, offset int64, data []byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	testenv.Must(t, err)
	_, err = f.WriteAt(data, offset)
	testenv.Must(t, errors.Join(err, f.Sync(), f.Close()))
}

// Filesystem mounts a new ext4 at a path, on a device of its own, and returns that device.
func Filesystem(t testing.TB, at string, bytes int64) *Slot {
	t.Helper()
	file := File(t, at+".img", bytes)
	Run(t, "mkfs.ext4", "-q", "-m", "0", "-b", "4096", file)
	slot := NewSlot(t).Attach(file)
	testenv.Must(t, os.Mkdir(at, 0o755))
	testenv.Must(t, unix.Mount(slot.Path, at, "ext4", 0, ""))
	return slot
}
