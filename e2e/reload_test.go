package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func TestAReloadRunsTheNewBinaryOrKeepsTheOld(t *testing.T) {
	t.Parallel()
	h := startHost(t, "256MiB")
	// A second serve, without providers, whose binary the test can replace.
	h.dir = workdir.At(filepath.Join(h.Dir, "other"))
	var err error
	h.admin, err = node.NewClient("unix://"+h.dir.AdminSocket(), nil)
	h.check(err)
	binary, marker := filepath.Join(h.Dir, "installed"), filepath.Join(h.Dir, "upgraded")
	install := func(content string) {
		h.check(os.Chmod(h.WriteFile("next", content), 0o755))
		h.check(os.Rename(filepath.Join(h.Dir, "next"), binary))
	}
	original, err := os.ReadFile(testcluster.Binary(t))
	h.check(err)
	install(string(original))
	systemd, err := net.ListenPacket("unixgram", filepath.Join(h.Dir, "notify"))
	h.check(err)
	defer systemd.Close()
	serve := exec.CommandContext(t.Context(), binary, "serve", "--agent", h.Nodes[0].URL, "--work-dir", h.dir.Work(),
		"--config-dir", t.TempDir())
	serve.Env = append(os.Environ(), "NOTIFY_SOCKET="+systemd.LocalAddr().String(), "WATCHDOG_USEC=4000000")
	h.check(serve.Start())
	for _, want := range []string{"READY=1", "WATCHDOG=1"} {
		got := make([]byte, 100)
		h.check(systemd.SetReadDeadline(time.Now().Add(time.Minute)))
		if n, _, err := systemd.ReadFrom(got); err != nil || string(got[:n]) != want {
			t.Fatalf("systemd was told %q (%v), want %s", got[:n], err, want)
		}
	}
	h.check(systemd.Close())
	pid := h.workerAfter(0)

	install("#!/bin/sh\nexit 3\n")
	if result := h.Try("reload",
		"--work-dir", h.dir.Work()); result.Code == 0 ||
		!strings.Contains(result.Stderr, "exit status 3") {
		t.Errorf("a reload into a broken binary gave %+v", result)
	}
	pid = h.workerAfter(pid)

	install("#!/bin/sh\ntouch " + marker + "\nexec " + testcluster.Binary(t) + " \"$@\"\n")
	h.check(syscall.Kill(pid, syscall.SIGKILL))
	pid = h.workerAfter(pid)
	if _, err := os.Stat(marker); err == nil {
		t.Error("a crash upgraded the worker")
	}
	h.check(serve.Process.Signal(syscall.SIGHUP))
	h.workerAfter(pid)
	if _, err := os.Stat(marker); err != nil {
		t.Error("SIGHUP did not run the new binary")
	}

	h.check(serve.Process.Signal(syscall.SIGTERM))
	h.check(serve.Wait())
}
