// Package fdstore plays systemd's descriptor store for one service.
package fdstore

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// Store keeps the descriptors that are sent to its socket.
type Store struct {
	// Socket is the value of NOTIFY_SOCKET.
	Socket string

	t        testing.TB
	listener int
	mu       sync.Mutex
	kept     []*os.File
	closed   bool
}

// New returns a store that lasts as long as the test.
func New(t testing.TB) *Store {
	t.Helper()
	s := &Store{Socket: "@stowage-test-" + uuid.NewString(), t: t}
	var err error
	if s.listener, err = unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		err = unix.Bind(s.listener, &unix.SockaddrUnix{Name: s.Socket})
	}
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for open := true; open; {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.listener), Events: unix.POLLIN}}, -1)
			s.with(func() { open = !s.closed })
		}
	}()
	t.Cleanup(func() {
		s.with(func() { s.closed = true })
		_ = unix.Shutdown(s.listener, unix.SHUT_RDWR)
		<-done
		s.Release()
		_ = unix.Close(s.listener)
	})
	return s
}

// with acts once every message that has been sent is dealt with.
func (s *Store) with(act func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, control := make([]byte, 4096), make([]byte, 4096)
	for {
		n, controlBytes, _, _, err := unix.Recvmsg(s.listener, text, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		if err != nil || n == 0 {
			break
		}
		s.handle(strings.Split(string(text[:n]), "\n"), control[:controlBytes])
	}
	act()
}

func (s *Store) handle(lines []string, control []byte) {
	name := "stored"
	for _, line := range lines {
		if given, ok := strings.CutPrefix(line, "FDNAME="); ok {
			name = given
		}
	}
	if slices.Contains(lines, "FDSTOREREMOVE=1") {
		s.remove(func(file *os.File) bool { return file.Name() == name })
	}
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, message := range messages {
		descriptors, _ := unix.ParseUnixRights(&message)
		for _, fd := range descriptors {
			if slices.Contains(lines, "FDSTORE=1") {
				// systemd promises no order.
				s.kept = slices.Insert(s.kept, 0, os.NewFile(uintptr(fd), name))
			} else {
				_ = unix.Close(fd)
			}
		}
	}
}

func (s *Store) remove(unwanted func(*os.File) bool) {
	s.kept = slices.DeleteFunc(s.kept, func(file *os.File) bool { return unwanted(file) && file.Close() == nil })
}

func hungUp(file *os.File) bool {
	poll := []unix.PollFd{{Fd: int32(file.Fd())}}
	_, _ = unix.Poll(poll, 0)
	return poll[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0
}

// Files returns a copy of each descriptor that is kept and has not been hung up, under its name.
func (s *Store) Files() (copies []*os.File) {
	s.with(func() {
		s.remove(hungUp)
		for _, file := range s.kept {
			fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			if err != nil {
				s.t.Fatal(err)
			}
			copies = append(copies, os.NewFile(uintptr(fd), file.Name()))
		}
	})
	return copies
}

// Release closes all descriptors, as systemd does when the service is stopped.
func (s *Store) Release() { s.with(func() { s.remove(func(*os.File) bool { return true }) }) }

// Start starts cmd as the service's next process.
func (s *Store) Start(cmd *exec.Cmd) error {
	var names []string
	cmd.ExtraFiles = s.Files()
	for _, file := range cmd.ExtraFiles {
		defer file.Close()
		names = append(names, file.Name())
	}
	cmd.Env = append(cmd.Environ(),
		"NOTIFY_SOCKET="+s.Socket, fmt.Sprint("LISTEN_FDS=", len(names)), "LISTEN_FDNAMES="+strings.Join(names, ":"))
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `export LISTEN_PID=$$; exec "$@"`, "sh"}, cmd.Args...)
	return cmd.Start()
}
