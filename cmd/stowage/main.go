// Command stowage is a storage resource provider for Mesos, and the tools around it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/version"
)

// Headings under which the help lists commands.
const (
	groupVolumes  = "volumes"
	groupServices = "services"
	groupHosts    = "hosts"
	groupDaemons  = "daemons"
)

func commands() []*cobra.Command {
	return []*cobra.Command{
		// Volumes
		newVolumeCommand(),
		newSnapshotCommand(),
		newBackupCommand(),
		newJobCommand(),
		newRunCommand(),
		newCpCommand(),
		newPoolCommand(),
		newProfileCommand(),
		newOperationCommand(),
		// Services
		newApplyCommand(),
		newListCommand(),
		newPsCommand(),
		newDescribeCommand(),
		newLogsCommand(),
		newExecCommand(),
		newSecretCommand(),
		newExportCommand(),
		newScaleCommand(),
		newHistoryCommand(),
		newRollbackCommand(),
		newRestartCommand(),
		newStopCommand(),
		newStartCommand(),
		newReplaceCommand(),
		newRemoveCommand(),
		// Hosts
		newInitCommand(),
		newJoinCommand(),
		newStatusCommand(),
		newDoctorCommand(),
		newUICommand(),
		newCheckCommand(),
		newHostCommand(),
		newDeviceCommand(),
		newProviderCommand(),
		newDrainCommand(),
		newResumeCommand(),
		newReloadCommand(),
		newStateCommand(),
		newMigrateCommand(),
		// Daemons
		newServeCommand(),
		newSchedulerCommand(),
		newPluginCommand(),
		newStandaloneCommand(),
		newNFSServerCommand(),

		newVersionCommand(),
		newManCommand(),
	}
}

// exitStatus ends the program with a status, when all that there is to say has been printed.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for an orderly end; a second one is not caught.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if err != nil {
		fmt.Fprintln(stderr, "stowage:", printable(err.Error()))
		return 1
	}
	return 0
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "stowage",
		Short:         "Storage for Apache Mesos: CSI volumes and local disks as disk resources",
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	root.AddGroup(
		&cobra.Group{ID: groupVolumes, Title: "Volumes:"},
		&cobra.Group{ID: groupServices, Title: "Services:"},
		&cobra.Group{ID: groupHosts, Title: "Hosts:"},
		&cobra.Group{ID: groupDaemons, Title: "Daemons:"},
	)
	root.AddCommand(commands()...)
	refuseUnknownSubcommands(root)
	return root
}
