// Package standalone stands in for a Mesos master and agent on one host, and runs
// the provider and the scheduler beside them.
package standalone

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/base/loopback"
	"github.com/stowage/stowage/internal/standalone/api"
	"github.com/stowage/stowage/internal/standalone/engine"
	"github.com/stowage/stowage/internal/standalone/process"
	"github.com/stowage/stowage/internal/storage/plugin"
	"github.com/stowage/stowage/mesos"
)

const (
	firstPort, lastPort = 31000, 32000
	// leftoverGrace is how long the processes of a killed run get to stop by themselves.
	leftoverGrace = 3 * time.Second
)

// Options configure Run.
type Options struct {
	Listen  string
	WorkDir string
	// AllowUsers, by name or number, are served besides root and this user. AllowAllUsers serves everyone.
	AllowUsers    []string
	AllowAllUsers bool
	// NoProvider leaves out serve, the scheduler and their default files.
	NoProvider bool
	// PluginArgs go to the built-in plugin. None may hold a space.
	PluginArgs []string
	// LogArgs go to serve and the scheduler, ServeArgs to serve alone.
	LogArgs, ServeArgs []string
	Log                logrus.FieldLogger
	// Output takes the children's logs.
	Output io.Writer
}

// URLFile holds the address at which the standalone in workDir listens, while it does.
func URLFile(workDir string) string { return filepath.Join(workDir, "standalone", "url") }

// Run serves until ctx ends, and then stops all that it started.
func Run(ctx context.Context, options Options) error {
	address, err := listenAddress(options.Listen)
	if err != nil {
		return err
	}
	if err := plugin.CheckEnforcement(); err != nil && !options.NoProvider {
		options.Log.Warnf("New volumes are plain directories whose sizes are not enforced, because %v", err)
		options.PluginArgs = append(options.PluginArgs, "--directories")
	}
	callers := loopback.Callers{
		Command: "standalone", Everyone: options.AllowAllUsers, WayRound: "; with --allow-all-users it does not ask",
	}
	if err := callers.Allow(options.AllowUsers); err != nil {
		return err
	}
	if options.WorkDir, err = makeWorkDir(options.WorkDir); err != nil {
		return fmt.Errorf("--work-dir: %w", err)
	}
	storePath := Store(options.WorkDir).Path
	// A killed run holds its store and its port for a moment longer.
	var store *checkpoint.Store
	err = backoff.While(ctx, checkpoint.ErrLocked, func() (err error) {
		store, err = checkpoint.Open(storePath)
		return err
	})
	if errors.Is(err, checkpoint.ErrLocked) {
		return fmt.Errorf("another stowage standalone is running in %s", options.WorkDir)
	} else if err != nil {
		return err
	}
	defer store.Close()
	if err := engine.CheckFormat(store); err != nil {
		return fmt.Errorf("%s: %w", storePath, err)
	}
	_ = os.Remove(URLFile(options.WorkDir)) // A killed run leaves it.
	var listener *net.TCPListener
	err = backoff.While(ctx, unix.EADDRINUSE, func() (err error) {
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		return err
	})
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	defer listener.Close()

	h := &host{Options: options, callers: callers}
	if h.executable, err = os.Executable(); err != nil {
		return err
	}
	if h.address, err = netip.ParseAddrPort(listener.Addr().String()); err != nil {
		return err
	}
	resources, err := hostResources()
	if err != nil {
		return err
	}
	if h.runner, err = process.Recover(store, leftoverGrace, h.Log); err != nil {
		return fmt.Errorf("%s: %w", storePath, err)
	}
	hostname, _ := os.Hostname() // Without one, the address serves.
	h.engine, err = engine.New(engine.Config{
		WorkDir:   h.WorkDir,
		Hostname:  hostname,
		Address:   h.address,
		Resources: resources,
		Env:       h.containerEnv(),
		Store:     store,
		Runner:    h.runner,
		Log:       h.Log,
	})
	if err != nil {
		return fmt.Errorf("%s: %w", storePath, err)
	}
	// Only now is it certain that the directory is not a Mesos agent's.
	if !h.NoProvider {
		if err := h.releaseIfDeleted(); err != nil {
			return err
		}
	}
	return h.serve(ctx, listener)
}

