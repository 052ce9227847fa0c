package nfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/stowage/stowage/internal/base/child"
)

// ExitNotInstalled is the status with which the task ends on a host that lacks Ganesha, so that ps can say so.
const ExitNotInstalled = 69

// ErrNotInstalled is in the chain of the error of a server that lacks a program, or whose Ganesha is too old.
var ErrNotInstalled = errors.New(
	"NFS-Ganesha 4.3 or later is not installed on the host: install the packages nfs-ganesha, nfs-ganesha-vfs and dbus")

const stopPatience = 20 * time.Second

func startProcess(output io.Writer, program string, args ...string) (*child.Process, error) {
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = output, output
	// A file handle holds its filesystem's UUID. The host's cache could give that of a loop device's last user.
	cmd.Env = append(os.Environ(), "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+busSocket, "BLKID_FILE="+privateDir+"/blkid.tab")
	return child.Start(cmd)
}

func ended(p *child.Process) error {
	return fmt.Errorf("%s ended with %s", filepath.Base(p.Path), p.ProcessState)
}

// findProgram returns a path without links, so that the mount that it is on can be kept.
func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%w (%s is not on PATH)", ErrNotInstalled, name)
	}
	return filepath.EvalSymlinks(path)
}

// hasVFS looks for Ganesha's VFS back end, which distributions package on its own, under the program's prefix.
func hasVFS(ganesha string) bool {
	prefix := filepath.Dir(filepath.Dir(ganesha))
	direct, _ := filepath.Glob(prefix + "/lib*/ganesha/libfsalvfs.so*")
	multiarch, _ := filepath.Glob(prefix + "/lib/*/ganesha/libfsalvfs.so*")
	return len(direct)+len(multiarch) > 0
}
