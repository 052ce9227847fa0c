package looptest

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const isolated = "STOWAGE_TEST_OWN_MOUNTS"

// Main runs a package's tests, with root in a mount namespace of their own. Otherwise any namespace that another
// program made meanwhile would copy the tests' mounts, and keep their devices busy.
func Main(m *testing.M) {
	// A fuzzing worker talks to its parent over descriptors that a child would not get.
	if os.Geteuid() != 0 || os.Getenv(isolated) == "done" || slices.Contains(os.Args, "-test.fuzzworker") {
		os.Exit(m.Run())
	}
	if os.Getenv(isolated) == "new" {
		DropCopiedMounts()
		os.Setenv(isolated, "done")
		os.Exit(m.Run())
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolated+"=new")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// Go makes every mount of the new namespace private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	err := cmd.Run()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
		os.Exit(m.Run())
	}
	os.Exit(cmd.ProcessState.ExitCode())
}

// DropCopiedMounts lets go of a new namespace's copies of other tests' mounts.
// Make its mounts private first, or the originals go too.
func DropCopiedMounts() {
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(os.TempDir()))
	for _, m := range slices.Backward(mounts) {
		if m.Mountpoint != os.TempDir() && strings.HasPrefix(m.Source, "/dev/loop") {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH)
		}
	}
}
