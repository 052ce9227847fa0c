package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/backups"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
)

func (c *clientCall) backups(policy string) backups.Client {
	return backups.Client{Client: c.oneshot(), Warn: c.warn, Policy: policy}
}

// withoutTimeout is for a command that follows a job only with some flag. A --timeout that was given still holds.
func (c *clientCall) withoutTimeout() context.Context {
	if !c.cmd.Flags().Changed("timeout") {
		c.flags.timeout = 0
	}
	return c.restartTimeout()
}

func bindPolicy(cmd *cobra.Command, policy *string) {
	cmd.Flags().StringVar(policy, "policy", "", "use only the repository of the backup policy with this `name`")
}

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "backup",
		Aliases: []string{"backups"},
		Short:   "Make, list and check backups of volumes",
		GroupID: groupVolumes,
		Long: `Make, list and check backups of volumes. The hosts make them with restic, by a policy that "apply" takes:

  kind: BackupPolicy
  name: nightly
  volumes: ["data-db-*"]
  repository: s3:https://s3.example.com/backups
  passwordFile: /etc/stowage/restic.password
  envFile: /etc/stowage/restic.env
  schedule: "0 3 * * *"
  keep: {last: 3, daily: 7, weekly: 4}

To restore one, use "volume create --from-backup" or "replace --from-backup".`,
	}
	cmd.AddCommand(newBackupCreateCommand(), newBackupListCommand(), newBackupVerifyCommand(), newBackupSpecCommand())
	return cmd
}

func newBackupCreateCommand() *cobra.Command {
	var flags clientFlags
	var where volumes.Where
	var policy string
	var detach bool
	cmd := &cobra.Command{
		Use:   "create VOLUME",
		Short: "Back a volume up now, while its task runs on",
		Long: `Back a volume up now, while its task runs on.

The backup is read from a copy, which needs the volume's size in its pool meanwhile. Without one, only an idle
volume can be backed up. The volumes of a set's member are backed up together, at one instant.`,
		Example:           "  stowage backup create data-db-0",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	cmd.Flags().StringVar(&policy, "policy", "", "`name` of the backup policy, if several cover the volume")
	flags.bindHost(cmd, &where.Host, "look only on this host")
	return flags.attachJob(cmd, &detach, func(ctx context.Context, call *clientCall) error {
		job, err := call.backups(policy).Create(ctx, call.args[0], where, detach)
		if err != nil {
			return err
		} else if detach {
			return call.printDetached(job)
		}
		return call.printResult(job, "backed up %s", job.Message)
	})
}

func newBackupListCommand() *cobra.Command {
	var flags clientFlags
	var policy string
	cmd := &cobra.Command{
		Use:     "ls [VOLUME]",
		Aliases: []string{"list"},
		Short:   "List backups, oldest first",
		Long: `List the role's backups in the repositories of its policies, oldest first, also of volumes that are gone.

LINEAGE tells apart different volumes that have had one name.`,
		Args:              argsLike(0, 1),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	bindPolicy(cmd, &policy)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		found, err := call.backups(policy).List(ctx, strings.Join(call.args, ""))
		if err != nil && len(found) == 0 {
			return err
		}
		header := []string{"VOLUME", "ID", "TIME", "AGE", "DATA", "SIZE", "PROFILE", "POLICY", "HOST", "LINEAGE"}
		return errors.Join(err, printList(call.printer, found, header, func(b backups.Backup) []string {
			return []string{
				b.Volume, b.ShortID(), volumes.FormatTime(b.Time), age(b.Time), size.Format(b.Bytes), size.Format(b.Size),
				b.Profile, b.Policy, b.Host, fmt.Sprintf("%.8s", b.Lineage),
			}
		}))
	})
}

func newBackupVerifyCommand() *cobra.Command {
	var flags clientFlags
	var policy string
	var quick bool
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that every backup can be read",
		Long: `Have a host read all that is in each repository, and check it. Backups to that repository wait meanwhile.

The exit status is 1 if one is not sound, and doctor then says so until a full check passes.`,
		Args: argsLike(0, 0),
	}
	bindPolicy(cmd, &policy)
	cmd.Flags().BoolVar(&quick, "quick", false, "check that nothing is missing, but do not read the files' data")
	return flags.attachJob(cmd, nil, func(ctx context.Context, call *clientCall) error {
		verdicts, err := call.backups(policy).Verify(ctx, quick)
		if err != nil {
			return err
		}
		var failed error
		if slices.ContainsFunc(verdicts, func(v backups.Verdict) bool { return v.Problem != "" }) {
			failed = errors.New("not every repository is sound")
		}
		return errors.Join(printList(call.printer, verdicts, []string{"POLICY", "REPOSITORY", "HOST", "RESULT"},
			func(v backups.Verdict) []string {
				return []string{v.Policy, v.Repository, v.Host, cmp.Or(v.Problem, "ok")}
			}), failed)
	})
}

func newBackupSpecCommand() *cobra.Command {
	var flags clientFlags
	var policy string
	cmd := &cobra.Command{
		Use:     "spec VOLUME[@ID]",
		Short:   "Print the spec of the set or NFS server that a backup's volume belonged to",
		Example: "  stowage backup spec data-db-0 > db.yaml",
		Args:    argsLike(1, 1),
	}
	bindPolicy(cmd, &policy)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		text, err := call.backups(policy).Spec(ctx, call.args[0])
		if err != nil {
			return err
		}
		return call.printResult(text, "%s", strings.TrimSuffix(text, "\n"))
	})
}

// restoreFlags are those of volume create that concern a backup.
type restoreFlags struct {
	from, policy string
	detach       bool
}

func (f *restoreFlags) bind(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.from, "from-backup", "",
		"restore the latest backup of `VOLUME`, or VOLUME@ID; --size and --profile are then by default the backup's")
	cmd.Flags().BoolVar(&f.detach, "detach", false, "with --from-backup, return once the job has begun")
	bindPolicy(cmd, &f.policy)
	cmd.MarkFlagsMutuallyExclusive("from-backup", "from-snapshot")
}

func (f *restoreFlags) restore(call *clientCall, request volumes.Request) error {
	restored, err := call.backups(f.policy).Restore(call.withoutTimeout(), request, f.from, f.detach)
	if err != nil {
		return err
	} else if f.detach {
		return call.printDetached(restored.Job)
	}
	v, b := cluster.Describe(restored.Disks[0]), restored.Backups[0]
	return call.printResult(v, "volume %s restored from %s, which is %s old: %s of profile %s on %s",
		v.Name, b.Title(), age(b.Time), size.Format(v.Size), v.Profile, v.Host)
}

// needFlag refuses flags that would have no effect without another.
func needFlag(cmd *cobra.Command, needed string, dependent ...string) error {
	for _, name := range dependent {
		if cmd.Flags().Changed(name) && !cmd.Flags().Changed(needed) {
			return fmt.Errorf("--%s needs --%s", name, needed)
		}
	}
	return nil
}
