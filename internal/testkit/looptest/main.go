package looptest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const stageVariable = "STOWAGE_TEST_STAGE"

// Main runs a package's tests as Isolated does, and exits.
func Main(m *testing.M) { os.Exit(Isolated(m)) }

// Isolated runs a package's tests, and returns their exit code. With root they get mount and PID namespaces of their
// own. Then not even a test that times out leaves a mount or a process behind, and no namespace that another program
// makes meanwhile can copy the tests' mounts and keep their devices busy.
func Isolated(m *testing.M) int {
	switch os.Getenv(stageVariable) {
	case "":
		return enterNamespaces(m)
	case "init":
		return reapOrphans()
	default:
		return m.Run()
	}
}

func enterNamespaces(m *testing.M) int {
	runtime.LockOSThread() // The child dies with this thread.
	child := again("init")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL}
	if child.Start() != nil {
		return m.Run()
	}
	_ = child.Wait() // The exit code tells of any failure.
	return child.ProcessState.ExitCode()
}

func again(stage string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), stageVariable+"="+stage), os.Stdout, os.Stderr
	return cmd
}

// reapOrphans is the namespace's first process.
func reapOrphans() int {
	tests := again("tests")
	err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	if err == nil {
		err = unix.Mount("proc", "/proc", "proc", 0, "")
	}
	if err == nil {
		dropCopiedMounts()
		err = tests.Start()
	}
	for err == nil || errors.Is(err, unix.EINTR) {
		var status unix.WaitStatus
		var pid int
		if pid, err = unix.Wait4(-1, &status, 0, nil); pid == tests.Process.Pid {
			return status.ExitStatus()
		}
	}
	fmt.Fprintln(os.Stderr, "cannot run the tests in their own namespaces:", err)
	return 1
}

// dropCopiedMounts lets go of a new namespace's copies of other tests' mounts.
// Make its mounts private first, or the originals go too.
func dropCopiedMounts() {
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(os.TempDir()))
	for _, m := range slices.Backward(mounts) {
		if m.Mountpoint != os.TempDir() && strings.HasPrefix(m.Source, "/dev/loop") {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH)
		}
	}
}
