package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/devices"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/internal/spec/drivegroup"
)

func init() {
	for _, kind := range []string{spec.KindStatefulSet, spec.KindNFS} {
		specCheckers[kind] = func(doc *document.Document) (any, error) {
			service, err := spec.Decode(doc)
			return service.Document(), err
		}
	}
}

func newApplyCommand() *cobra.Command {
	var flags clientFlags
	var files []string
	var dryRun, wait, force, yes bool
	cmd := &cobra.Command{
		Use:     "apply -f FILE",
		Short:   "Create or change stateful sets, NFS servers and drive groups",
		GroupID: groupServices,
		Long: `Create or change stateful sets, NFS servers and drive groups.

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
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check the specs against the cluster and say what would change, but change nothing")
	bindWait(cmd, &wait)
	bindYes(cmd, &yes)
	bindVouch(cmd, &force)
	return flags.attach(cmd, func(_ context.Context, call *clientCall) error {
		if len(files) == 0 {
			return errors.New("name the specs with -f FILE, or -f - for standard input")
		}
		specs := specFiles{force: force}
		for _, file := range files {
			if err := specs.read(call, file); err != nil {
				return err
			}
		}
		ctx := call.restartTimeout()
		if !dryRun && !yes {
			var err error
			if ctx, err = call.confirmSpecs(ctx, specs.services...); err != nil {
				return err
			}
		}
		changes, err := specs.apply(ctx, call, dryRun)
		if len(changes) > 0 {
			err = errors.Join(err, printChanges(call.printer, changes, dryRun))
		}
		if err != nil || dryRun || !wait || len(specs.services) == 0 {
			return err
		}
		var names []string
		for _, service := range specs.services {
			names = append(names, service.Name())
		}
		return call.awaitServices(call.limited, names...)
	})
}

// specFiles holds what was read, with the document of each service for placing the scheduler's refusals.
type specFiles struct {
	services  []spec.Service
	documents []*document.Document
	groups    []drivegroup.Spec
	force     bool
}

func (s *specFiles) read(call *clientCall, path string) error {
	name, data, err := readInput(call.cmd, path)
	if err != nil {
		return err
	}
	documents, err := document.Parse(name, data)
	if err != nil {
		return err
	}
	for _, doc := range documents {
		if err := s.decode(doc); err != nil {
			return err
		}
	}
	return nil
}

func (s *specFiles) decode(doc *document.Document) error {
	kinds := []string{spec.KindStatefulSet, spec.KindNFS, drivegroup.Kind}
	switch _, unknown := kindNamed(doc.Kind(), kinds); {
	case drivegroup.Is(doc):
		group, err := drivegroup.Decode(doc)
		s.groups = append(s.groups, group)
		return err
	case doc.Kind() == "":
		return doc.Errorf("kind", "is required: %s", strings.Join(kinds, ", "))
	case unknown != nil:
		return doc.Errorf("kind", "%q is unknown%s", doc.Kind(), document.Suggest(doc.Kind(), kinds))
	}
	service, err := spec.Decode(doc)
	s.services, s.documents = append(s.services, service), append(s.documents, doc)
	return err
}

// apply gives drive groups to the hosts and the rest to the scheduler. Neither gets anything that the other would refuse.
func (s *specFiles) apply(ctx context.Context, call *clientCall, dryRun bool) ([]schedulerapi.Change, error) {
	if len(s.groups) == 0 {
		return s.applyServices(ctx, call, dryRun)
	}
	if _, err := s.applyServices(ctx, call, true); err != nil {
		return nil, err
	}
	applied, groupErr := devices.Apply(ctx, call.cluster, s.groups, dryRun)
	if len(applied) == 0 {
		return nil, groupErr
	}
	var changes []schedulerapi.Change
	for _, change := range applied {
		changes = append(changes, schedulerapi.Change{Kind: drivegroup.Kind, Name: change.Name, Action: change.Action, Notes: change.Notes})
	}
	rest, err := s.applyServices(ctx, call, dryRun)
	return append(changes, rest...), errors.Join(groupErr, err)
}

func (s *specFiles) applyServices(ctx context.Context, call *clientCall, dryRun bool) ([]schedulerapi.Change, error) {
	if len(s.services) == 0 {
		return nil, nil
	}
	client, err := call.scheduler(ctx)
	if err != nil {
		return nil, err
	}
	applied, err := client.Apply(ctx, schedulerapi.Apply{Specs: s.services, DryRun: dryRun, Force: s.force})
	if refusal := applied.Refusal; refusal != nil {
		return nil, s.documents[min(max(refusal.Index, 0), len(s.documents)-1)].Errorf(refusal.Field, "%s", refusal.Cause)
	}
	return applied.Changes, err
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
	}
	return p.printResult(nil, "%s", strings.Join(lines, "\n"))
}
