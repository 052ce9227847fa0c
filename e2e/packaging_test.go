package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// packager runs the packaging scripts with the binary that the tests have built already.
type packager struct {
	t   *testing.T
	dir string
}

func newPackager(t *testing.T) packager {
	p := packager{t, t.TempDir()}
	p.program("go", `while [ "$1" != -o ]; do shift; done; cp "$STOWAGE_BIN" "$2"`)
	p.program("systemctl", `echo "$@" >> "$0.log"`)
	return p
}

func (p packager) program(name, script string) {
	if err := os.WriteFile(filepath.Join(p.dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
		p.t.Fatal(err)
	}
}

func (p packager) run(argv ...string) string {
	p.t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = ".."
	cmd.Env = append(os.Environ(), "STOWAGE_BIN="+testcluster.Binary(p.t), "GO="+p.dir+"/go",
		"PATH="+p.dir+":"+os.Getenv("PATH"), "DPKG_ROOT=")
	output, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%q: %v\n%s", argv, err, output)
	}
	return string(output)
}

func TestThePackageReloadsOnUpgrade(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "dpkg-deb", "dpkg")
	p := newPackager(t)
	root, name := p.dir+"/root", p.dir+"/stowage_1.2.3_"
	p.run("packaging/dist.sh", p.dir, "v1.2.3", runtime.GOARCH)
	p.run("dpkg-deb", "--raw-extract", name+runtime.GOARCH+".deb", root)
	listing := p.run("tar", "-tzf", name+"linux_"+runtime.GOARCH+".tar.gz")
	for _, file := range []string{"bin/stowage", "lib/systemd/system/stowage.service", "share/stowage/examples/local.json",
		"share/stowage/monitoring/alerts.yml", "share/stowage/monitoring/grafana.json", "share/bash-completion/completions/stowage",
		"share/man/man1/stowage.1.gz", "share/man/man1/stowage-volume-create.1.gz"} {
		if info, err := os.Stat(root + "/usr/" + file); err != nil || info.Size() == 0 ||
			!strings.Contains(listing, "/"+file+"\n") {
			t.Errorf("the package or the tarball lacks %s: %v", file, err)
		}
	}
	p.run(root+"/usr/bin/stowage", "check", "--strict", root+"/usr/share/stowage/examples/local.json",
		root+"/usr/share/stowage/examples/profiles.json")

	for _, step := range []struct{ scripts, want string }{
		{"postinst configure", "daemon-reload"},
		{"prerm upgrade 2; postrm upgrade 2; postinst configure 1", "daemon-reload, --quiet is-active stowage.service, reload stowage.service, try-restart stowage-scheduler.service"},
		{"prerm remove; postrm remove; postrm purge", "disable --now stowage.service stowage-scheduler.service, daemon-reload"},
	} {
		for script := range strings.SplitSeq(step.scripts, "; ") {
			p.run(strings.Fields(root + "/DEBIAN/" + script)...)
		}
		log, _ := os.ReadFile(p.dir + "/systemctl.log")
		if got := strings.ReplaceAll(strings.TrimSpace(string(log)), "\n", ", "); got != step.want ||
			os.Remove(p.dir+"/systemctl.log") != nil {
			t.Errorf("%s ran systemctl %s", step.scripts, got)
		}
	}
}

// Any of these would give the service a mount namespace of its own.
var mountNamespaceSetting = regexp.MustCompile(
	`(?m)^\s*(Private|Protect|ReadOnly|ReadWrite|Inaccessible|Bind|Mount|TemporaryFileSystem|Root|DynamicUser|NoExecPaths|ExecPaths|ProcSubset|LogNamespace)\w*=`)

func TestInstalledUnitsAreValidAndShareTheAgentsMounts(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "systemd-analyze", "systemd")
	p := newPackager(t)
	prefix := p.dir + "/opt"
	p.run("packaging/stage.sh", testcluster.Binary(t), prefix)
	units, _ := filepath.Glob(prefix + "/lib/systemd/system/*.service")
	if complaints := p.run(append([]string{"systemd-analyze", "verify", "--man=no"}, units...)...); strings.Contains(complaints, "stowage") {
		t.Error(complaints)
	}
	for _, unit := range units {
		text, _ := os.ReadFile(unit)
		if setting := mountNamespaceSetting.Find(text); setting != nil {
			t.Errorf("%s has %s", unit, setting)
		}
		// With --help, the program refuses an unknown command or flag, and starts nothing.
		line := regexp.MustCompile(`(?m)^ExecStart=(.*)$`).FindSubmatch(text)[1]
		if help := p.run("sh",
			"-c",
			strings.NewReplacer("${", `"${`, "}", `}"`).Replace(string(line))+" --help"); !strings.HasPrefix(string(line), `"`+prefix) ||
			!strings.Contains(help, "--work-dir") {
			t.Errorf("%s starts %s", unit, line)
		}
	}
}
