package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/serve"
	"github.com/stowage/stowage/internal/serve/worker"
	"github.com/stowage/stowage/internal/standalone"
)

func newStandaloneCommand() *cobra.Command {
	var (
		options   standalone.Options
		logging   logFlags
		capacity  size.Bytes
		devices   worker.DeviceOptions
		keepTrash time.Duration
	)
	cmd := &cobra.Command{
		Use:     "standalone",
		GroupID: groupDaemons,
		Short:   "Run everything on one host, without Mesos",
		Long: `Stand in for a Mesos master and agent on one host, and run the provider, the built-in
plugin and the scheduler. The provider's config and profiles are in config/ under the work
directory, and may be edited. Volumes are mounted in WORK_DIR.stowage while it runs.

It listens on loopback, and serves only this user and root. Anyone else whom you admit can run
commands as this user.`,
		Example: `  stowage standalone
  stowage standalone --work-dir /srv/stowage --capacity 100GiB`,
		Args: argsLike(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Log, err = logging.logger(cmd); err != nil {
				return err
			}
			options.Output = cmd.ErrOrStderr()
			options.LogArgs = []string{"--log-level", logging.level, "--log-format", logging.format}
			for _, name := range []string{"device-scope", "discover-interval", "keep-trash"} {
				if flag := cmd.Flags().Lookup(name); flag.Changed {
					options.ServeArgs = append(options.ServeArgs, "--"+name+"="+flag.Value.String())
				}
			}
			if cmd.Flags().Changed("capacity") {
				if capacity <= 0 {
					return errors.New("--capacity must be more than 0: leave it out for the default")
				}
				options.PluginArgs = append(options.PluginArgs, fmt.Sprintf("--capacity=%dB", capacity))
			}
			if err := errors.Join(devices.Check(), serve.CheckKeepTrash(keepTrash)); err != nil {
				return err
			}
			if options.WorkDir == "" {
				return errors.New("there is no home directory to keep state in: give --work-dir")
			}
			// Stop in order when the terminal closes, unless nohup has set SIGHUP to be ignored.
			ctx, stop := cmd.Context(), func() {}
			if !signal.Ignored(syscall.SIGHUP) {
				ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
			}
			defer stop()
			// Survive a closed log pipe, since dying of it would leave volumes mounted.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			return standalone.Run(ctx, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:5050", "loopback `address` to listen on; port 0 picks a free one")
	flags.StringVar(&options.WorkDir, "work-dir", standalone.DefaultWorkDir(),
		"`directory` for state, sandboxes and volumes")
	flags.StringSliceVar(&options.AllowUsers, "allow-user", nil,
		"also serve this local `user`, by name or number; may be repeated")
	flags.BoolVar(&options.AllowAllUsers, "allow-all-users", false, "serve every local user")
	flags.BoolVar(&options.NoProvider, "no-provider", false, "run neither the provider nor the scheduler")
	flags.Var(&capacity, "capacity", "most space that volumes may take, as a `size` such as 100GiB; it is remembered "+
		"(default: four fifths of the space that is free at the first start)")
	devices.Bind(cmd)
	bindKeepTrash(cmd, &keepTrash)
	for _, name := range []string{"capacity", "device-scope", "discover-interval", "keep-trash"} {
		cmd.MarkFlagsMutuallyExclusive("no-provider", name)
	}
	logging.bind(cmd)
	return cmd
}
