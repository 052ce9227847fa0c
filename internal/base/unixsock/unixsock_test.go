package unixsock

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestSocketIsPrivateAndReachable(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	for _, dir := range []string{"short", strings.Repeat("long", 50)} {
		path := filepath.Join(t.TempDir(), dir, "admin.sock")
		l, err := Listen(path)
		if err != nil {
			t.Fatal(err)
		}
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the socket is %v, %v", info, err)
		}
		if _, err := Listen(path); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("a second listener got %v", err)
		}
		conn, err := Dial(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(conn.Close(), l.Close()); err != nil {
			t.Error(err)
		}
		if _, err := Dial(t.Context(), path); !errors.Is(err, os.ErrNotExist) || !strings.Contains(err.Error(), path) {
			t.Errorf("after closing: %v", err)
		}
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	if err := os.WriteFile(path, []byte("data"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Listen(path); err == nil || !strings.Contains(err.Error(), "not a socket") {
		t.Errorf("over a file: %v", err)
	}
	if data, _ := os.ReadFile(path); string(data) != "data" {
		t.Errorf("the file now holds %q", data)
	}

	path += "2"
	killed, err := Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	_ = killed.(*listener).Listener.Close()
	l, err := Listen(path)
	if err != nil {
		t.Fatal("over a stale socket: ", err)
	}
	defer l.Close()
	if got := l.Addr().(*net.UnixAddr).Name; got != path {
		t.Errorf("it listens on %s", got)
	}
}

func TestClosingLeavesASuccessorsSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	first, err := Listen(path)
	if err != nil || os.Remove(path) != nil {
		t.Fatal(err)
	}
	second, err := Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	_ = first.Close()
	if _, err := os.Stat(path); err != nil {
		t.Error(err)
	}
}
