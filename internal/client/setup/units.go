package setup

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/packaging"
)

// setting reaches a daemon as a variable, so that /etc/default/stowage and any flag can override it.
type setting struct{ name, value string }

func (p *Plan) listenSettings(h holder, port uint16) []setting {
	root := p.request.Root
	return []setting{
		{"listen", hostPort(p.listenIP, port)},
		{"advertise", "https://" + hostPort(p.address, port)},
		{"listen-cert-file", root.certFile(h)},
		{"listen-key-file", root.keyFile(h)},
		{"listen-client-ca-file", root.caFile()},
	}
}

func (p *Plan) serveSettings() []setting {
	return append([]setting{
		{"agent", p.Agent},
		{"agent-work-dir", p.WorkDir},
		{"config-dir", p.request.Root.providersDir()},
		{"profiles", p.request.Root.profilesFile()},
		{"ca-file", p.Config.CAFile},
		{"cert-file", p.Config.CertFile},
		{"key-file", p.Config.KeyFile},
		{"credential-file", p.Config.CredentialFile},
		{"token-file", p.Config.TokenFile},
		{"jwt-secret-key", p.Config.Setup.JWTSecretKey},
		// The work directory's link leads to the state directory, wherever that is.
		{"listen-socket", filepath.Join(p.WorkDir, "stowage", "admin.sock")},
	}, p.listenSettings(forHost, p.port())...)
}

func (p *Plan) schedulerPort() uint16 {
	return cmp.Or(p.Config.Setup.SchedulerPort, DefaultSchedulerPort)
}

func (p *Plan) schedulerSettings() []setting {
	root := p.request.Root
	return append([]setting{
		{"master", p.Config.Master},
		{"config", root.ConfigFile()},
		{"admin-ca-file", root.caFile()},
		{"admin-cert-file", root.certFile(forScheduler)},
		{"admin-key-file", root.keyFile(forScheduler)},
	}, p.listenSettings(forScheduler, p.schedulerPort())...)
}

// quote makes one word of a unit file, which has C's escapes, and specifiers that start with %.
func quote(text string) string { return strings.ReplaceAll(strconv.Quote(text), "%", "%%") }

func (p *Plan) addUnit(unit string, settings []setting) error {
	p.Units = append(p.Units, unit)
	text := []byte("# Put your own settings in /etc/default/stowage, which overrides these.\n[Service]\n")
	for _, s := range settings {
		if s.value != "" {
			text = fmt.Appendf(text, "Environment=%s\n", quote(access.Variable(s.name)+"="+s.value))
		}
	}
	p.add(File{
		Path: p.request.Root.dropIn(unit), Purpose: "the settings of " + unit,
		content: stamp(text), mode: public, readBy: []string{unit},
	}, unedited)
	return p.installUnit(unit)
}

// installUnit is for a program that came alone, as from go install.
func (p *Plan) installUnit(unit string) error {
	root := p.request.Root
	path := root.path("usr/local/lib/systemd/system", unit)
	old, _ := os.ReadFile(path)
	installed := slices.ContainsFunc([]string{"etc", "usr/lib", "lib"}, func(dir string) bool {
		return exists(root.path(dir, "systemd/system", unit))
	})
	if installed && unedited(old) {
		p.Warnings = append(p.Warnings, path+" is from an earlier setup, and may hide the installed unit: remove it")
	}
	if installed || exists(path) && !unedited(old) {
		return nil
	}
	text, err := packaging.Units.ReadFile("systemd/" + unit)
	text = bytes.ReplaceAll(text, []byte(`"/usr/bin/stowage"`), []byte(quote(p.request.Binary)))
	p.add(File{
		Path: path, Purpose: "the unit, since none is installed", content: stamp(text), mode: public, readBy: []string{unit},
	}, unedited)
	return err
}

var assignment = regexp.MustCompile(`(?m)^\s*(STOWAGE_\w+)=["']?[^"'\s]`)

func (p *Plan) warnOfOverrides() {
	path := p.request.Root.settingsFile()
	text, _ := os.ReadFile(path) // A host need not have one.
	var names []string
	for _, match := range assignment.FindAllSubmatch(text, -1) {
		names = append(names, string(match[1]))
	}
	if len(names) > 0 {
		p.Warnings = append(p.Warnings,
			fmt.Sprintf("%s stays as it is, and overrides these settings with its %s", path, strings.Join(names, ", ")))
	}
}
