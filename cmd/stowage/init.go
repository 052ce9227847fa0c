package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/client/setup"
)

func newInitCommand() *cobra.Command {
	var f setupFlags
	var lifetime lifetimeFlag
	cmd := &cobra.Command{
		Use:     "init --master URL",
		Short:   "Set up the first host of a cluster, and the scheduler",
		GroupID: groupHosts,
		Long: `Set up the first host: a provider, a profile, the cluster's certificate authority, a config
for commands, and the units of stowage serve and the scheduler. Then run stowage doctor.

It finds the agent on this machine, and says what it will write. It can be run again, and
remembers its flags. Add further hosts with stowage host add and stowage join.`,
		Example: "  sudo stowage init --master http://master:5050 --pool /data/stowage",
		Args:    argsLike(0, 0),
	}
	f.bind(cmd)
	lifetime.bind(cmd)
	flags := cmd.Flags()
	access.Bind(cmd, &f.role, "role", "Mesos `role` that holds the volumes, by default storage")
	flags.StringVar(&f.wanted.Host, "host", "", "`name` of the agent, if this machine has several")
	flags.StringVar(&f.wanted.Address, "address", "", "`hostname or IP` at which others reach this host (default: the agent's IP)")
	flags.Uint16Var(&f.wanted.SchedulerPort, "scheduler-port", 0,
		fmt.Sprintf("`port` of the scheduler's API (default %d)", setup.DefaultSchedulerPort))
	cmd.RunE = suggestSudo(func(cmd *cobra.Command, _ []string) error {
		root, saved, err := f.load()
		if err != nil {
			return err
		}
		if f.master == "" {
			return errors.New("name the Mesos master, as every host reaches it: stowage init --master http://MASTER:5050")
		}
		request, err := f.request(cmd, root, saved)
		if err != nil {
			return err
		}
		if request.Lifetime, err = lifetime.get(); err != nil {
			return err
		}
		return f.call(cmd, func(ctx context.Context, call *clientCall) error {
			plan, err := setup.Init(ctx, call.cluster, request)
			if err != nil {
				return err
			}
			return f.carryOut(ctx, call, plan)
		})
	})
	return cmd
}
