package main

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
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/footprint"
	"github.com/stowage/stowage/internal/serve/keeper"
	"github.com/stowage/stowage/internal/serve/worker"
	"github.com/stowage/stowage/internal/standalone"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
	"github.com/stowage/stowage/provider"
)

func init() { register(newServeCommand) }

const workerFlag = "worker"

// The keeper only copies bytes, and each provider's tasks take turns, so more threads would only cost CPU and memory.
const keeperThreads, workerThreads = 1, 4

// keeperHeapGrowth would cost the worker, whose heap is larger, a quarter more CPU.
const keeperHeapGrowth = 50

type serveFlags struct {
	options worker.Options
	dirs    dirFlags
	listen  node.ListenOptions
	log     logFlags
	worker  bool
	// standalone means that stowage standalone runs this serve.
	standalone bool
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:     "serve --work-dir DIR --config-dir DIR --profiles PATH_OR_URL",
		GroupID: groupDaemons,
		Short:   "Run the storage resource providers of one Mesos agent",
		Long: `Run one storage resource provider for each file in --config-dir.

The process that you start holds the subscriptions to the agent. The providers
run in its child, which it restarts after a crash, and replaces on SIGHUP or
stowage reload. To stop it under load, run stowage drain first.

State and mounts are kept in --state-dir, so deleting the agent's work directory
loses none of them.`,
		Example: `  stowage serve --agent http://127.0.0.1:5051 --work-dir /var/lib/mesos \
    --config-dir /etc/stowage/providers --profiles /etc/stowage/profiles.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if f.options.Log, err = f.log.logger(cmd); err != nil {
				return err
			}
			if f.options.WorkDir, err = f.locate(); err != nil {
				return err
			}
			go footprint.Keep(cmd.Context())
			if f.worker {
				footprint.LimitThreads(workerThreads)
				return f.work(cmd.Context())
			}
			footprint.LimitThreads(keeperThreads)
			footprint.LimitHeapGrowth(keeperHeapGrowth)
			return f.keep(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.options.Agent, "agent", "http://127.0.0.1:5051", "`URL` of the Mesos agent on this host")
	f.dirs.bind(cmd)
	flags.StringVar(&f.options.ConfigDir, "config-dir", "", "`DIR` with one provider config in each file")
	flags.StringVar(&f.options.Profiles, "profiles", "", "`path or URL` of the disk profiles")
	flags.DurationVar(&f.options.ProfilesPoll, "profiles-poll", 10*time.Second, "time between fetches of the profiles; 0 fetches them once")
	flags.StringVar(&f.options.JWTSecretKey, "jwt-secret-key", "", "`file` that is the agent's --jwt_secret_key, for launching plugin containers")
	flags.BoolVar(&f.worker, workerFlag, false, "")
	_ = flags.MarkHidden(workerFlag)
	flags.BoolVar(&f.standalone, standalone.ServeFlag, false, "")
	_ = flags.MarkHidden(standalone.ServeFlag)
	_ = cmd.MarkFlagRequired("work-dir")
	_ = cmd.MarkFlagRequired("config-dir")
	f.listen.Bind(cmd, "unix://STATE_DIR/stowage/admin.sock")
	f.options.Access.BindMesos(cmd)
	f.options.Devices.Bind(cmd)
	bindKeepTrash(cmd, &f.options.KeepTrash)
	f.log.bind(cmd)
	return cmd
}

func bindKeepTrash(cmd *cobra.Command, keep *time.Duration) {
	cmd.Flags().DurationVar(keep, "keep-trash", provider.DefaultKeepTrash, "how long a deleted volume stays in the trash, from which it can be brought back")
}

func checkKeepTrash(keep time.Duration) error {
	if keep <= 0 {
		return fmt.Errorf("--keep-trash %s must be more than 0; stowage volume rm --purge erases a volume at once", keep)
	}
	return nil
}

func (f *serveFlags) locate() (workdir.Dir, error) {
	if f.dirs.work == "" {
		return workdir.Dir{}, errors.New("--work-dir is empty: give the agent's work directory")
	}
	dir, err := f.dirs.locate()
	// After a reload, the keeper may be the child of a standalone that is older than the flag.
	if err == nil && (f.standalone || f.worker && standalone.RunsServe(dir.Work(), os.Getppid())) {
		dir = dir.Standalone()
	}
	return dir, err
}

func (f *serveFlags) work(ctx context.Context) error {
	link, err := keeper.Inherit()
	if err != nil {
		return err
	}
	if f.options.WorkDir, err = f.options.WorkDir.MoveOut(); err != nil {
		return err
	}
	return worker.Run(ctx, f.options, link)
}

// check finds the mistakes that would otherwise show only as a worker that keeps crashing.
func (f *serveFlags) check() (*mesos.Client, error) {
	if _, err := os.ReadDir(f.options.ConfigDir); err != nil {
		return nil, fmt.Errorf("--config-dir: %w", err)
	}
	if f.options.ProfilesPoll < 0 {
		return nil, fmt.Errorf("--profiles-poll %s is negative; 0 fetches the profiles once", f.options.ProfilesPoll)
	}
	if key := f.options.JWTSecretKey; key != "" {
		if _, err := f.options.Access.Containers(key, ""); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(profiles.CheckSource(f.options.Profiles), f.listenIn(f.options.WorkDir).Check(), f.options.Devices.Check(), checkKeepTrash(f.options.KeepTrash)); err != nil {
		return nil, err
	}
	transport, err := f.options.Access.Mesos()
	if err != nil {
		return nil, err
	}
	agent, err := mesos.NewClient(f.options.Agent, transport)
	if err != nil {
		return nil, fmt.Errorf("--agent: %w", err)
	}
	return agent, nil
}

func (f *serveFlags) listenIn(dir workdir.Dir) node.ListenOptions {
	options := f.listen
	options.Address = cmp.Or(options.Address, "unix://"+dir.AdminSocket())
	return options
}

func (f *serveFlags) keep(ctx context.Context) error {
	agent, err := f.check()
	if err != nil {
		return err
	}
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	dir, unlock, err := f.options.WorkDir.Occupy()
	if err != nil {
		return err
	}
	defer unlock()
	if store, err := checkpoint.OpenReadOnly(dir.ProfileStore()); err == nil {
		_ = store.Close()
	} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, checkpoint.ErrLocked) {
		return worker.Explain(err)
	}
	listener, err := node.Listen(f.listenIn(dir))
	if err != nil {
		return err
	}
	k := keeper.New(keeper.Config{
		Agent: agent, Binary: invokedAs(binary), WorkerArgs: append(os.Args[1:], "--"+workerFlag),
		WorkerSocket: dir.WorkerSocket(), AdminAddress: listener.Address(), Log: f.options.Log,
	})
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	// A log reader that goes away must not take the subscriptions with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return k.Run(ctx) })
	group.Go(func() error { return listener.Serve(ctx, k.Handler()) })
	group.Go(func() error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-hangups:
				if err := k.Reload(ctx); err != nil {
					f.options.Log.WithError(err).Error("The reload failed")
				}
			}
		}
	})
	return group.Wait()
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
