package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/check"
)

func newCheckCommand() *cobra.Command {
	var output outputFormat
	var strict bool
	cmd := &cobra.Command{
		Use:     "check FILE...",
		Short:   "Validate provider configs, profiles and specs, and print them normalised",
		GroupID: groupHosts,
		Long: `Validate provider configs, profile documents and specs, without a cluster.

Each good document is printed as JSON, which Mesos reads too; errors and warnings go to stderr.
A directory is read as stowage serve reads its --config-dir, and - is standard input.
With -o json or -o yaml, the output is a list of verdicts.`,
		Example: "  stowage check /etc/stowage/providers /etc/stowage/profiles.json\n  stowage check local.yaml > local.json",
		Args:    argsLike(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			var run check.Run
			for _, path := range args {
				checkPath(cmd, &run, path)
			}
			return reportVerdicts(newPrinter(cmd, output), run.Verdicts(), strict)
		},
	}
	output.bind(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return cmd
}

// readInput reads a file, or standard input for "-". It returns the name for messages too.
func readInput(cmd *cobra.Command, path string) (name string, data []byte, err error) {
	if path == "-" {
		data, err = document.Read("stdin", cmd.InOrStdin())
		return "stdin", data, err
	}
	data, err = document.ReadFile(path)
	return path, data, err
}

func checkPath(cmd *cobra.Command, run *check.Run, path string) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		run.Directory(path)
	} else if name, data, err := readInput(cmd, path); err != nil {
		run.Unreadable(name, err)
	} else {
		run.File(name, data)
	}
}

func reportVerdicts(p *printer, verdicts []*check.Verdict, strict bool) (err error) {
	if p.format == formatTable {
		err = printVerdicts(p, verdicts)
	} else {
		err = p.encode(verdicts)
	}
	if err == nil &&
		slices.ContainsFunc(verdicts, func(v *check.Verdict) bool {
			return v.Error != "" || strict && len(v.Warnings) > 0
		}) {
		return exitStatus(1)
	}
	return err
}

func printVerdicts(p *printer, verdicts []*check.Verdict) error {
	for _, verdict := range verdicts {
		for _, warning := range verdict.Warnings {
			p.warn("%s", oneLine(warning))
		}
		if verdict.Error != "" {
			fmt.Fprintln(p.stderr, "stowage:", printable(verdict.Error))
		}
		if verdict.Document == nil {
			continue
		}
		var text bytes.Buffer
		if err := json.Indent(&text, verdict.Document, "", "  "); err != nil {
			return err
		}
		if _, err := fmt.Fprintln(p.stdout, unescapeHTML.Replace(text.String())); err != nil {
			return err
		}
	}
	return nil
}

// unescapeHTML keeps shell commands legible. An escaped backslash is matched first, so that it starts no escape.
var unescapeHTML = strings.NewReplacer(`\\`, `\\`, `\u0026`, "&", `\u003c`, "<", `\u003e`, ">")
