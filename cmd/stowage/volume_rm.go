package main

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
)

func newVolumeRemoveCommand() *cobra.Command {
	var flags clientFlags
	var where volumes.Where
	var yes bool
	cmd := &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"remove", "delete"},
		Short:   "Erase and delete volumes",
		Long: `Erase and delete volumes, and give their space back to the pool.

Nothing is removed if one of them is in use. If the command is interrupted, run it again.`,
		Example:           "  stowage volume rm media\n  stowage volume rm --yes scratch1 scratch2",
		Args:              argsLike(1, math.MaxInt),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask, even on a terminal")
	flags.bindWhere(cmd, &where)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		var disks []cluster.Disk
		var volumes []cluster.Volume
		for i, name := range call.args {
			if slices.Contains(call.args[:i], name) {
				continue
			}
			disk, err := call.oneshot().Removable(ctx, name, where)
			if err != nil {
				return err
			}
			if err := refuseHeldByService(ctx, call, name, disk.Host.Name); err != nil {
				return err
			}
			disks, volumes = append(disks, disk), append(volumes, cluster.Describe(disk))
		}
		for _, v := range volumes {
			question := fmt.Sprintf("Erase volume %s (%s on %s) and all of its data?", v.Name, size.Format(v.Size), v.Host)
			if !yes {
				if err := call.confirm(cmd.Context(), question); err != nil {
					return err
				}
			}
		}
		for i, disk := range disks {
			if err := removeVolume(call.restartTimeout(), call, disk, volumes[i].Name); err != nil {
				return err
			}
			volumes[i].State = "removed"
		}
		if call.format != formatTable {
			return call.encode(volumes)
		}
		return nil
	})
}

func removeVolume(ctx context.Context, call *clientCall, disk cluster.Disk, name string) error {
	err := call.oneshot().Remove(ctx, disk)
	switch {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("%s\nTo finish, run: stowage volume rm %s", call.explain(ctx, err).Error(), name)
	case err != nil || call.format != formatTable:
		return err
	default:
		return call.printResult(nil, "volume %s removed", name)
	}
}
