package testcluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// ReleasePackage returns the release's .deb for amd64. It is built from the repository's history, and kept.
func ReleasePackage(t testing.TB) string {
	t.Helper()
	kept := releaseBinary(t) + ".deb"
	if deb, err := os.ReadFile(kept); err == nil {
		return string(deb)
	}
	source := t.TempDir()
	_, err := run(exec.Command("sh", "-ec", `git -C "$(git rev-parse --show-toplevel)" archive "$1" | tar -xC "$2"
		make -C "$2" dist ARCHES=amd64 VERSION=0`, "sh", releaseCommit, source))
	testenv.Must(t, err)
	deb, err := os.ReadFile(filepath.Join(source, "dist", "stowage_0_amd64.deb"))
	testenv.Must(t, err)
	testenv.Must(t, durable.WriteFile(kept, deb, 0o644))
	return string(deb)
}
