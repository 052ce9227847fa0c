package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/plugin"
	"github.com/stowage/stowage/profiles"
)

// specCheckers validate the documents that have a kind, and return their normal form.
var specCheckers = map[string]func(*document.Document) (any, error){}

// checked is the verdict on one document, or on a file that yields none.
type checked struct {
	File     string          `json:"file"`
	Kind     string          `json:"kind,omitempty"`
	Error    string          `json:"error,omitempty"`
	Warnings []string        `json:"warnings"`
	Document json.RawMessage `json:"document,omitempty"`
}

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
			var run checkRun
			for _, path := range args {
				run.path(cmd, path)
			}
			run.compare()
			return run.report(newPrinter(cmd, output), strict)
		},
	}
	output.bind(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return cmd
}

type checkRun struct {
	verdicts []*checked
	configs  []checkedConfig
	matrices []profiles.Matrix
}

type checkedConfig struct {
	providerconfig.Config
	verdict *checked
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

func (r *checkRun) path(cmd *cobra.Command, path string) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		r.directory(path)
		return
	}
	name, data, err := readInput(cmd, path)
	var docs []*document.Document
	if err == nil {
		docs, err = document.Parse(name, data)
	}
	switch {
	case err != nil:
		r.add(name, "", nil, nil, err)
	case !slices.ContainsFunc(docs, func(doc *document.Document) bool { return doc.Kind() == "" && !drivegroup.Is(doc) }):
		for _, doc := range docs {
			r.spec(doc)
		}
	case looksLikeConfig(docs[0]):
		r.config(providerconfig.Parse(name, data))
	default:
		matrix, warnings, err := profiles.Parse(name, data)
		if err == nil {
			err = plugin.CheckProfiles(docs[0], matrix)
		}
		if r.add(name, "Profiles", matrix, warnings, err); err == nil {
			r.matrices = append(r.matrices, matrix)
		}
	}
}

func looksLikeConfig(doc *document.Document) bool {
	return !doc.Has("profile_matrix") && slices.ContainsFunc(doc.Keys(), func(key string) bool {
		return document.Nearest(key, []string{"type", "name", "storage"}) != ""
	})
}

func (r *checkRun) directory(path string) {
	snapshot := providerconfig.NewDir(path).Read()
	for _, c := range snapshot.Configs {
		r.config(c, nil)
	}
	for _, problem := range snapshot.Problems {
		r.verdicts = append(r.verdicts, &checked{File: path, Kind: "Provider", Error: problem, Warnings: []string{}})
	}
	if len(snapshot.Configs)+len(snapshot.Problems) == 0 {
		r.verdicts = append(r.verdicts, &checked{File: path, Warnings: []string{path + ": the directory holds no provider config"}})
	}
}

func (r *checkRun) config(c providerconfig.Config, err error) {
	var text json.RawMessage
	if err == nil {
		text, err = c.JSON()
	}
	if verdict := r.add(c.Path, "Provider", text, c.Warnings, err); err == nil {
		r.configs = append(r.configs, checkedConfig{c, verdict})
	}
}

func (r *checkRun) spec(doc *document.Document) {
	// A drive group in Ceph's form has no kind.
	if drivegroup.Is(doc) {
		group, err := drivegroup.Decode(doc)
		r.add(doc.Name(), drivegroup.Kind, group, nil, err)
		return
	}
	kinds := slices.Sorted(maps.Keys(specCheckers))
	i := slices.IndexFunc(kinds, func(kind string) bool { return strings.EqualFold(kind, doc.Kind()) })
	if i < 0 {
		r.add(doc.Name(), "", nil, nil, doc.Errorf("kind", "unknown kind %.60q%s", doc.Kind(), document.Suggest(doc.Kind(), kinds)))
		return
	}
	normal, err := specCheckers[kinds[i]](doc)
	r.add(doc.Name(), kinds[i], normal, nil, err)
}

func (r *checkRun) add(file, kind string, normal any, warnings []string, err error) *checked {
	verdict := &checked{File: file, Kind: kind, Warnings: append([]string{}, warnings...)}
	if err == nil {
		verdict.Document, err = json.Marshal(normal)
	}
	if err != nil {
		verdict.Error = err.Error()
	}
	r.verdicts = append(r.verdicts, verdict)
	return verdict
}

// compare only warns of files that do not fit together, since they may be meant for different hosts.
func (r *checkRun) compare() {
	var earlier []providerconfig.Config
	for _, c := range r.configs {
		warn := func(format string, args ...any) {
			c.verdict.Warnings = append(c.verdict.Warnings, c.Path+": "+fmt.Sprintf(format, args...))
		}
		if err := providerconfig.Clash(c.Config, earlier); err != nil {
			warn("%v", err)
		}
		earlier = append(earlier, c.Config)
		if err := plugin.CheckProfilesOf(c.Info, r.matrices); err != nil {
			c.verdict.Error = c.Path + ": " + err.Error()
		}
		selected := slices.ContainsFunc(r.matrices, func(matrix profiles.Matrix) bool {
			return slices.ContainsFunc(slices.Collect(maps.Values(matrix)), func(d profiles.Definition) bool { return d.Selects(c.Info) })
		})
		if len(r.matrices) > 0 && !selected {
			warn("none of these profiles selects the provider, so it would offer no pool")
		}
	}
}

func (r *checkRun) report(p *printer, strict bool) (err error) {
	if p.format == formatTable {
		err = r.print(p)
	} else {
		err = p.encode(r.verdicts)
	}
	if err == nil && slices.ContainsFunc(r.verdicts, func(v *checked) bool { return v.Error != "" || strict && len(v.Warnings) > 0 }) {
		return exitStatus(1)
	}
	return err
}

func (r *checkRun) print(p *printer) error {
	for _, verdict := range r.verdicts {
		for _, warning := range verdict.Warnings {
			p.warn("%s", oneLine(warning))
		}
		if verdict.Error != "" {
			fmt.Fprintln(p.stderr, "stowage:", oneLine(verdict.Error))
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
