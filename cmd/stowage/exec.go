package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/client/enter"
	"github.com/stowage/stowage/internal/client/stdio"
	"github.com/stowage/stowage/internal/spec"
)

func newExecCommand() *cobra.Command {
	var flags clientFlags
	var tty, noTTY bool
	cmd := &cobra.Command{
		Use:     "exec MEMBER -- COMMAND [ARGUMENT...]",
		Short:   "Run a command in a running member",
		GroupID: groupServices,
		Long: `Run a command in a member's container, as its user and with its variables and secrets.
Pass it standard input, print its output, and exit with its status.

The command gets a terminal if input and output are one. Arguments reach it as they are;
for pipes or variables, run "sh -c". What it leaves running is killed when it ends.
A service with one member can be named in the member's place.`,
		Example:           "  stowage exec db-0 -- sh\n  stowage exec db-0 -- psql <dump.sql\n  stowage exec db-0 -- pg_dumpall >dump.sql",
		Args:              argsLike(1, math.MaxInt),
		ValidArgsFunction: flags.completeServices(false, true),
	}
	cmd.Flags().BoolVarP(&tty, "tty", "t", false, "give the command a terminal, even if input or output is not one")
	cmd.Flags().BoolVarP(&noTTY, "no-tty", "T", false, "give the command no terminal")
	cmd.MarkFlagsMutuallyExclusive("tty", "no-tty")
	// Input is always passed on, but many fingers type -it.
	cmd.Flags().BoolP("interactive", "i", true, "")
	_ = cmd.Flags().MarkHidden("interactive")
	flags.attach(cmd, func(starting context.Context, call *clientCall) error {
		if cmd.ArgsLenAtDash() != 1 || len(call.args) < 2 {
			return errors.New("name one member, then --, then the command, as in: stowage exec db-0 -- sh")
		}
		task, err := enter.Member(starting, call.cluster, call.args[0])
		if err != nil {
			return err
		}
		way, err := enter.Task(starting, call.cluster, task)
		if err != nil {
			return err
		}
		argv := spec.AsMember(task, call.args[1:])
		streams := stdio.Streams{Stdin: cmd.InOrStdin(), Stdout: call.stdout, Stderr: call.stderr}
		return passStatus(cmd.Context(), func() (int, error) {
			if tty || !noTTY && isTerminal(streams.Stdin) && isTerminal(streams.Stdout) {
				return way.Terminal(cmd.Context(), argv, cmp.Or(os.Getenv("TERM"), "xterm"), streams)
			}
			return way.Exec(cmd.Context(), argv, streams)
		})
	})
	_ = cmd.Flags().MarkHidden("output")
	return cmd
}

// passStatus ends as a command that runs elsewhere has ended.
func passStatus(ctx context.Context, run func() (int, error)) error {
	// Dying of SIGPIPE, as under "| head", would leave the command running.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)
	defer signal.Stop(pipes)
	switch status, err := run(); {
	case err != nil && ctx.Err() != nil:
		return interruptedStatus
	case errors.Is(err, stdio.ErrOutputClosed):
		return brokenPipeStatus
	case status != 0:
		return exitStatus(status)
	default:
		return err
	}
}
