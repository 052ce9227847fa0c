package main

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve"
	"github.com/stowage/stowage/internal/standalone"
	"github.com/stowage/stowage/provider"
)

// These hidden flags make serve one of the keeper's children.
const workerFlag, tunnelFlag = "worker", "tunnel"

type serveFlags struct {
	options serve.Options
	dirs    dirFlags
	log     logFlags
	worker  bool
	tunnel  bool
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
stowage reload. Under its systemd unit the subscriptions also outlast a restart
or a crash of serve itself. To stop it under load, run stowage drain first.

State and mounts are kept in --state-dir, so deleting the agent's work directory
loses none of them.`,
		Example: `  stowage serve --agent http://127.0.0.1:5051 --work-dir /var/lib/mesos \
    --config-dir /etc/stowage/providers --profiles /etc/stowage/profiles.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if f.options.Log, err = f.log.logger(cmd); err != nil {
				return err
			}
			if f.tunnel {
				return serve.Tunnel(cmd.Context(), f.options)
			}
			if f.options.WorkDir, err = f.locate(); err != nil {
				return err
			}
			if f.worker {
				return serve.Work(cmd.Context(), f.options)
			}
			return serve.Keep(cmd.Context(), f.options, childArgs(cmd, workerFlag), childArgs(cmd, tunnelFlag))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.options.Agent, "agent", "http://127.0.0.1:5051", "`URL` of the Mesos agent on this host")
	f.dirs.bind(cmd)
	flags.StringVar(&f.options.ConfigDir, "config-dir", "", "`DIR` with one provider config in each file")
	flags.StringVar(&f.options.Profiles, "profiles", "", "`path or URL` of the disk profiles")
	flags.DurationVar(&f.options.ProfilesPoll, "profiles-poll", 10*time.Second,
		"time between fetches of the profiles; 0 fetches them once")
	access.Bind(cmd, &f.options.JWTSecretKey, "jwt-secret-key",
		"`file` that is the agent's --jwt_secret_key, for launching plugin containers")
	flags.BoolVar(&f.worker, workerFlag, false, "")
	_ = flags.MarkHidden(workerFlag)
	flags.BoolVar(&f.tunnel, tunnelFlag, false, "")
	_ = flags.MarkHidden(tunnelFlag)
	flags.BoolVar(&f.standalone, standalone.ServeFlag, false, "")
	_ = flags.MarkHidden(standalone.ServeFlag)
	_ = cmd.MarkFlagRequired("work-dir")
	_ = cmd.MarkFlagRequired("config-dir")
	f.options.Listen.Bind(cmd, "unix://STATE_DIR/stowage/admin.sock")
	f.options.Access.BindMesos(cmd)
	f.options.Devices.Bind(cmd)
	bindKeepTrash(cmd, &f.options.KeepTrash)
	f.log.bind(cmd)
	return cmd
}

func bindKeepTrash(cmd *cobra.Command, keep *time.Duration) {
	cmd.Flags().
		DurationVar(keep, "keep-trash", provider.DefaultKeepTrash, "how long a deleted volume stays in the trash, from which it can be brought back")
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

// childArgs are this process's own, and the child's flag, which must not come after a closing "--".
func childArgs(cmd *cobra.Command, flag string) []string {
	args := os.Args[1:]
	if cmd.ArgsLenAtDash() >= 0 {
		args = args[:len(args)-1]
	}
	return append(slices.Clone(args), "--"+flag)
}
