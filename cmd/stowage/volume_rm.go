package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/core/naming"
)

func newVolumeRemoveCommand() *cobra.Command {
	var flags clientFlags
	var how volumes.Removal
	var yes bool
	cmd := &cobra.Command{
		Use:     "rm NAME|ID...",
		Aliases: []string{"remove", "delete"},
		Short:   "Move volumes to the trash, or erase them",
		Long: `Move volumes to the trash. Their names are free at once, and "volume undelete" brings one back
until its time there is up. With --purge they are erased now, from the trash too.

Nothing is removed if one of them is in use, or may be needed by a service.
If the command is interrupted, run it again.`,
		Example:           "  stowage volume rm media\n  stowage volume rm --purge --yes scratch1 scratch2",
		Args:              argsLike(1, math.MaxInt),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask, even on a terminal")
	cmd.Flags().BoolVar(&how.Purge, "purge", false, "erase now, and give the space back; this cannot be undone")
	cmd.Flags().
		BoolVar(&how.Force, "force", false, "remove a scaled-down member's volume, or one of which the scheduler cannot be asked")
	flags.bindWhere(cmd, &how.Where)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		disks, err := call.oneshot().Removable(ctx, call.args, how)
		if err != nil {
			return err
		}
		for _, d := range disks {
			if !yes {
				if err := call.confirm(cmd.Context(), removalQuestion(d, how)); err != nil {
					return err
				}
			}
		}
		var removed []cluster.Volume
		for _, d := range disks {
			v, err := removeVolume(call.restartTimeout(), call, d, how)
			if err != nil {
				return err
			}
			removed = append(removed, v)
		}
		if call.format != formatTable {
			return call.encode(removed)
		}
		return nil
	})
}

func removalQuestion(d cluster.Disk, how volumes.Removal) string {
	what := fmt.Sprintf("%s (%s on %s)", volumes.Title(d), size.Format(d.Bytes()), d.Host.Name)
	switch {
	case !volumes.MayHoldData(d):
		return "Release the name of the unfinished " + what + "?"
	case how.Purge:
		return "Erase " + what + " and all of its data, for good?"
	default:
		return "Move " + what + " to the trash?"
	}
}

func removeVolume(ctx context.Context, call *clientCall, d cluster.Disk, how volumes.Removal) (cluster.Volume, error) {
	after, err := call.oneshot().Remove(ctx, d, how)
	if _, unanswered := errors.AsType[*volumes.UnansweredError](err); err != nil && ctx.Err() != nil && !unanswered {
		err = fmt.Errorf("%s\nTo finish, run the command again", call.explain(ctx, err).Error())
	}
	if err != nil {
		return cluster.Volume{}, err
	}
	v := cluster.Describe(after)
	trashed := !how.Purge && after.Hold().Reason == naming.Trash
	if v.State = "removed"; !trashed {
		v.Expires = time.Time{}
	}
	switch {
	case call.format != formatTable:
		return v, nil
	case trashed:
		return v, call.printResult(nil,
			"%s removed, and in the trash until %s; to bring it back: stowage volume undelete %s%s", volumes.Title(d),
			volumes.FormatTime(v.Expires), cmp.Or(v.Name, v.ID), roleFlag(call))
	case volumes.MayHoldData(d):
		return v, call.printResult(nil, "%s removed and erased", volumes.Title(d))
	default:
		return v, call.printResult(nil, "%s removed", volumes.Title(d))
	}
}

// roleFlag repeats --role, if it was given, for a command that the output suggests.
func roleFlag(call *clientCall) string {
	if !call.cmd.Flags().Changed("role") {
		return ""
	}
	return " --role " + call.cluster.Owner.Role
}
