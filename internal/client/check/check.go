// Package check validates provider configs, profile documents and specs, without a cluster.
package check

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/services"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/storage/plugin"
	"github.com/stowage/stowage/profiles"
)

// Verdict is what was found of one document, or on a file that yields none.
type Verdict struct {
	File     string          `json:"file"`
	Kind     string          `json:"kind,omitempty"`
	Error    string          `json:"error,omitempty"`
	Warnings []string        `json:"warnings"`
	Document json.RawMessage `json:"document,omitempty"`
}

// Run collects the verdicts on some files. The zero value is ready.
type Run struct {
	verdicts []*Verdict
	configs  []checkedConfig
	matrices []profiles.Matrix
}

type checkedConfig struct {
	providerconfig.Config
	verdict *Verdict
}

// Verdicts compares the files with each other, and returns what was found. Call it once, after the last file.
func (r *Run) Verdicts() []*Verdict {
	r.compare()
	return r.verdicts
}

// Unreadable records a file that could not be read.
func (r *Run) Unreadable(name string, err error) { r.add(name, "", nil, nil, err) }

// File checks a file. Its keys tell what it is.
func (r *Run) File(name string, data []byte) {
	docs, err := document.Parse(name, data)
	switch {
	case err != nil:
		r.Unreadable(name, err)
	case slices.ContainsFunc(docs, func(doc *document.Document) bool { return doc.Kind() != "" || drivegroup.Is(doc) }):
		for _, doc := range docs {
			r.spec(doc)
		}
	case len(docs[0].Keys()) == 0 || docs[0].Has("profile_matrix"):
		r.profiles(docs[0], data)
	case docs[0].Has("type") || docs[0].Has("storage"):
		r.config(providerconfig.Parse(name, data))
	default:
		r.Unreadable(name, docs[0].Errorf("", "this needs a value for kind if it is a spec, "+
			"for type and storage if it is a provider's config, or for profile_matrix if it holds profiles"))
	}
}

func (r *Run) profiles(doc *document.Document, data []byte) {
	matrix, warnings, err := profiles.Parse(doc.Name(), data)
	if err == nil {
		err = plugin.CheckProfiles(doc, matrix)
	}
	if r.add(doc.Name(), "Profiles", matrix, warnings, err); err == nil {
		r.matrices = append(r.matrices, matrix)
	}
}

// Directory checks a directory of provider configs, as stowage serve reads it.
func (r *Run) Directory(path string) {
	snapshot := providerconfig.NewDir(path).Read()
	for _, c := range snapshot.Configs {
		r.config(c, nil)
	}
	for _, problem := range snapshot.Problems {
		r.verdicts = append(r.verdicts, &Verdict{File: path, Kind: "Provider", Error: problem, Warnings: []string{}})
	}
	if len(snapshot.Configs)+len(snapshot.Problems) == 0 {
		r.verdicts = append(r.verdicts,
			&Verdict{File: path, Warnings: []string{path + ": the directory holds no provider config"}})
	}
}

func (r *Run) config(c providerconfig.Config, err error) {
	var text json.RawMessage
	if err == nil {
		text, err = c.JSON()
	}
	if verdict := r.add(c.Path, "Provider", text, c.Warnings, err); err == nil {
		r.configs = append(r.configs, checkedConfig{c, verdict})
	}
}

func (r *Run) spec(doc *document.Document) {
	switch kind, err := services.KindOf(doc); {
	case err != nil:
		r.add(doc.Name(), "", nil, nil, err)
	case kind == drivegroup.Kind:
		group, err := drivegroup.Decode(doc)
		r.add(doc.Name(), kind, group, nil, err)
	case kind == spec.KindDiskPool:
		pool, err := spec.DecodeDiskPool(doc)
		r.add(doc.Name(), kind, pool, nil, err)
	case kind == spec.KindBackupPolicy:
		policy, err := spec.DecodeBackupPolicy(doc)
		r.add(doc.Name(), kind, policy, nil, err)
	default:
		service, err := services.Decode(doc)
		r.add(doc.Name(), kind, service.Document(), nil, err)
	}
}

func (r *Run) add(file, kind string, normal any, warnings []string, err error) *Verdict {
	verdict := &Verdict{File: file, Kind: kind, Warnings: append([]string{}, warnings...)}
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
func (r *Run) compare() {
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
			return slices.ContainsFunc(slices.Collect(maps.Values(matrix)), func(d profiles.Definition) bool {
				return d.Selects(c.Info)
			})
		})
		if len(r.matrices) > 0 && !selected {
			warn("none of these profiles selects the provider, so it would offer no pool")
		}
	}
}
