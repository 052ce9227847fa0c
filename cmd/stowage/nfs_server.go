package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/scheduler/nfs"
	"github.com/stowage/stowage/internal/spec/nfsspec"
)

// The scheduler runs this as an NFS server's task, and with --probe as its health check.
func newNFSServerCommand() *cobra.Command {
	var probe string
	var logging logFlags
	cmd := &cobra.Command{
		Use:    "nfs-server",
		Short:  "Run NFS-Ganesha over a task's volumes",
		Hidden: true,
		Args:   cobra.NoArgs,
	}
	cmd.Flags().StringVar(&probe, "probe", "", "only check that the server at this `address` answers")
	logging.bind(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if probe != "" {
			return nfs.Probe(cmd.Context(), probe)
		}
		server := nfs.Server{Output: cmd.ErrOrStderr()}
		if err := json.Unmarshal([]byte(os.Getenv(nfsspec.SettingsVariable)), &server.Settings); err != nil {
			return fmt.Errorf("%s holds no settings (%w): the scheduler starts NFS servers, after stowage apply",
				nfsspec.SettingsVariable, err)
		}
		if server.Log, err = logging.logger(cmd); err != nil {
			return err
		}
		if server.Sandbox, err = syscall.Getwd(); err != nil {
			return err
		}
		if server.StateDir, err = nfs.StateDir(server.Settings, server.Sandbox); err != nil {
			return err
		}
		if err = server.Run(cmd.Context()); errors.Is(err, nfs.ErrNotInstalled) {
			fmt.Fprintln(cmd.ErrOrStderr(), "stowage:", err)
			return exitStatus(nfs.ExitNotInstalled)
		}
		return err
	}
	return cmd
}
