package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cp"
)

func newCpCommand() *cobra.Command {
	var flags clientFlags
	var copier cp.Copier
	cmd := &cobra.Command{
		Use:     "cp SOURCE DESTINATION",
		Short:   "Copy a file or a directory into or out of a volume, in use or not",
		GroupID: groupVolumes,
		Long: `Copy a file or a directory into or out of a volume, in use or not.

One side is VOLUME:PATH, with a path from the volume's top, or MEMBER:PATH, with a path as
the member's command sees it. As with cp -r, a source goes into a destination that is a
directory, and DIR/. means its contents. Links are copied as links. Nothing is replaced
until all has arrived. --timeout limits the wait for the copy to start, not how long it takes.`,
		Example: "  stowage cp dump.sql db-0:data/\n  stowage cp media:photos .\n  stowage cp site/. www:",
		Args:    argsLike(2, 2),
	}
	cmd.Flags().StringVar(&copier.User, "user", "",
		"user who reads or writes a volume that is not in use; without this, its member's user, or your own name")
	flags.bindWhere(cmd, &copier.Where)
	return flags.attach(cmd, func(starting context.Context, call *clientCall) error {
		copier.Volumes = call.oneshot()
		summary, err := copier.Copy(cmd.Context(), starting, call.args[0], call.args[1])
		if err != nil {
			return err
		}
		for _, name := range summary.Skipped {
			call.warn("%s is a socket, a pipe or a device, and was left out", name)
		}
		files := "files"
		if summary.Files == 1 {
			files = "file"
		}
		return call.printResult(summary, "copied %d %s (%s) to %s", summary.Files, files, size.Format(summary.Bytes), call.args[1])
	})
}
