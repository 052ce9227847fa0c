package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/client/services"
)

func newApplyCommand() *cobra.Command {
	var flags clientFlags
	var files []string
	var dryRun, wait, force, yes bool
	cmd := &cobra.Command{
		Use:     "apply -f FILE",
		Short:   "Create or change stateful sets, NFS servers, disk pools, drive groups and backup policies",
		GroupID: groupServices,
		Long: `Create or change stateful sets, NFS servers, disk pools, drive groups and backup policies.

A file is YAML or JSON, and may hold several documents of any kind. If one is
refused, none is applied. If volumes would be deleted, it says which, and on a
terminal it asks first.

  kind: StatefulSet
  name: db
  replicas: 3
  command: ./serve.sh
  cpus: 0.1
  mem: 64MiB
  volumeClaimTemplates:
    - {name: data, size: 64MiB, path: data}
  ---
  kind: NFS
  name: shared
  exports:
    - volume: media
      size: 1GiB
      path: /media
      clients:
        - {addresses: [10.0.0.0/24], access: rw}`,
		Example: "  stowage apply -f db.yaml --wait\n  stowage ls --export | stowage apply -f - --dry-run",
		Args:    argsLike(0, 0),
	}
	cmd.Flags().StringArrayVarP(&files, "file", "f", nil, "`file` of specs, or - for standard input; may be repeated")
	cmd.Flags().
		BoolVar(&dryRun, "dry-run", false, "check the specs against the cluster and show what would change, with a diff, but change nothing")
	bindWait(cmd, &wait)
	bindYes(cmd, &yes)
	bindVouch(cmd, &force)
	return flags.attach(cmd, func(_ context.Context, call *clientCall) error {
		if len(files) == 0 {
			return errors.New("name the specs with -f FILE, or -f - for standard input")
		}
		specs, err := readSpecs(cmd, files)
		if err != nil {
			return err
		}
		ctx, client := call.restartTimeout(), call.services()
		ctx, err = call.confirmDeletes(ctx, yes || dryRun, func() ([]string, error) {
			return client.ApplyDeletes(ctx, specs)
		})
		if err != nil {
			return err
		}
		changes, err := client.Apply(ctx, specs, services.ApplyOptions{DryRun: dryRun, Force: force})
		if dryRun && err == nil {
			err = client.AddDiffs(ctx, specs, changes)
		}
		if len(changes) > 0 {
			err = errors.Join(err, printChanges(call.printer, changes, dryRun))
		}
		if err != nil || dryRun || !wait {
			return err
		}
		return client.AwaitApplied(ctx, changes)
	})
}

func readSpecs(cmd *cobra.Command, paths []string) (*services.Specs, error) {
	var specs services.Specs
	var errs []error
	for _, path := range paths {
		name, data, err := readInput(cmd, path)
		if err == nil {
			err = specs.Read(name, data)
		}
		errs = append(errs, err)
	}
	return &specs, errlist.Of(errs...)
}

func printChanges(p *printer, changes []schedulerapi.Change, dryRun bool) error {
	if p.format != formatTable {
		return p.encode(changes)
	}
	var lines []string
	for _, change := range changes {
		action := change.Action
		if dryRun && action != schedulerapi.Unchanged {
			action = "would be " + action
		}
		lines = append(lines, fmt.Sprintf("%s %s %s", change.Kind, change.Name, action))
		for _, note := range change.Notes {
			lines = append(lines, "  "+oneLine(note))
		}
		for line := range strings.Lines(change.Diff) {
			lines = append(lines, "  "+strings.TrimSuffix(line, "\n"))
		}
	}
	return p.printResult(nil, "%s", strings.Join(lines, "\n"))
}
