package spec

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/stowage/stowage/mesos"
)

// This file makes a template's path lead to its volume in a container with an image, whose root is thrown away.

const (
	maxImagePath = 1024
	// boundPrefix begins the name in the sandbox of a volume that has an absolute path.
	boundPrefix  = ".volume-"
	enterSandbox = `cd "${MESOS_SANDBOX:?}" || exit; `
)

var (
	// Mesos mounts these in every image.
	mesosMounts = []string{"/dev", "/proc", "/sys", "/mnt/mesos/sandbox"}
	// Most images have these as absolute links, which Mesos follows on the host.
	usualLinks = []string{"/var/run", "/var/lock"}
)

// sandboxName is where Mesos puts the volume, which can only be directly in the sandbox.
// No relative path starts with a dot, so the name for an absolute one is free.
func (t ClaimTemplate) sandboxName() string {
	if path.IsAbs(t.Path) {
		return boundPrefix + t.Name
	}
	return t.Path
}

func (t ClaimTemplate) isRelative() bool { return !path.IsAbs(t.Path) }

func isWithin(inner, outer string) bool {
	return strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
}

func (s *StatefulSet) validatePath(field, at string) error {
	switch {
	case !path.IsAbs(at):
		if sandboxEntry.MatchString(at) && len(at) <= 255 && at != "stdout" && at != "stderr" {
			return nil
		}
		// Mesos skips such a volume with only a line in its log, and the data would land in the sandbox.
		return Faultf(field, "%q must be one plain name, such as data: Mesos puts a volume directly in the sandbox, "+
			"beside stdout and stderr. With an image, it may also be an absolute path", at)
	case s.Image == "":
		return Faultf(field, "an absolute path needs an image: without one, use one plain name in the sandbox, such as data")
	case len(at) > maxImagePath || strings.Contains(at, "..") || strings.ContainsFunc(at, unicode.IsControl):
		return Faultf(field, `%.60q must have at most %d bytes, no "..", and no control character`, at, maxImagePath)
	}
	for _, own := range mesosMounts {
		if isWithin(at, own) || isWithin(own, at) {
			return Faultf(field, "a volume cannot be at or above %s, nor below it: Mesos mounts that itself", own)
		}
	}
	for _, link := range usualLinks {
		if isWithin(at, link) {
			return Faultf(field, "%s is a link in most images, and Mesos would mount the volume outside the image: "+
				"give the path that it leads to, below /run", link)
		}
	}
	return nil
}

// vetPaths refuses a relative path for an entry point, whose directory only the image decides.
func (s *StatefulSet) vetPaths() error {
	if i := slices.IndexFunc(s.Templates, ClaimTemplate.isRelative); i >= 0 && s.Command == "" {
		return Faultf(fmt.Sprintf("volumeClaimTemplates[%d].path", i),
			"an entry point starts in the image's WORKDIR, where %q is not the volume, and what it wrote would be lost: "+
				"give the absolute path at which the image keeps its data, or a command", s.Templates[i].Path)
	}
	return nil
}

// imageMounts binds each volume with an absolute path from the sandbox into the image, outer ones first.
func (s *StatefulSet) imageMounts() (mounts []*mesos.Volume) {
	for _, t := range s.Templates {
		if t.isRelative() {
			continue
		}
		mounts = append(mounts, &mesos.Volume{
			Mode: mesos.Volume_RW.Enum(), ContainerPath: &t.Path,
			Source: &mesos.Volume_Source{
				Type: mesos.Volume_Source_SANDBOX_PATH.Enum(),
				SandboxPath: &mesos.Volume_Source_SandboxPath{
					Type: mesos.Volume_Source_SandboxPath_SELF.Enum(), Path: new(t.sandboxName()),
				},
			},
		})
	}
	slices.SortFunc(mounts, func(a, b *mesos.Volume) int {
		return strings.Compare(a.GetContainerPath(), b.GetContainerPath())
	})
	return mounts
}

// inSandbox makes a command start with its secrets, and where the volumes and files with relative paths are.
// Mesos starts it in the image's WORKDIR.
func (s *StatefulSet) inSandbox(command string) string {
	command = s.secretVariables() + command
	if s.Image == "" || !slices.ContainsFunc(s.Templates, ClaimTemplate.isRelative) && !s.hasProvisionsInSandbox() {
		return command
	}
	return enterSandbox + command
}

// mountChecks is shell code that ends the task unless each absolute path is its volume.
func (s *StatefulSet) mountChecks() string {
	var b strings.Builder
	for _, t := range s.Templates {
		if !t.isRelative() {
			fmt.Fprintf(&b, `[ %[1]s -ef "$MESOS_SANDBOX/%[2]s" ] || { printf '%%s is not the volume %[3]s: `+
				`if it leads through a link in the image, give the real path\n' %[1]s >&2; exit 1; }; `,
				"'"+strings.ReplaceAll(t.Path, "'", `'\''`)+"'", t.sandboxName(), t.Name)
		}
	}
	return b.String()
}
