package main

import (
	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/core/workdir"
)

// dirFlags are the flags by which a command finds the files of this host's stowage serve.
type dirFlags struct{ work, state string }

func (f *dirFlags) bind(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.work, "work-dir", "", "`DIR` that is the agent's own --work_dir")
	cmd.Flags().
		StringVar(&f.state, "state-dir", "", "`DIR` with the state and mounts of stowage serve (default: the one last used, or WORK_DIR.stowage)")
}

func (f *dirFlags) given() bool { return f.work != "" || f.state != "" }

func (f *dirFlags) locate() (workdir.Dir, error) { return workdir.New(f.work, f.state) }
