// Package child runs a program that must not outlive its parent.
package child

import (
	"os/exec"
	"syscall"
	"time"
)

// Process is a child that has started. Its ProcessState may be read once Done is closed.
type Process struct {
	*exec.Cmd
	Done chan struct{}
}

// Start runs cmd. The kernel kills it when the calling thread ends, so a caller
// whose thread may end first must lock that thread until Done is closed.
func Start(cmd *exec.Cmd) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{Cmd: cmd, Done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState says how it ended.
		close(p.Done)
	}()
	return p, nil
}

// Stop sends SIGTERM, and SIGKILL after patience. It returns when the child has ended.
func (p *Process) Stop(patience time.Duration) {
	_ = p.Process.Signal(syscall.SIGTERM)
	defer time.AfterFunc(patience, func() { _ = p.Process.Kill() }).Stop()
	<-p.Done
}
