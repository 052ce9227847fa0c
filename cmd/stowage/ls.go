package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/status"
)

func newListCommand() *cobra.Command {
	var flags clientFlags
	var kind string
	var export bool
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List every service: providers, plugins, drive groups, disk pools, stateful sets, NFS servers and backup policies",
		GroupID: groupServices,
		Example: "  stowage ls\n  stowage ls --kind StatefulSet --export > sets.yaml",
		Args:    argsLike(0, 0),
	}
	bindKind(cmd, &kind, "show only this `kind`", status.Kinds)
	cmd.Flags().BoolVar(&export, "export", false, "print the specs, in the form that apply takes")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		kind, err := kindNamed(kind, status.Kinds)
		if err != nil {
			return err
		}
		services, err := status.List(ctx, call.cluster, kind, export, call.warn)
		if err != nil {
			return err
		}
		if export {
			return exportSpecs(call.printer, services)
		}
		return printList(
			call.printer,
			services,
			[]string{"NAME", "KIND", "PORTS", "RUNNING", "AGE", "PLACEMENT"},
			func(s status.Service) []string {
				return []string{s.Name, s.Kind, portsText(s.Ports), runningText(s), age(s.Created), s.Placement}
			},
		)
	})
}

func runningText(s status.Service) string {
	if s.Removing {
		return fmt.Sprintf("%d/%d (removing)", s.Running, s.Size)
	}
	return fmt.Sprintf("%d/%d", s.Running, s.Size)
}

func bindKind(cmd *cobra.Command, kind *string, usage string, kinds []string) {
	cmd.Flags().StringVar(kind, "kind", "", usage+": "+strings.Join(kinds, ", "))
	_ = cmd.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(kinds, cobra.ShellCompDirectiveNoFileComp))
}

func kindNamed(word string, kinds []string) (string, error) {
	for _, kind := range kinds {
		if strings.EqualFold(word, kind) {
			return kind, nil
		}
	}
	if word == "" {
		return "", nil
	}
	return "", fmt.Errorf("--kind %q: use one of %s", word, strings.Join(kinds, ", "))
}

func exportSpecs(p *printer, services []status.Service) error {
	specs := []any{}
	for _, service := range services {
		if service.Spec != nil {
			specs = append(specs, service.Spec)
		}
	}
	if p.format == formatJSON {
		return p.encode(specs)
	}
	var documents []string
	for _, spec := range specs {
		text, err := document.YAML(spec)
		if err != nil {
			return err
		}
		documents = append(documents, string(text))
	}
	_, err := fmt.Fprint(p.stdout, strings.Join(documents, "---\n"))
	return err
}

// portsText joins sorted ports, and shows a run of them as a range.
func portsText(ports []uint16) string {
	var runs []string
	for first := 0; first < len(ports); {
		last := first
		for last+1 < len(ports) && ports[last+1] == ports[last]+1 {
			last++
		}
		run := strconv.Itoa(int(ports[first]))
		if last > first {
			run += "-" + strconv.Itoa(int(ports[last]))
		}
		runs, first = append(runs, run), last+1
	}
	return strings.Join(runs, ",")
}
