package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/backups"
)

func newReplaceCommand() *cobra.Command {
	var flags clientFlags
	var force, wait, fromBackup bool
	var replacement backups.Replacement
	var policy string
	cmd := &cobra.Command{
		Use:     "replace MEMBER --force",
		Short:   "Start a member elsewhere, when its host is lost",
		GroupID: groupServices,
		Long: `Start a member elsewhere, when its host is lost.

A member whose host, provider or pool is out of reach waits for it, and returns to
its data by itself, also under a new agent ID or on another host. Use this only if
that data is lost for good, and make sure that the host is off.

The member then starts with new, empty volumes. Nothing is deleted: if the old
volumes come back, their task is killed and they are set aside as superseded.

With --from-backup its volumes are first restored from their latest backups, on a
host that its placement allows. If the command is interrupted, run it again.

The command refuses while the member's data is in reach. A member that has no
volumes, and whose host is in reach, only restarts, and only if it can start again.`,
		Example:           "  stowage replace db-1 --force\n  stowage replace db-1 --force --from-backup",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completeServices(false, true),
	}
	cmd.Flags().
		BoolVar(&force, "force", false, "vouch that the member's old task is not running, and give up its volumes that are out of reach")
	cmd.Flags().BoolVar(&fromBackup, "from-backup", false, "start it with its latest backups, and not with empty volumes")
	cmd.Flags().StringVar(&replacement.BackupID, "backup", "", "with --from-backup, the `ID` of another backup than the latest")
	flags.bindHost(cmd, &replacement.Host, "with --from-backup, the host to restore on")
	bindPolicy(cmd, &policy)
	bindWait(cmd, &wait)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		if err := needFlag(cmd, "from-backup", "backup", "host", "policy"); err != nil {
			return err
		}
		if replacement.Target = (schedulerapi.Target{Name: call.args[0], Force: force}); !fromBackup {
			return call.changeService(ctx, schedulerapi.ReplaceRoute, replacement.Target, wait)
		}
		limit := flags.timeout
		outcome, err := call.backups(policy).Replace(call.withoutTimeout(), replacement)
		if err != nil {
			return err
		}
		if err := call.printResult(outcome, "%s", outcome.Message); err != nil || !wait {
			return err
		}
		flags.timeout = limit
		return call.services().Await(call.restartTimeout(), outcome.Service)
	})
}
