package testcluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/testkit/looptest"
)

const (
	stageVariable = "STOWAGE_TEST_STAGE"
	dirVariable   = "STOWAGE_TEST_DIR"
)

// Main runs a package's tests. With root they get mount and PID namespaces of their own,
// so that not even a test that times out leaves a mount or a process behind.
func Main(m *testing.M) {
	switch os.Getenv(stageVariable) {
	case "":
		os.Exit(enterNamespaces(m))
	case "init":
		os.Exit(reapOrphans())
	default:
		os.Exit(m.Run())
	}
}

func enterNamespaces(m *testing.M) int {
	dir, err := os.MkdirTemp("", "stowage-bin-")
	if err == nil {
		defer os.RemoveAll(dir)
		err = errors.Join(os.Chmod(dir, 0o755), os.Setenv(dirVariable, dir))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	runtime.LockOSThread() // The child dies with this thread.
	child := again("init")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL}
	if child.Start() != nil {
		return m.Run()
	}
	_ = child.Wait() // The exit code says it all.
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
		looptest.DropCopiedMounts()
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

var (
	buildStowage = sync.OnceValues(func() (string, error) {
		if given := os.Getenv("STOWAGE_BIN"); given != "" {
			return filepath.Abs(given)
		}
		return build("cmd/stowage")
	})
	buildStandin = sync.OnceValues(func() (string, error) { return build("internal/testkit/testcluster/standin") })
)

func build(program string) (string, error) {
	if os.Getenv(dirVariable) == "" {
		return "", errors.New("the package's TestMain must call testcluster.Main")
	}
	binary := filepath.Join(os.Getenv(dirVariable), filepath.Base(program))
	_, err := run(goBuild("", binary, "github.com/stowage/stowage/"+program))
	return binary, err
}

// goBuild has the flags of make build.
func goBuild(dir, binary, program string) *exec.Cmd {
	cmd := exec.Command("go", "build", "-trimpath", "-tags", "grpcnotrace", "-buildvcs=false", "-o", binary, program)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	return cmd
}

// Binary is the path of stowage: STOWAGE_BIN, or else one that is built on first use.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := buildStowage()
	if err != nil {
		t.Fatal("cannot build stowage: ", err)
	}
	return binary
}
