package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/scheduler"
)

func newSchedulerCommand() *cobra.Command {
	var options scheduler.Options
	var client clientFlags
	var logging logFlags
	cmd := &cobra.Command{
		Use:     "scheduler --work-dir DIR",
		Short:   "Run the framework that keeps stateful sets and NFS servers running",
		GroupID: groupDaemons,
		Long: `Run the framework that keeps stateful sets and NFS servers running.

Run one for each role, on any host. Tasks run on while it is stopped. Client commands
find it through the master; from other hosts they need a TCP address in --listen.

A scheduler that another one has replaced refuses to start, since its specs may be out of date.`,
		Example: "  stowage scheduler --master http://master:5050 --work-dir /var/lib/stowage-scheduler",
		Args:    cobra.NoArgs,
	}
	flags := cmd.Flags()
	client.bindMaster(cmd)
	flags.StringVar(&client.role, "role", cmp.Or(os.Getenv("STOWAGE_ROLE"), framework.DefaultRole),
		"Mesos `role` that holds the volumes (env STOWAGE_ROLE)")
	flags.StringVar(&options.WorkDir, "work-dir", "", "`directory` under which the specs and the framework's ID are kept")
	flags.StringVar(&options.Binary, "agent-binary", "",
		"`path` of stowage on the agents, which NFS servers run (default: the path of this program)")
	flags.BoolVar(&options.TakeOver, "take-over", false,
		"start although another scheduler has replaced this one; nothing changes until the specs are applied again")
	client.config.bind(cmd)
	client.access.BindMesos(cmd)
	client.access.BindAdmin(cmd)
	options.Listen.Bind(cmd, "unix://WORK_DIR/stowage/scheduler.sock")
	logging.bind(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if options.WorkDir == "" {
			return errors.New("--work-dir is required: it is where the specs are kept")
		}
		if options.Binary == "" {
			if options.Binary, err = os.Executable(); err != nil {
				return err
			}
		}
		if !filepath.IsAbs(options.Binary) {
			return fmt.Errorf("--agent-binary %s is not an absolute path", options.Binary)
		}
		if options.Log, err = logging.logger(cmd); err != nil {
			return err
		}
		if options.Cluster, err = client.connect(); err != nil {
			return err
		}
		return scheduler.Run(cmd.Context(), options)
	}
	return cmd
}
