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

	"github.com/stowage/stowage/internal/base/child"
)

// What a worker inherits.
const (
	linkDescriptor = 3 + iota
	binaryDescriptor
)

const (
	exitPatience = 5 * time.Second
	// outputPatience bounds the wait for a program that the worker left behind with its standard error.
	outputPatience = time.Second
)

// process is one worker.
type process struct {
	child   *child.Process
	started time.Time
	// ready is closed when the worker says so, and gone when it has ended and its last frame is read.
	ready, gone chan struct{}
	// exit says why it ended. It may be read once gone is closed.
	exit string
}

// socketPair returns this process's end of a link, and the end that a child inherits as linkDescriptor.
func socketPair() (net.Conn, *os.File, error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "keeper"), os.NewFile(uintptr(pair[1]), "child")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn, theirs, nil
}

// inheritLink takes up a child's end of the link.
func inheritLink(role string) (net.Conn, error) {
	// Started through /proc, the process would be named after a file there.
	_ = os.WriteFile("/proc/self/comm", []byte("stowage"), 0)
	file := os.NewFile(linkDescriptor, "link")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, fmt.Errorf("%s can be started only by stowage serve: %w", role, err)
	}
	return conn, nil
}

// start runs the binary through its open file, so that a crash never upgrades Stowage by accident.
func (k *Keeper) start(binary *os.File) (*process, error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p := &process{started: time.Now(), ready: make(chan struct{}), gone: make(chan struct{})}
	stderr := &lastWords{log: os.Stderr}
	cmd := &exec.Cmd{
		Path:   fmt.Sprint("/proc/self/fd/", binaryDescriptor),
		Args:   append([]string{k.config.Binary}, k.config.WorkerArgs...),
		Stdout: os.Stdout, Stderr: stderr, ExtraFiles: []*os.File{theirs, binary}, WaitDelay: outputPatience,
		// Its own process group keeps a Ctrl-C from ending the worker before the keeper has chosen the moment.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	launched, hello := make(chan error), k.hello()
	go func() {
		// The worker dies with this thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer conn.Close()
		var err error
		p.child, err = child.Start(cmd)
		if launched <- err; err != nil {
			return
		}
		var relaying sync.WaitGroup
		relaying.Go(func() { k.relay.serve(conn, hello, sync.OnceFunc(func() { close(p.ready) })) })
		<-p.child.Done
		p.exit = stderr.explain(cmd.ProcessState.String())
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

// stop may be abrupt: a worker recovers from an end at any point.
func (p *process) stop() {
	p.child.Stop(exitPatience)
	<-p.gone
}
