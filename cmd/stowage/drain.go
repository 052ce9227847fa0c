package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/moves"
)

type drainResult struct {
	Host    string `json:"host"`
	Drained bool   `json:"drained"`
}

func newDrainCommand() *cobra.Command {
	var flags clientFlags
	return flags.attach(&cobra.Command{
		Use:     "drain [HOST]",
		Short:   "Stop offers from a host, so that stowage serve can stop safely",
		GroupID: groupHosts,
		Long: `Stop offers from a host, and wait until no operation is in flight on it.

Mesos can abort when a provider disconnects while an operation is on its way, so drain a host
before you stop stowage serve on it. Running tasks go on and keep their volumes, but no framework
can start a task there until "stowage resume". "stowage reload" and "systemctl restart stowage"
need no drain.`,
		Example:           "  stowage drain node2 && systemctl stop stowage",
		Args:              argsLike(0, 1),
		ValidArgsFunction: flags.completion(completeHosts),
	}, func(ctx context.Context, call *clientCall) error {
		host, err := hostArgument(ctx, call)
		if err != nil {
			return err
		}
		err = call.cluster.Drain(ctx, host, call.progress)
		if err != nil && call.lastProgress() != "" {
			return fmt.Errorf(
				"%s\nThe host gets no offers, but is not quiet yet. Drain it again, or run: stowage resume %s",
				call.explain(ctx, err).Error(), host.Name)
		}
		if err != nil {
			return err
		}
		return call.printResult(drainResult{host.Name, true},
			"%s is drained and quiet; afterwards, run: stowage resume %[1]s", host.Name)
	})
}

func newResumeCommand() *cobra.Command {
	var flags clientFlags
	var force bool
	cmd := &cobra.Command{
		Use:               "resume [HOST]",
		Short:             "Let a drained host be offered again, and an evacuated one take volumes",
		GroupID:           groupHosts,
		Args:              argsLike(0, 1),
		ValidArgsFunction: flags.completion(completeHosts),
	}
	cmd.Flags().BoolVar(&force, "force", false, "also end a deactivation or a drain that is not from stowage drain")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		host, err := hostArgument(ctx, call)
		if err != nil {
			return err
		}
		reopened, err := moves.Client{Client: call.oneshot(), Warn: call.warn}.Reopen(ctx, host)
		switch {
		case err != nil:
			return err
		case reopened && !host.Drained:
			return call.printResult(drainResult{host.Name, false}, "%s takes new volumes again", host.Name)
		case !host.Drained:
			return call.printResult(drainResult{host.Name, false}, "%s was not drained", host.Name)
		}
		resume := call.cluster.Resume
		if force {
			resume = call.cluster.ForceResume
		}
		if err := resume(ctx, host); err != nil {
			return err
		}
		return call.printResult(drainResult{host.Name, false}, "%s is offered again", host.Name)
	})
}

// hostArgument is the host that the one optional argument names, or else the only host.
func hostArgument(ctx context.Context, call *clientCall) (*cluster.Host, error) {
	return call.cluster.Host(ctx, strings.Join(call.args, ""))
}
