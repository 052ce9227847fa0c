// Package nfs runs NFS-Ganesha over the volumes of one task: it writes the
// configuration, supervises the server and its private bus, and changes client
// rules while they run.
package nfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/child"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/spec/nfsspec"
)

const (
	startLimit = time.Minute
	busLimit   = 10 * time.Second
	// After this many runs in a row that end within shortRun, the task gives up, so that the scheduler backs off and ps tells.
	maxShortRuns = 3
	shortRun     = 10 * time.Second
)

// Server is the task of one NFS server.
type Server struct {
	Settings nfsspec.Settings
	// Sandbox holds each volume at its VolumePath.
	Sandbox, StateDir string
	// Output takes what Ganesha and the bus write.
	Output io.Writer
	Log    logrus.FieldLogger

	ganesha, busDaemon string
	release            release
	identity           uuid.UUID
	requests           chan request
	// pending is a request that is answered once Ganesha has restarted with its rules.
	pending *request
}

type request struct {
	sealed []byte
	answer chan error
}

// Run serves until ctx ends, or until Ganesha fails again and again.
func (s *Server) Run(ctx context.Context) (err error) {
	if err := s.Settings.Validate(); err != nil {
		return err
	}
	if s.ganesha, err = findProgram("ganesha.nfsd"); err != nil {
		return err
	}
	if s.release, err = checkRelease(ctx, s.ganesha); err != nil {
		return err
	}
	if s.busDaemon, err = findProgram("dbus-daemon"); err != nil {
		return err
	}
	recovery := filepath.Join(s.StateDir, "recovery")
	if err := durable.MkdirAll(recovery, 0o700); err != nil {
		return err
	}
	if s.identity, err = loadIdentity(s.StateDir); err != nil {
		return err
	}
	defer s.listenForRules()()

	result := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with this goroutine, and its mount namespace with it.
		runtime.LockOSThread()
		if err := isolate(s.Settings.Exports, s.Sandbox, recovery, []string{s.ganesha, s.busDaemon}); err != nil {
			result <- err
			return
		}
		result <- s.supervise(ctx)
	}()
	return <-result
}

func (s *Server) supervise(ctx context.Context) error {
	for shortRuns := 0; ; {
		began := time.Now()
		err := s.serve(ctx)
		if shortRuns++; time.Since(began) > shortRun || s.pending != nil {
			shortRuns = 0
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // The programs were asked to stop.
		}
		if _, atStart := errors.AsType[startError](err); atStart || shortRuns >= maxShortRuns {
			return err
		}
		s.Log.WithError(err).Warn("restarting Ganesha and its bus")
	}
}

// startError is a failure to start, which another try would not mend.
type startError struct{ error }

func (e startError) Unwrap() error { return e.error }

// serve runs the bus and Ganesha until either ends. They restart together, as Ganesha never reconnects to a bus.
func (s *Server) serve(ctx context.Context) error {
	const busFile = privateDir + "/bus.conf"
	if err := errors.Join(s.writeConfig(), os.WriteFile(busFile, []byte(busConfig), 0o600),
		durable.Remove(busSocket)); err != nil {
		return startError{err}
	}
	busDaemon, err := startProcess(s.Output, s.busDaemon, "--nofork", "--nopidfile", "--nosyslog", "--config-file="+busFile)
	if err != nil {
		return startError{err}
	}
	defer busDaemon.Stop(stopPatience)
	var manager *bus
	if err := await(ctx, busDaemon, func(context.Context) (err error) {
		manager, err = dialBus()
		return err
	}); err != nil {
		return startError{err}
	}
	defer manager.Close()
	ganesha, err := startProcess(s.Output, s.ganesha, "-F", "-L", "STDERR", "-N", s.Settings.GaneshaLogLevel(), "-f",
		configFile, "-p", privateDir+"/ganesha.pid")
	if err != nil {
		return startError{err}
	}
	defer ganesha.Stop(stopPatience)
	if err := s.awaitExports(ctx, ganesha, manager); err != nil {
		return startError{err}
	}
	s.Log.WithField("pid", ganesha.Process.Pid).Infof("Ganesha serves on port %d", s.Settings.Port)
	if s.pending != nil {
		s.pending.answer <- nil
		s.pending = nil
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-busDaemon.Done:
			return ended(busDaemon)
		case <-ganesha.Done:
			return ended(ganesha)
		case r := <-s.requests:
			if err := s.change(ctx, manager, r); err != nil {
				s.pending = &r
				return err
			}
		}
	}
}

func (s *Server) writeConfig() error {
	config, err := configOf(s.Settings, s.identity, s.release)
	if err != nil {
		return err
	}
	return os.WriteFile(configFile, []byte(config), 0o600)
}

// await repeats a check until it passes, unless the process ends first.
func await(ctx context.Context, p *child.Process, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for delays := (backoff.Delays{First: 5 * time.Millisecond, Limit: 100 * time.Millisecond}); ; {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.Done:
			return ended(p)
		case <-ctx.Done():
			return fmt.Errorf("%s did not come up: %w", filepath.Base(p.Path), err)
		case <-time.After(delays.Next()):
		}
	}
}

func (s *Server) awaitExports(ctx context.Context, ganesha *child.Process, manager *bus) error {
	err := await(ctx, ganesha, manager.ping)
	for _, export := range s.Settings.Exports {
		if err == nil {
			err = manager.verify(ctx, export)
		}
	}
	if err != nil && ctx.Err() == nil && !hasVFS(s.ganesha) {
		return fmt.Errorf("%w (%w)", ErrNotInstalled, err)
	}
	return err
}

// change answers a request, or else returns why Ganesha must restart for its rules to hold.
func (s *Server) change(ctx context.Context, manager *bus, r request) error {
	next, err := updated(s.Settings, r.sealed)
	if err != nil {
		r.answer <- err
		return nil
	}
	before := s.Settings.Exports
	s.Settings = next
	if err := s.writeConfig(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, busLimit)
	defer cancel()
	for _, export := range next.Exports {
		if slices.ContainsFunc(before, func(old nfsspec.Export) bool {
			return old.ID == export.ID && slices.Equal(grantsOf(old), grantsOf(export))
		}) {
			continue
		}
		if err := errors.Join(manager.update(ctx, export), manager.verify(ctx, export)); err != nil {
			return err
		}
		s.Log.Infof("the new client rules of %s are in force", export.Path)
	}
	r.answer <- nil
	return nil
}

// listenForRules returns the function that stops listening. Failing to listen is not fatal: the scheduler then restarts the task for each change.
func (s *Server) listenForRules() (stop func()) {
	s.requests = make(chan request)
	if s.Settings.Control == "" {
		return func() {}
	}
	listener, err := net.Listen("tcp", s.Settings.Control)
	if err != nil {
		s.Log.WithError(err).Warn("cannot listen for new client rules, so each change will restart the server")
		return func() {}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+rulesRoute, s.takeRules)
	server := &http.Server{Handler: mux, ReadTimeout: busLimit, MaxHeaderBytes: 4 << 10}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }
}

func (s *Server) takeRules(w http.ResponseWriter, r *http.Request) {
	sealed, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxUpdateBytes))
	if err == nil {
		answer := make(chan error, 1)
		select {
		case s.requests <- request{sealed, answer}:
		case <-r.Context().Done():
			return
		}
		select {
		case err = <-answer:
		case <-r.Context().Done():
			return
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
