package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
)

func newVolumeCreateCommand() *cobra.Command {
	var flags clientFlags
	var request volumeRequest
	var bytes size.Bytes
	var fromSnapshot string
	var fromBackup restoreFlags
	cmd := &cobra.Command{
		Use:   "create NAME --size SIZE",
		Short: "Create a volume from a pool",
		Long: `Create a volume from the pool with the most room.

If no pool has room, the oldest of the role's trash that makes enough is erased; on a terminal that asks first.
If the command is interrupted, run it again to finish, or use "volume rm" to undo it.
Running it for a volume that exists with that size and profile changes nothing.`,
		Example:           "  stowage volume create media --size 10GiB\n  stowage volume create wal --size 512MiB --profile fast --host node2",
		Args:              argsLike(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Flags().Var(&bytes, "size", "size with a unit, such as 512MiB or 1.5GB; rounded up to a whole MiB")
	cmd.Flags().StringVar(&fromSnapshot, "from-snapshot", "", "start as a copy of `VOLUME@NAME`, beside that volume; --size is then optional")
	fromBackup.bind(cmd)
	bindVolumeRequest(cmd, &flags, &request)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		request.Name, request.Bytes = call.args[0], int64(bytes)
		if cmd.Flags().Changed("from-backup") {
			return fromBackup.restore(call, request.Request)
		} else if err := needFlag(cmd, "from-backup", "policy", "detach"); err != nil {
			return err
		}
		if cmd.Flags().Changed("from-snapshot") {
			volume, snapshot, err := volumes.SplitSnapshot(fromSnapshot)
			if err != nil {
				return err
			}
			if request.Request, err = call.oneshot().CopyOf(ctx, request.Request, volume, snapshot); err != nil {
				return err
			}
		}
		if request.Bytes <= 0 {
			return errors.New("give the volume a size above zero, as in --size 1GiB")
		}
		return makeVolume(ctx, call, request, "created")
	})
}

func newVolumeImportCommand() *cobra.Command {
	var flags clientFlags
	var request volumeRequest
	cmd := &cobra.Command{
		Use:   "import NAME ID",
		Short: "Give a name to a volume that a plugin has already, keeping its data",
		Long: `Give a name to a volume that a plugin has already, keeping its data.

"volume ls" lists such volumes as importable, with their IDs. A whole disk that is in
the role's trash is erased first; on a terminal that asks. "volume undelete" keeps its data.

With a plugin that cannot list its volumes, give the ID by which the plugin knows the volume.`,
		Example:           "  stowage volume import media 7c1f0a52-6c0e-4b7e-9a53-0d1c2b3a4f5e --profile default",
		Args:              argsLike(2, 2),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Flags().Var((*size.Bytes)(&request.Bytes), "size", "the volume's size, for a plugin that cannot list its volumes")
	cmd.Flags().StringToStringVar(&request.Context, "context", nil, "the volume's CSI context, as `KEY=VALUE`, for such a plugin")
	bindVolumeRequest(cmd, &flags, &request)
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		if request.Name, request.VolumeID = call.args[0], call.args[1]; request.VolumeID == "" {
			return errors.New("the volume's ID is empty")
		}
		return makeVolume(ctx, call, request, "imported")
	})
}

type volumeRequest struct {
	volumes.Request
	yes bool
}

func bindVolumeRequest(cmd *cobra.Command, flags *clientFlags, request *volumeRequest) {
	cmd.Flags().BoolVar(&request.Force, "force", false, forceNameUsage)
	cmd.Flags().BoolVarP(&request.yes, "yes", "y", false, "do not ask before erasing trash, even on a terminal")
	cmd.Flags().
		StringVar(&request.Profile, "profile", "", "disk profile; without this, the one called default, or the only one")
	_ = cmd.RegisterFlagCompletionFunc("profile", flags.completion(completeProfiles))
	flags.bindHost(cmd, &request.Host, "use only this host")
	cmd.Flags().StringVar(&request.Provider, "provider", "", "use only a provider of this name")
	cmd.Flags().
		BoolVar(&request.Block, "block", false, "the profile is for raw devices; needed only if the host's admin API is out of reach")
}

func makeVolume(ctx context.Context, call *clientCall, request volumeRequest, verb string) error {
	agreed := map[cluster.VolumeKey]bool{}
	if !request.yes && isTerminal(call.cmd.InOrStdin()) {
		request.MayErase = func(d cluster.Disk) bool { return agreed[cluster.KeyOf(d.Resource)] }
	}
	disk, changed, err := call.oneshot().Create(ctx, request.Request)
	for consent := new(volumes.ConsentError); errors.As(err, &consent); {
		for _, d := range consent.Volumes {
			question := fmt.Sprintf("To make room, erase %s (%s on %s) from the trash?",
				volumes.Title(d), size.Format(d.Bytes()), d.Host.Name)
			if err := call.confirm(call.cmd.Context(), question); err != nil {
				return err
			}
			agreed[cluster.KeyOf(d.Resource)] = true
		}
		ctx = call.restartTimeout()
		disk, changed, err = call.oneshot().Create(ctx, request.Request)
	}
	if err != nil && ctx.Err() != nil && call.lastProgress() != "" {
		return fmt.Errorf("%s\nRun the command again to finish, or undo it with: stowage volume rm %s",
			call.explain(ctx, err).Error(), request.Name)
	}
	if err != nil {
		return err
	}
	if !changed {
		verb = "exists already"
	}
	v := cluster.Describe(disk)
	return call.printResult(v, "volume %s %s: %s of profile %s on %s", v.Name, verb, size.Format(v.Size), v.Profile, v.Host)
}
