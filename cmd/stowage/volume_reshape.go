package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
)

func newVolumeResizeCommand() *cobra.Command {
	var flags clientFlags
	var where volumes.Where
	var detach bool
	cmd := &cobra.Command{
		Use:   "resize NAME SIZE",
		Short: "Grow a volume, even while a task uses it",
		Long: `Grow a volume and its filesystem, even while a task uses it. A volume cannot shrink.

Mesos learns the new size when the volume is next idle. Until then the pool is charged, and "volume ls" shows the true size.`,
		Example:           "  stowage volume resize media 20GiB",
		Args:              argsLike(2, 2),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	flags.bindWhere(cmd, &where)
	return flags.attachJob(cmd, &detach, func(ctx context.Context, call *clientCall) error {
		bytes, err := size.Parse(call.args[1])
		if err != nil {
			return err
		} else if bytes <= 0 {
			return errors.New("give the volume a size above zero, as in 20GiB")
		}
		resized, err := call.oneshot().Resize(ctx, call.args[0], bytes, where, detach)
		if err != nil {
			return err
		} else if detach && resized.Job.ID != "" {
			return call.printDetached(resized.Job)
		}
		v := cluster.Describe(resized.Disk)
		if v.Size = resized.To; resized.Job.Message != "" {
			call.warn("volume %s: %s", v.Name, resized.Job.Message)
		}
		if resized.From == resized.To {
			return call.printResult(v, "volume %s has %s already", v.Name, size.Format(v.Size))
		}
		return call.printResult(v, "volume %s grown from %s to %s", v.Name, size.Format(resized.From), size.Format(v.Size))
	})
}

func newVolumeCloneCommand() *cobra.Command {
	var flags clientFlags
	var request volumeRequest
	cmd := &cobra.Command{
		Use:   "clone VOLUME NEW",
		Short: "Make a new volume that is a copy of another, even one in use",
		Long: `Make a new volume that is a copy of another, on the same host and with the same profile.

A copy of a volume in use is what a power cut would have left. It has none of the volume's snapshots.`,
		Example:           "  stowage volume clone data-db-0 staging",
		Args:              argsLike(2, 2),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	cmd.Flags().Var((*size.Bytes)(&request.Bytes), "size", "size of the copy, if it is to be larger")
	bindMaxFreeze(cmd, &request.Origin.MaxFreeze)
	bindVolumeRequest(cmd, &flags, &request)
	return flags.attachJob(cmd, nil, func(ctx context.Context, call *clientCall) (err error) {
		request.Name = call.args[1]
		if request.Request, err = call.oneshot().CopyOf(ctx, request.Request, call.args[0], ""); err != nil {
			return err
		}
		return makeVolume(ctx, call, request, "cloned from "+call.args[0])
	})
}

func newVolumeRevertCommand() *cobra.Command {
	var flags clientFlags
	var where volumes.Where
	var undo bool
	cmd := &cobra.Command{
		Use:   "revert VOLUME@SNAPSHOT",
		Short: "Take an idle volume back to a snapshot",
		Long: `Take an idle volume back to a snapshot. It keeps its name, its size and all of its snapshots.

What it held goes to the trash, so the pool needs room for a second copy.
While that is in the trash, "volume revert --undo VOLUME" brings it back.`,
		Example:           "  stowage volume revert media@before-import\n  stowage volume revert --undo media",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "swap the volume with what its latest revert sent to the trash")
	flags.bindWhere(cmd, &where)
	return flags.attachJob(cmd, nil, func(ctx context.Context, call *clientCall) error {
		revert, outcome := call.oneshot().Revert, "is back at "+call.args[0]
		if undo {
			revert, outcome = call.oneshot().UndoRevert, "is as it was before its latest revert"
		}
		disk, err := revert(ctx, call.args[0], where)
		if err != nil {
			return err
		}
		v := cluster.Describe(disk)
		return call.printResult(v, "volume %s %s; to undo that: stowage volume revert --undo %[1]s", v.Name, outcome)
	})
}

func newVolumeRenameCommand() *cobra.Command {
	var flags clientFlags
	var request volumes.Renaming
	cmd := &cobra.Command{
		Use:               "rename OLD NEW",
		Short:             "Give an idle volume another name",
		Example:           "  stowage volume rename staging data-test",
		Args:              argsLike(2, 2),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	cmd.Flags().BoolVar(&request.Force, "force", false, forceNameUsage+", or the scheduler is")
	flags.bindWhere(cmd, &request.Where)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		request.Name, request.NewName = call.args[0], call.args[1]
		disk, err := call.oneshot().Rename(ctx, request)
		if err != nil {
			return err
		}
		return call.printResult(cluster.Describe(disk), "volume %s is now called %s", request.Name, request.NewName)
	})
}
