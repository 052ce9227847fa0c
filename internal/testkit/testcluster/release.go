package testcluster

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// releaseCommit is the release from which an upgrade must work. .ci/run reads this line.
const releaseCommit = "1d05f78628f1e5e5ec34e655bc86e367c2d02c94"

func run(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return output, nil
}

// buildRelease builds the release from the repository's history, and keeps the binary for later runs.
var buildRelease = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(cache, "stowage", "release-"+releaseCommit)
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	if err := os.MkdirAll(filepath.Dir(binary), 0o755); err != nil {
		return "", err
	}
	source, err := os.MkdirTemp(filepath.Dir(binary), "source-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(source)
	top, err := run(exec.Command("git", "rev-parse", "--show-toplevel"))
	if err != nil {
		return "", err
	}
	archive := filepath.Join(source, "release.tar")
	for _, step := range []*exec.Cmd{
		exec.Command("git", "-C", string(bytes.TrimSpace(top)), "archive", "--output", archive, releaseCommit),
		exec.Command("tar", "-xf", archive, "-C", source),
		goBuild(source, filepath.Join(source, "stowage"), "./cmd/stowage"),
	} {
		if _, err := run(step); err != nil {
			return "", err
		}
	}
	return binary, os.Rename(filepath.Join(source, "stowage"), binary)
})

func releaseBinary(t testing.TB) string {
	t.Helper()
	testenv.NeedProgram(t, "git", "git")
	if _, err := run(exec.Command("git", "cat-file", "-e", releaseCommit)); err != nil {
		testenv.Lacking(t, "it needs a clone that has the commit of the release: "+err.Error())
	}
	binary, err := buildRelease()
	if err != nil {
		t.Fatal("cannot build the release: ", err)
	}
	return binary
}

// install puts a program at the cluster's own path for stowage, as a package manager would.
func (c *Cluster) install(program string) {
	c.t.Helper()
	content, err := os.ReadFile(program)
	c.must(err)
	c.binary = filepath.Join(c.Dir, "bin", "stowage")
	c.must(os.MkdirAll(filepath.Dir(c.binary), 0o755))
	c.must(durable.WriteFile(c.binary, content, 0o755))
}

// Upgrade installs this version over the release. What runs goes on running.
func (c *Cluster) Upgrade() {
	c.t.Helper()
	c.install(Binary(c.t))
}
