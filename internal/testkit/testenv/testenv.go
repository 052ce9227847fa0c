// Package testenv has what every kind of test needs: skipping when the machine lacks something, and waiting.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// NeedRoot skips the test unless it runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacking(t, "it needs root: run it with sudo")
	}
}

// NeedProgram skips the test unless the program, from the named Debian package, is on PATH.
func NeedProgram(t testing.TB, program, debianPackage string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		Lacking(t, fmt.Sprintf("it needs %s: install the package %s", program, debianPackage))
	}
}

// Lacking skips the test, or fails it in CI, which must have everything.
func Lacking(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("this test may not be skipped in CI, but %s", reason)
	}
	t.Skipf("skipped, because %s", reason)
}
