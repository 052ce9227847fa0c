// Package unixsock opens unix sockets, also at paths longer than the kernel's address holds.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const maxAddress = len(unix.RawSockaddrUnix{}.Path) - 1

// withAddress calls use with a name for path that is short enough to bind or connect to.
func withAddress(path string, use func(address string) error) error {
	if len(path) <= maxAddress {
		return use(path)
	}
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	address := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	if len(address) > maxAddress {
		return fmt.Errorf("the last part of %s is too long for a socket", path)
	}
	err = use(address)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		failure.Addr = &net.UnixAddr{Net: "unix", Name: path}
	}
	return err
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (conn net.Conn, err error) {
	err = withAddress(path, func(address string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	return conn, err
}

// Listen makes a socket that only its owner can use. It replaces a socket on
// which nothing listens, and nothing else. Closing the listener removes the socket.
func Listen(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	defer lockDir(filepath.Dir(path))()
	if err := removeStale(path); err != nil {
		return nil, err
	}
	// The file takes its mode from the socket, so at no moment is it open to others.
	private := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	l := &listener{path: path}
	err := withAddress(path, func(address string) (err error) {
		l.Listener, err = private.Listen(context.Background(), "unix", address)
		return err
	})
	if err != nil {
		return nil, err
	}
	l.Listener.(*net.UnixListener).SetUnlinkOnClose(false)
	if l.file, err = os.Lstat(path); err == nil && l.file.Mode().Perm() != 0o600 {
		err = os.Chmod(path, 0o600)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// lockDir keeps two processes from both replacing one stale socket. It goes on without
// the lock if that stays taken, as another program may hold it for reasons of its own.
func lockDir(path string) (unlock func()) {
	dir, err := os.Open(path)
	if err != nil {
		return func() {}
	}
	for range 100 {
		if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	return func() { _ = dir.Close() }
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket: move it, or choose another path", path)
	}
	conn, err := Dial(context.Background(), path)
	if errors.Is(err, unix.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether %s is in use: %w", path, err)
	}
	_ = conn.Close()
	return fmt.Errorf("another process listens on %s: %w", path, unix.EADDRINUSE)
}

type listener struct {
	net.Listener
	path   string
	file   fs.FileInfo
	remove sync.Once
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: l.path} }

func (l *listener) Close() error {
	l.remove.Do(func() {
		if now, err := os.Lstat(l.path); err == nil && os.SameFile(now, l.file) {
			_ = os.Remove(l.path)
		}
	})
	return l.Listener.Close()
}
