package keeper

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// What a worker inherits.
const (
	linkDescriptor = 3 + iota
	binaryDescriptor
)

const exitPatience = 5 * time.Second

// process is one worker.
type process struct {
	cmd     *exec.Cmd
	started time.Time
	// ready is closed when the worker says so, and gone when it has ended and its last frame is read.
	ready, gone chan struct{}
	// exit may be read once gone is closed.
	exit string
}

// start runs the binary through its open file, so that a crash never upgrades Stowage by accident.
func (k *Keeper) start(binary *os.File) (*process, error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "keeper"), os.NewFile(uintptr(pair[1]), "worker")
	defer ours.Close()
	defer theirs.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	p := &process{started: time.Now(), ready: make(chan struct{}), gone: make(chan struct{})}
	p.cmd = &exec.Cmd{
		Path: fmt.Sprint("/proc/self/fd/", binaryDescriptor), Args: append([]string{k.config.Binary}, k.config.WorkerArgs...),
		Stdout: os.Stdout, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs, binary},
		// Its own process group keeps a Ctrl-C from ending the worker before the keeper has chosen the moment.
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true},
	}
	launched, hello := make(chan error), k.hello()
	go func() {
		// The kernel sends Pdeathsig when the starting thread ends, so that thread has to stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer conn.Close()
		err := p.cmd.Start()
		if launched <- err; err != nil {
			return
		}
		var relaying sync.WaitGroup
		relaying.Go(func() { k.relay.serve(conn, hello, sync.OnceFunc(func() { close(p.ready) })) })
		p.exit = describeExit(p.cmd.Wait())
		if unix, ok := conn.(*net.UnixConn); ok {
			_ = unix.CloseRead()
		}
		relaying.Wait()
		close(p.gone)
	}()
	if err := <-launched; err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", k.config.Binary, errors.Unwrap(err))
	}
	return p, nil
}

func describeExit(err error) string {
	if err == nil {
		return "exit status 0"
	}
	return err.Error()
}

// stop may be abrupt: a worker recovers from an end at any point.
func (p *process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.gone:
	case <-time.After(exitPatience):
		_ = p.cmd.Process.Kill()
		<-p.gone
	}
}
