package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
)

func newSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "snapshot",
		Aliases: []string{"snapshots"},
		Short:   "Take, list and remove snapshots of volumes",
		GroupID: groupVolumes,
	}
	cmd.AddCommand(newSnapshotCreateCommand(), newSnapshotListCommand(), newSnapshotRemoveCommand())
	return cmd
}

func bindMaxFreeze(cmd *cobra.Command, limit *time.Duration) {
	cmd.Flags().DurationVar(limit, "max-freeze", 0,
		"how long a task's writes may wait, where the pool has to copy the volume (default 10s)")
}

func newSnapshotCreateCommand() *cobra.Command {
	var flags clientFlags
	var request volumes.SnapshotRequest
	cmd := &cobra.Command{
		Use:   "create VOLUME [NAME]",
		Short: "Take a snapshot of a volume, even one in use",
		Long: `Take a snapshot of a volume. Of one in use, it is what a power cut would have left.

Without a name it is called after the time, in UTC. It counts in full against the pool.
With --member, leave out VOLUME: all of the member's volumes are taken at one instant, under one name.`,
		Example:           "  stowage snapshot create media before-import\n  stowage snapshot create --member db-0",
		Args:              argsLike(0, 2),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	cmd.Flags().StringVar(&request.Member, "member", "", "take all volumes of this member of a set")
	bindMaxFreeze(cmd, &request.MaxFreeze)
	flags.bindWhere(cmd, &request.Where)
	return flags.attachJob(cmd, &request.Detach, func(ctx context.Context, call *clientCall) error {
		args := call.args
		switch {
		case request.Member == "" && len(args) == 0:
			return errors.New("name a volume, or a member with --member")
		case request.Member == "":
			request.Volume, args = args[0], args[1:]
		case len(args) > 1:
			return errors.New("with --member, give only the snapshot's name")
		}
		if len(args) > 0 {
			if request.Name = args[0]; request.Name == "" {
				return errors.New("the snapshot's name is empty")
			}
		}
		job, err := call.oneshot().TakeSnapshot(ctx, request)
		if err != nil {
			return err
		} else if request.Detach {
			return call.printDetached(job)
		}
		suffix := "@" + job.Snapshot
		return call.printResult(job, "snapshot %s%s taken", strings.Join(job.Volumes, suffix+" and "), suffix)
	})
}

func newSnapshotListCommand() *cobra.Command {
	var flags clientFlags
	var where volumes.Where
	cmd := &cobra.Command{
		Use:               "ls [VOLUME]",
		Aliases:           []string{"list"},
		Short:             "List the snapshots of a volume, or of all the role's volumes",
		Args:              argsLike(0, 1),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	flags.bindWhere(cmd, &where)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		hosts, err := call.cluster.HostsNamed(ctx, where.Host)
		if err != nil {
			return err
		}
		disks := volumes.Kept(call.cluster.Owner, hosts, where)
		if len(call.args) > 0 {
			disk, err := volumes.Lookup(call.cluster.Owner, hosts, call.args[0], where)
			if err != nil {
				return err
			}
			disks = []cluster.Disk{disk}
		}
		snapshots, unlisted := call.oneshot().Snapshots(ctx, disks)
		if unlisted != nil && len(call.args) > 0 {
			return unlisted
		} else if unlisted != nil {
			call.warn("%v", unlisted)
		}
		return printList(call.printer, snapshots, []string{"SNAPSHOT", "HOST", "SIZE", "TAKEN", "NOTE"},
			func(s volumes.Snapshot) []string {
				note := ""
				if s.InTrash {
					note = "in the trash with its volume, " + s.VolumeID
				}
				return []string{s.Volume + "@" + s.Name, s.Host, size.Format(s.Size), timeText(s.Taken), note}
			})
	})
}

func newSnapshotRemoveCommand() *cobra.Command {
	var flags clientFlags
	var where volumes.Where
	var detach, yes bool
	cmd := &cobra.Command{
		Use:     "rm VOLUME@NAME...",
		Aliases: []string{"remove", "delete"},
		Short:   "Delete snapshots, for good",
		Example: "  stowage snapshot rm media@before-import",
		Args:    argsLike(1, math.MaxInt),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask, even on a terminal")
	flags.bindWhere(cmd, &where)
	return flags.attachJob(cmd, &detach, func(ctx context.Context, call *clientCall) error {
		if !yes {
			if err := call.confirm(ctx, fmt.Sprintf("Delete %s for good?", strings.Join(call.args, ", "))); err != nil {
				return err
			}
		}
		var jobs []volumes.Job
		for _, word := range call.args {
			job, err := call.oneshot().RemoveSnapshot(ctx, word, where, detach)
			switch jobs = append(jobs, job); {
			case err != nil, call.format != formatTable:
			case detach:
				err = call.printDetached(job)
			default:
				err = call.printResult(job, "snapshot %s removed", word)
			}
			if err != nil {
				return err
			}
		}
		if call.format != formatTable {
			return call.encode(jobs)
		}
		return nil
	})
}
