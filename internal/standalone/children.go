package standalone

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/standalone/process"
)

const (
	childGrace = 10 * time.Second
	// A child that lasted this long is restarted without delay.
	steadyAfter = 10 * time.Second
)

// ServeFlag tells stowage serve to keep its stores in the work directory.
const ServeFlag = "standalone"

// RunsServe reports whether a process is the stowage serve of the standalone in workDir.
func RunsServe(workDir string, pid int) bool {
	recorded, _ := os.ReadFile(PIDFile(workDir, "serve"))
	return string(recorded) == fmt.Sprintln(pid)
}

func (h *host) serveArgs() []string {
	return slices.Concat([]string{
		"--agent", h.url(), "--work-dir", h.WorkDir, "--config-dir", providersDir(h.WorkDir),
		"--profiles", profilesFile(h.WorkDir), "--profiles-poll", "2s", "--" + ServeFlag,
	}, h.LogArgs, h.ServeArgs)
}

func (h *host) schedulerArgs() []string {
	return append(
		[]string{"--master", h.earlyURL(), "--role", schedulerRole(), "--work-dir", filepath.Join(h.WorkDir, "scheduler")},
		h.LogArgs...)
}

func schedulerRole() string { return cmp.Or(os.Getenv("STOWAGE_ROLE"), framework.DefaultRole) }

// supervise keeps a stowage command running until the returned function stops it.
// An earlier run's children are gone by now, and their locks with them.
func (h *host) supervise(command string, args []string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		delays := backoff.Delays{First: 100 * time.Millisecond, Limit: 5 * time.Second}
		for {
			started := time.Now()
			if h.runChild(ctx, command, args); time.Since(started) > steadyAfter {
				delays.Reset()
			}
			if delays.Wait(ctx) != nil {
				return
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func (h *host) runChild(ctx context.Context, command string, args []string) {
	log := h.Log.WithField("process", command)
	cmd := exec.Command(h.executable, append([]string{command}, args...)...)
	cmd.Stdout, cmd.Stderr = h.Output, h.Output
	// Hide the service manager's socket from the child, since only this process may report readiness.
	cmd.Env = append(os.Environ(), "NOTIFY_SOCKET=")
	child, err := h.runner.Start(process.Spec{Name: command, Cmd: cmd, Tied: true})
	if err != nil {
		log.WithError(err).Error("cannot start")
		return
	}
	log.WithField("pid", child.PID).Info("started")
	pidFile := PIDFile(h.WorkDir, command)
	if err := durable.WriteFile(pidFile, fmt.Appendln(nil, child.PID), 0o644); err != nil {
		log.WithError(err).Warn("cannot write the PID file")
	}
	defer os.Remove(pidFile)
	select {
	case <-child.Done():
		log.Warnf("ended with %s, and will be restarted", cmd.ProcessState)
	case <-ctx.Done():
		child.Stop(childGrace)
	}
}

// PIDFile holds the PID of the child that runs a command, serve or scheduler.
func PIDFile(workDir, command string) string {
	return filepath.Join(workDir, "standalone", command+".pid")
}
