package nfs

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const stopPatience = 20 * time.Second

// process is a child that dies with the thread that started it.
type process struct {
	*exec.Cmd
	done chan struct{}
}

func startProcess(output io.Writer, program string, args ...string) (*process, error) {
	p := &process{Cmd: exec.Command(program, args...), done: make(chan struct{})}
	p.Stdout, p.Stderr = output, output
	// A file handle holds its filesystem's UUID. The host's cache could give that of a loop device's last user.
	p.Env = append(os.Environ(), "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+busSocket, "BLKID_FILE="+privateDir+"/blkid.tab")
	p.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.Wait() // ended reports how
		close(p.done)
	}()
	return p, nil
}

// ended may be called once done is closed.
func (p *process) ended() error {
	return fmt.Errorf("%s ended with %s", filepath.Base(p.Path), p.ProcessState)
}

func (p *process) stop() {
	_ = p.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(stopPatience):
		_ = p.Process.Kill()
		<-p.done
	}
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
