package testcluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stowage/stowage/internal/testkit/looptest"
)

const dirVariable = "STOWAGE_TEST_DIR"

// Main is looptest.Main, with a directory for the programs that the tests build.
func Main(m *testing.M) { os.Exit(runWithDir(m)) }

func runWithDir(m *testing.M) int {
	// The copies of the test binary that run in the namespaces inherit the directory.
	if os.Getenv(dirVariable) == "" {
		dir, err := os.MkdirTemp("", "stowage-bin-")
		if err == nil {
			defer os.RemoveAll(dir)
			err = errors.Join(os.Chmod(dir, 0o755), os.Setenv(dirVariable, dir))
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return looptest.Isolated(m)
}

var (
	buildStowage = sync.OnceValues(func() (string, error) {
		if given := os.Getenv("STOWAGE_BIN"); given != "" {
			return filepath.Abs(given)
		}
		return build("cmd/stowage")
	})
	buildStandin = sync.OnceValues(func() (string, error) { return build("internal/testkit/testcluster/standin") })
)

func build(program string) (string, error) {
	if os.Getenv(dirVariable) == "" {
		return "", errors.New("the package's TestMain must call testcluster.Main")
	}
	binary := filepath.Join(os.Getenv(dirVariable), filepath.Base(program))
	_, err := run(goBuild("", binary, "github.com/stowage/stowage/"+program))
	return binary, err
}

// goBuild has the flags of make build.
func goBuild(dir, binary, program string) *exec.Cmd {
	cmd := exec.Command("go", "build", "-trimpath", "-tags", "grpcnotrace", "-buildvcs=false", "-o", binary, program)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	return cmd
}

// Binary is the path of stowage: STOWAGE_BIN, or else one that is built on first use.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := buildStowage()
	if err != nil {
		t.Fatal("cannot build stowage: ", err)
	}
	return binary
}