// host is one run.
type host struct {
	Options
	callers    loopback.Callers
	executable string
	address    netip.AddrPort
	runner     *process.Runner
	engine     *engine.Engine
}

func (h *host) url() string { return "http://" + h.address.String() }

func (h *host) earlyURL() string { return h.url() + api.EarlyPrefix }

func (h *host) serve(ctx context.Context, listener net.Listener) (err error) {
	ready := make(chan struct{})
	server := h.callers.Server(api.Holding(h.engine, ready))
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() { fail(server.Serve(listener)) }()

	// The deferred steps run upwards: scheduler, tasks, provider, plugins, server, mounts.
	if !h.NoProvider {
		defer func() { err = errors.Join(err, Release(h.WorkDir)) }()
	}
	defer func() {
		const lastEvents = time.Second
		h.engine.Close()
		flushing, cancel := context.WithTimeout(context.Background(), lastEvents)
		defer cancel()
		_, _ = server.Shutdown(flushing), server.Close() // Whoever is still connected loses nothing.
	}()
	if !h.NoProvider {
		if err := writeDefaults(h.WorkDir); err != nil {
			return err
		}
		defer h.supervise("serve", h.serveArgs())()
		defer h.engine.StopTasks()
		defer h.supervise("scheduler", h.schedulerArgs())()
	}
	if err := durable.WriteFile(URLFile(h.WorkDir), []byte(h.url()+"\n"), 0o644); err != nil {
		return err
	}
	defer os.Remove(URLFile(h.WorkDir))
	h.Log.WithField("work_dir", h.WorkDir).Infof("listening on %s", h.url())
	if !h.NoProvider {
		if err := h.awaitChildren(ctx); err == nil {
			h.Log.Info("ready")
			h.Log.Infof("to see it all in a browser, run: stowage ui --master %s", h.url())
		} else if ctx.Err() == nil {
			h.Log.WithError(err).Warn("not everything has come up: see stowage status")
		}
	}
	close(ready)
	<-ctx.Done()
	h.Log.Info("stopping")
	if failure, ok := errors.AsType[*net.OpError](context.Cause(ctx)); ok {
		return failure
	}
	return nil
}

func listenAddress(listen string) (netip.AddrPort, error) {
	address, ok := loopback.ParseAddress(listen)
	if !ok {
		return address, fmt.Errorf("--listen %q: give a loopback address and a port, such as 127.0.0.1:5050: "+
			"standalone can tell who is calling only on this machine", listen)
	}
	return address, nil
}

// makeWorkDir returns the directory's path as the mount table spells it.
func makeWorkDir(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := durable.MkdirAll(filepath.Join(dir, "standalone"), 0o755); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func hostResources() ([]*mesos.Resource, error) {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return nil, err
	}
	ports := &mesos.Resource{Name: new("ports"), Type: mesos.Value_RANGES.Enum(), Ranges: &mesos.Value_Ranges{
		Range: []*mesos.Value_Range{{Begin: new(uint64(firstPort)), End: new(uint64(lastPort))}},
	}}
	memoryMB := float64(system.Totalram>>10) * float64(system.Unit) / (1 << 10)
	return []*mesos.Resource{
		mesos.Scalar("cpus", float64(runtime.NumCPU())),
		mesos.Scalar("mem", float64(int64(memoryMB))),
		ports,
	}, nil
}

// containerEnv passes on none of the environment but PATH. The default config reads the other variables.
func (h *host) containerEnv() []string {
	path := append([]string{filepath.Dir(h.executable)}, filepath.SplitList(os.Getenv("PATH"))...)
	path = append(path, "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
	return []string{
		"PATH=" + strings.Join(path, ":"), "STOWAGE_BIN=" + h.executable,
		"STOWAGE_POOL=" + poolDir(h.WorkDir), "STOWAGE_POOL_FLAGS=" + strings.Join(h.PluginArgs, " "),
	}
}
