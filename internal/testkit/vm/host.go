package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

// need skips the test unless VM tests are asked for. Then anything that is missing is a failure.
func need(t testing.TB) {
	t.Helper()
	if os.Getenv("STOWAGE_VM") == "" {
		t.Skip("skipped, because it needs a VM: run make test-vm")
	}
	if os.Geteuid() != 0 {
		t.Fatal("making the VM's image needs root: run it with sudo")
	}
	for program, debianPackage := range map[string]string{
		qemu: "qemu-system-x86", "qemu-img": "qemu-utils", "debootstrap": "debootstrap", "mkfs.ext4": "e2fsprogs",
	} {
		if _, err := exec.LookPath(program); err != nil {
			t.Fatalf("the VM needs %s: install the package %s", program, debianPackage)
		}
	}
}

// MesosPrefix is where Mesos is installed, on the host and in the VM alike. It is empty if there is none.
func MesosPrefix() string {
	prefix := os.Getenv("MESOS_PREFIX")
	if prefix != "" {
		prefix, _ = filepath.Abs(prefix)
	}
	return prefix
}

// onHost runs a command outside the VM, and returns its output.
func onHost(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// atTop prepares a command that builds for the VM, at the top of the repository.
func atTop(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = filepath.Dir(onHost(t, exec.Command("go", "env", "GOMOD")))
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return cmd
}

func goCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return atTop(t, "go", args...)
}

// packages holds each version's package, so that a run builds it once.
var packages = map[string]string{}

// Package returns the .deb that make dist builds from the working tree, under the given version.
func Package(t testing.TB, version string) string {
	t.Helper()
	need(t)
	if packages[version] == "" {
		dist := t.TempDir()
		onHost(t, atTop(t, "make", "dist", "ARCHES=amd64", "DIST="+dist, "VERSION="+version))
		deb, err := os.ReadFile(filepath.Join(dist, "stowage_"+version+"_amd64.deb"))
		testenv.Must(t, err)
		packages[version] = string(deb)
	}
	return packages[version]
}
