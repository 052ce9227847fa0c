package spec

import (
	"cmp"
	_ "embed" // for the script
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"
)

// A member's secrets and files are not in its task, all of which Mesos shows. Even its own Secret messages appear in the
// agent's state and in the executor's arguments. So the command waits, and the scheduler writes them into the container.

//go:embed secrets.sh
var secretsScript string

const (
	// ProvidedMarker is the file in the sandbox that lets the command start.
	ProvidedMarker = ownDir + "/ready"

	// awaitProvisions gives up after about five minutes.
	awaitProvisions = `(PATH=/usr/bin:/bin:$PATH; n=0; until [ -e "$MESOS_SANDBOX/` + ProvidedMarker + `" ]; do ` +
		`if [ $((n += 1)) -lt 100 ]; then sleep 0.05; elif [ $n -lt 400 ]; then sleep 1; ` +
		`else echo 'the scheduler has not delivered the secrets and files' >&2; exit 1; fi; done) || exit; `
)

// Provision is something to write in a member's container before its command starts.
type Provision struct {
	Path string
	// Mode is zero for a secret, whose place the task makes.
	Mode fs.FileMode
	Data []byte
}

// NeedsProvisions reports whether a member's command waits for ProvidedMarker.
func (s Service) NeedsProvisions() bool {
	return s.StatefulSet != nil && len(s.StatefulSet.Secrets)+len(s.StatefulSet.Files) > 0
}

// Provisions lists what a member waits for. valueOf knows each version of SecretVersions.
func (s Service) Provisions(valueOf func(name, version string) []byte) (all []Provision) {
	for _, use := range s.StatefulSet.Secrets {
		value := valueOf(use.Name, s.SecretVersions[use.Name])
		if use.Env != "" {
			all = append(all, Provision{Path: use.variablePath(), Data: asVariable(value)})
		}
		if use.Path != "" {
			all = append(all, Provision{Path: use.Path, Data: value})
		}
	}
	for _, file := range s.StatefulSet.Files {
		all = append(all, Provision{Path: file.Path, Mode: file.mode(), Data: file.data()})
	}
	return all
}

// prelude is shell code that waits for the provisions.
func (s *StatefulSet) prelude() string {
	if len(s.Secrets)+len(s.Files) == 0 {
		return ""
	}
	var places string
	for _, use := range s.Secrets {
		if use.Env != "" {
			places += " " + use.variablePath()
		}
		if path.IsAbs(use.Path) {
			places += " " + shellWord(use.Path)
		} else if use.Path != "" {
			places += " " + shellWord("./"+use.Path)
		}
	}
	if places == "" {
		return awaitProvisions
	}
	return "(set --" + places + "\n" + secretsScript + ") || exit; " + awaitProvisions
}

// secretVariables is shell code that sets the variables, or fails. The shell does that itself, so no process has a value as an argument.
func (s *StatefulSet) secretVariables() string {
	if len(s.Secrets)+len(s.Files) == 0 {
		return ""
	}
	code := `[ -e "$MESOS_SANDBOX/` + ProvidedMarker + `" ] || exit; `
	for _, use := range s.Secrets {
		if use.Env != "" {
			code += fmt.Sprintf(`%s=$(PATH=/usr/bin:/bin:$PATH; cat "$MESOS_SANDBOX/%s") || exit; export %[1]s; `, use.Env, use.variablePath())
		}
	}
	return code
}

// provisionPath is a path that a secret or a file takes.
type provisionPath struct{ field, path string }

func (s *StatefulSet) provisionPaths() (paths []provisionPath) {
	for i, use := range s.Secrets {
		if use.Path != "" {
			paths = append(paths, provisionPath{fmt.Sprintf("secrets[%d].path", i), use.Path})
		}
	}
	for i, file := range s.Files {
		paths = append(paths, provisionPath{fmt.Sprintf("files[%d].path", i), file.Path})
	}
	return paths
}

func (s *StatefulSet) hasProvisionsInSandbox() bool {
	return slices.ContainsFunc(s.provisionPaths(), func(p provisionPath) bool { return !path.IsAbs(p.path) })
}

func (s *StatefulSet) normalizeProvisions() {
	tidy := func(at *string) {
		if !strings.HasSuffix(*at, "/") && !strings.Contains(*at, "..") && *at != "" {
			*at = path.Clean(*at)
		}
	}
	for i := range s.Secrets {
		tidy(&s.Secrets[i].Path)
	}
	for i := range s.Files {
		file := &s.Files[i]
		if file.Path == "" {
			file.Path = file.From
		}
		tidy(&file.Path)
	}
}

func (s *StatefulSet) validateProvisions() error {
	if len(s.Secrets)+len(s.Files) == 0 {
		return nil
	}
	if s.Command == "" {
		return Faultf("command", "is required with secrets or files, because Mesos cannot make an entry point wait for them: "+
			"name the entry point here, as in: exec docker-entrypoint.sh postgres")
	}
	if i := slices.IndexFunc(s.Templates, func(t ClaimTemplate) bool { return t.Path == sessionsDir }); i >= 0 {
		return Faultf(fmt.Sprintf("volumeClaimTemplates[%d].path", i), "Mesos needs the name %s to deliver secrets and files", sessionsDir)
	}
	if err := cmp.Or(s.validateSecrets(), s.validateFiles()); err != nil {
		return err
	}
	paths := s.provisionPaths()
	for i, p := range paths {
		if err := s.validateProvisionPath(p); err != nil {
			return err
		}
		for _, earlier := range paths[:i] {
			if isWithin(p.path, earlier.path) || isWithin(earlier.path, p.path) {
				return Faultf(p.field, "%s clashes with %s, which is %s", p.path, earlier.field, earlier.path)
			}
		}
	}
	return nil
}

// sessionsDir is where Mesos keeps the sandboxes of nested containers.
const sessionsDir = "containers"

func (s *StatefulSet) validateProvisionPath(p provisionPath) error {
	const longestName = 200
	names := strings.Split(strings.TrimPrefix(p.path, "/"), "/")
	switch {
	case len(p.path) > maxImagePath || strings.ContainsFunc(p.path, unicode.IsControl) || p.path != strings.TrimSpace(p.path) ||
		slices.ContainsFunc(names, func(name string) bool { return name == "" || name == "." || name == ".." || len(name) > longestName }):
		return Faultf(p.field, `%.60q is not the path of a file, such as conf/app.ini: it may have %d bytes, and no ".." or control character`,
			p.path, maxImagePath)
	case path.IsAbs(p.path) && s.Image == "":
		return Faultf(p.field, "an absolute path needs an image: without one, give a path in the sandbox")
	case !path.IsAbs(p.path) && (slices.Contains([]string{"stdout", "stderr", sessionsDir}, names[0]) ||
		strings.HasPrefix(names[0], ownDir) || strings.HasPrefix(names[0], boundPrefix) ||
		strings.HasPrefix(names[0], Health.OutputFile()) || strings.HasPrefix(names[0], Readiness.OutputFile())):
		return Faultf(p.field, "the name %s in the sandbox is taken by Mesos or Stowage", names[0])
	}
	for _, own := range mesosMounts {
		if isWithin(p.path, own) || isWithin(own, p.path) {
			return Faultf(p.field, "cannot be at, above or below %s: Mesos mounts that itself", own)
		}
	}
	for _, t := range s.Templates {
		if isWithin(p.path, t.Path) || isWithin(t.Path, p.path) {
			return Faultf(p.field, "%s would replace data in the volume %s at each start: put it beside the volume", p.path, t.Name)
		}
	}
	return nil
}
