// Package serve is the daemon of one agent's host. It runs as two processes: the keeper, which
// holds the subscriptions and the admin API's listener, and its child, the worker, which runs the providers.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/keeper"
	"github.com/stowage/stowage/internal/serve/worker"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
)

// The keeper only copies bytes, and each provider's tasks take turns. On a host
// with many cores, a thread for each would only take CPU and memory from the tasks.
const keeperThreads, workerThreads = 1, 4

// Options are the flags of stowage serve.
type Options struct {
	worker.Options
	Listen node.ListenOptions
}

// Work is the worker process.
func Work(ctx context.Context, options Options) error {
	limitThreads(workerThreads)
	link, err := keeper.Inherit()
	if err != nil {
		return err
	}
	if options.WorkDir, err = options.WorkDir.MoveOut(); err != nil {
		return err
	}
	options.Peers = options.Listen.PeerTransport
	return worker.Run(ctx, options.Options, link)
}

// Keep is the keeper process. With workerArgs this program must call Work, and with tunnelArgs Tunnel,
// with the same options.
func Keep(ctx context.Context, options Options, workerArgs, tunnelArgs []string) error {
	limitThreads(keeperThreads)
	agent, err := options.check()
	if err != nil {
		return err
	}
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	dir, unlock, err := options.WorkDir.Occupy()
	if err != nil {
		return err
	}
	defer unlock()
	if store, err := checkpoint.OpenReadOnly(dir.ProfileStore()); err == nil {
		_ = store.Close()
	} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, checkpoint.ErrLocked) {
		return worker.Explain(err)
	}
	handover, err := options.handover(dir, tunnelArgs)
	if err != nil {
		return err
	}
	listener, err := node.Listen(options.listenIn(dir))
	if err != nil {
		return err
	}
	k := keeper.New(keeper.Config{
		Agent: agent, Binary: invokedAs(binary), WorkerArgs: workerArgs, Handover: handover,
		WorkerSocket: dir.WorkerSocket(), AdminAddress: listener.Address(), Log: options.Log,
	})
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	// A log reader that goes away must not take the subscriptions with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return errlist.Together(ctx, k.Run,
		func(ctx context.Context) error { return listener.Serve(ctx, k.Handler()) },
		func(ctx context.Context) error { k.ReloadOn(ctx, hangups); return nil },
	)
}

// check finds the mistakes that would otherwise show only as a worker that keeps crashing.
func (o Options) check() (*mesos.Client, error) {
	var mistakes []error
	if _, err := os.ReadDir(o.ConfigDir); err != nil {
		mistakes = append(mistakes, fmt.Errorf("--config-dir: %w", err))
	}
	if o.ProfilesPoll < 0 {
		mistakes = append(mistakes,
			fmt.Errorf("--profiles-poll %s is negative; 0 fetches the profiles once", o.ProfilesPoll))
	}
	transport, err := o.Access.Mesos()
	if err == nil && o.JWTSecretKey != "" {
		_, err = o.Access.Containers(o.JWTSecretKey, "")
	}
	mistakes = append(mistakes, err,
		profiles.CheckSource(o.Profiles), o.listenIn(o.WorkDir).Check(), o.Devices.Check(), CheckKeepTrash(o.KeepTrash))
	agent, err := mesos.NewClient(o.Agent, transport)
	if err != nil {
		mistakes = append(mistakes, fmt.Errorf("--agent: %w", err))
	}
	return agent, errlist.Of(mistakes...)
}

// CheckKeepTrash checks the value of --keep-trash.
func CheckKeepTrash(keep time.Duration) error {
	if keep <= 0 {
		return fmt.Errorf("--keep-trash %s must be more than 0; stowage volume rm --purge erases a volume at once", keep)
	}
	return nil
}

func (o Options) listenIn(dir workdir.Dir) node.ListenOptions {
	o.Listen.Address = cmp.Or(o.Listen.Address, "unix://"+dir.AdminSocket())
	return o.Listen
}

// limitThreads caps the threads that run Go code at once, unless GOMAXPROCS is set.
func limitThreads(most int) {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > most {
		runtime.GOMAXPROCS(most)
	}
}

// invokedAs prefers the path by which the program was run, so that an upgrade that moves a link is seen.
func invokedAs(binary string) string {
	path, err := exec.LookPath(os.Args[0])
	if err != nil {
		return binary
	}
	path, _ = filepath.Abs(path)
	named, _ := os.Stat(path)
	if running, _ := os.Stat(binary); os.SameFile(named, running) {
		return path
	}
	return binary
}
