package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/moves"
)

// moveFlags are those that volume move and host evacuate share.
type moveFlags struct {
	limit size.Bytes
	force bool
}

func (f *moveFlags) bind(cmd *cobra.Command) {
	cmd.Flags().Var(&f.limit, "bwlimit", "send at most this much a second, as in 50MB")
	cmd.Flags().BoolVar(&f.force, "force", false, "move a volume that may be a member's, although the scheduler is out of reach")
}

func (f *moveFlags) client(call *clientCall) moves.Client {
	return moves.Client{Client: call.oneshot(), Warn: call.warn, BytesPerSecond: int64(f.limit), Force: f.force}
}

func describeMoved(m moves.Move) string {
	text := fmt.Sprintf("moved %s to %s; what was on %s is in the trash", m.Title(), m.To, m.From)
	if m.Remount != "" {
		text += fmt.Sprintf("\nThe NFS clients of %s must mount again: stowage ps %[1]s shows its address", m.Remount)
	}
	return text
}

func newVolumeMoveCommand() *cobra.Command {
	var flags clientFlags
	var shared moveFlags
	var request moves.Request
	cmd := &cobra.Command{
		Use:   "move NAME --to HOST",
		Short: "Move a volume to another host, profile or size",
		Long: `Move a volume to another host, or give it another profile or size, also a smaller one.

A member of a set, or an NFS server, runs while its volumes are copied, and stops only for the last changes.
All of its volumes go together. Any other volume must be idle, and is out of service until it has moved.

The old volume goes to the trash. A move that fails or is cancelled leaves it in service.`,
		Example:           "  stowage volume move data-db-0 --to node2\n  stowage volume move media --to node1 --profile fast --size 5GiB",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completion(completeVolumes),
	}
	cmd.Flags().StringVar(&request.To, "to", "", "the `HOST` to move it to, which may be its own")
	_ = cmd.MarkFlagRequired("to")
	_ = cmd.RegisterFlagCompletionFunc("to", flags.completion(completeHosts))
	cmd.Flags().StringVar(&request.ToProvider, "to-provider", "", "use only a provider of this name there")
	cmd.Flags().StringVar(&request.Profile, "profile", "", "its new disk profile")
	_ = cmd.RegisterFlagCompletionFunc("profile", flags.completion(completeProfiles))
	cmd.Flags().Var((*size.Bytes)(&request.Bytes), "size", "its new size")
	shared.bind(cmd)
	flags.bindWhere(cmd, &request.Where)
	return flags.attachJob(cmd, &request.Detach, func(ctx context.Context, call *clientCall) error {
		if request.Name = call.args[0]; request.To == "" {
			return errors.New("--to is empty: name a host")
		} else if cmd.Flags().Changed("size") && request.Bytes <= 0 {
			return errors.New("give the volume a size above zero, as in --size 1GiB")
		}
		switch m, err := shared.client(call).Move(ctx, request); {
		case err != nil:
			return err
		case m.Job == nil:
			return call.printResult(m, "volume %s is on %s already, with that profile and size", request.Name, m.To)
		case request.Detach:
			if m.Remount != "" {
				call.warn("the NFS clients of %s must mount again once it has moved", m.Remount)
			}
			return call.printDetached(*m.Job)
		default:
			return call.printResult(m, "%s", describeMoved(m))
		}
	})
}

func newHostEvacuateCommand() *cobra.Command {
	var flags clientFlags
	var shared moveFlags
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "evacuate HOST",
		Short: "Move all volumes off a host, and let it take no new ones",
		Long: `Move all of the role's volumes off a host, one after another, and let it take no new ones until "stowage resume".

It first finds a place for each, and changes nothing if one has none. It lists the volumes of other roles
and frameworks, and leaves them. If it is interrupted, the move under way goes on: run it again for the rest.`,
		Example:           "  stowage host evacuate node1 --dry-run\n  stowage host evacuate node1 --bwlimit 100MB",
		Args:              argsLike(1, 1),
		ValidArgsFunction: flags.completion(completeHosts),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show where each volume would go")
	shared.bind(cmd)
	return flags.attachJob(cmd, nil, func(ctx context.Context, call *clientCall) (err error) {
		var e moves.Evacuation
		var text string
		if client := shared.client(call); dryRun {
			e, err = client.PlanEvacuation(ctx, call.args[0])
			for _, m := range e.Moves {
				text += fmt.Sprintf("would move %s, %s, to %s\n", m.Title(), size.Format(m.Bytes()), m.To)
			}
		} else {
			e, err = client.Evacuate(ctx, call.args[0], func(m moves.Move) { call.notice(describeMoved(m)) })
		}
		if err != nil {
			return err
		}
		for _, left := range e.Left {
			text += fmt.Sprintf("%s stays: %s\n", left.Name, left.Reason)
		}
		if dryRun {
			return call.printResult(e, "%s%s can be evacuated; nothing was changed", text, e.Host)
		}
		return call.printResult(e, "%s%s is evacuated, and takes no new volumes until: stowage resume %[2]s", text, e.Host)
	})
}
