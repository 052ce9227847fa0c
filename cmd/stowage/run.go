package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/stdio"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/mesos"
)

const (
	// interruptedStatus is what a shell reports for a command that Ctrl-C ended.
	interruptedStatus = exitStatus(130)
	// brokenPipeStatus is what it reports for one whose reader went away.
	brokenPipeStatus = exitStatus(141)
	fewestCPUs       = 0.001
)

func newRunCommand() *cobra.Command {
	var flags clientFlags
	var program volumes.Program
	var mounts, variables []string
	mem := size.Bytes(128 << 20)
	cmd := &cobra.Command{
		Use:     "run --volume NAME:PATH -- COMMAND [ARGUMENT...]",
		Short:   "Run a command on a volume, as a task on the volume's host",
		GroupID: groupVolumes,
		Long: `Run a command as a task on the volume's host, pass it standard input, print its output,
and exit with its status.

The volume appears as PATH in the task's working directory. Arguments reach the command as
they are; for pipes or variables, run "sh -c". Ctrl-C kills the task. If input or output is
cut short, so is the command, and the status is not 0.
--timeout limits the wait for the task to start, not how long it runs.`,
		Example: "  stowage run --volume media:data -- ls -l data\n  stowage run -v old:from -v new:to -- sh -c 'cp -a from/. to/'\n" +
			"  stowage run -v media:data -- tar -C data -xf - <media.tar",
		Args: argsLike(1, math.MaxInt),
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().
		StringArrayVarP(&mounts, "volume", "v", nil, "a volume and where the task finds it, as `NAME:PATH`; may be repeated")
	_ = cmd.RegisterFlagCompletionFunc("volume", flags.completion(completeVolumes))
	cmd.Flags().StringArrayVarP(&variables, "env", "e", nil, "an environment variable, as `NAME=VALUE`; may be repeated")
	cmd.Flags().StringVar(&program.User, "user", "", "user that the task runs as; without this, your own name")
	cmd.Flags().Float64Var(&program.CPUs, "cpus", 0.1, "CPUs for the task")
	cmd.Flags().Var(&mem, "mem", "memory for the task")
	flags.bindWhere(cmd, &program.Where)
	flags.attach(cmd, func(starting context.Context, call *clientCall) error {
		program.Argv, program.MemBytes = call.args, int64(mem)
		program.Streams = stdio.Streams{Stdin: cmd.InOrStdin(), Stdout: call.stdout, Stderr: call.stderr}
		if err := completeProgram(&program, mounts, variables); err != nil {
			return err
		}
		return passStatus(cmd.Context(), func() (int, error) { return call.oneshot().Run(cmd.Context(), starting, program) })
	})
	_ = cmd.Flags().MarkHidden("output")
	return cmd
}

func completeProgram(program *volumes.Program, mounts, variables []string) error {
	switch {
	case len(mounts) == 0:
		return errors.New("name a volume, as in --volume NAME:PATH, before the command")
	case !(program.CPUs >= fewestCPUs) || program.CPUs > math.MaxInt32:
		return fmt.Errorf("--cpus %v: give a number of CPUs from %v up", program.CPUs, fewestCPUs)
	case program.MemBytes <= 0:
		return errors.New("--mem must be above zero")
	}
	for _, text := range mounts {
		mount, err := volumes.ParseMount(text)
		if err != nil {
			return fmt.Errorf("--volume %s: %w", text, err)
		}
		program.Mounts = append(program.Mounts, mount)
	}
	for _, text := range variables {
		name, value, ok := strings.Cut(text, "=")
		if !ok || name == "" {
			return fmt.Errorf("--env %s: write it as NAME=VALUE", text)
		}
		program.Env = append(program.Env, &mesos.Environment_Variable{Name: &name, Value: &value})
	}
	return nil
}
