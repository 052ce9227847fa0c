package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/volumes"
)

// attachJob is attach for a command whose work may take hours. With detach it also binds --detach.
func (f *clientFlags) attachJob(cmd *cobra.Command, detach *bool, body func(context.Context, *clientCall) error) *cobra.Command {
	if detach != nil {
		cmd.Flags().BoolVar(detach, "detach", false, "return once the job has begun; stowage job ls shows how it goes")
	}
	f.attach(cmd, body)
	f.timeout, cmd.Flag("timeout").DefValue = 0, "0s"
	return cmd
}

func (p *printer) printDetached(job volumes.Job) error {
	return p.printResult(job, "job %s has begun on %s; stowage job ls shows how it goes", job.ShortID(), job.Host)
}

func newJobCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "job",
		Aliases: []string{"jobs"},
		Short:   "List and cancel long work on volumes",
		GroupID: groupVolumes,
	}
	cmd.AddCommand(newJobListCommand(), newJobCancelCommand())
	return cmd
}

func newJobListCommand() *cobra.Command {
	var flags clientFlags
	var host string
	var running bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List running and recent jobs, oldest first",
		Args:    argsLike(0, 0),
	}
	cmd.Flags().BoolVar(&running, "running", false, "leave out those that have ended")
	flags.bindHost(cmd, &host, "list only this host's jobs")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		hosts, err := call.cluster.HostsNamed(ctx, host)
		if err != nil {
			return err
		}
		jobs := slices.DeleteFunc(call.oneshot().Jobs(ctx, hosts, call.warn), func(j volumes.Job) bool {
			return running && !j.Ended.IsZero()
		})
		header := []string{"ID", "AGE", "HOST", "KIND", "VOLUME", "STATE", "PROGRESS", "TOOK", "MESSAGE"}
		return printList(call.printer, jobs, header, func(j volumes.Job) []string {
			subject, took := strings.Join(j.Volumes, ","), ""
			if j.Snapshot != "" {
				subject += "@" + j.Snapshot
			}
			if !j.Ended.IsZero() {
				took = j.Ended.Sub(j.Started).Round(time.Millisecond).String()
			}
			return []string{
				j.ShortID(), age(j.Started), j.Host, string(j.Kind), subject, string(j.State), j.Progress(), took, j.Message,
			}
		})
	})
}

func newJobCancelCommand() *cobra.Command {
	var flags clientFlags
	var force, detach bool
	cmd := &cobra.Command{
		Use:   "cancel ID",
		Short: "Stop a job, and undo what it has done",
		Long: `Stop a job, and undo what it has done. The start of an ID from "job ls" is enough.

A call to the plugin that is under way ends first. Growth that has begun cannot be undone.`,
		Args: argsLike(1, 1),
	}
	cmd.Flags().BoolVar(&force, "force", false, "also give up a move whose target has gone silent during the switch")
	return flags.attachJob(cmd, &detach, func(ctx context.Context, call *clientCall) error {
		job, err := call.oneshot().CancelJob(ctx, call.args[0], force, detach, call.warn)
		if err != nil {
			return err
		} else if detach {
			return call.printResult(job, "job %s is being cancelled", job.ShortID())
		}
		return call.printResult(job, "job %s has ended: %s", job.ShortID(), job.State)
	})
}
