package vm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/internal/testkit/vm/wire"
)

// Quote makes one shell word of each argument.
func Quote(args ...string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return strings.Join(words, " ")
}

// Try runs a script as root with bash -e -o pipefail, and returns its trimmed stdout. The error has its stderr.
func (m *Machine) Try(script string) (string, error) { return m.try(script, Patience) }

func (m *Machine) try(script string, patience time.Duration) (string, error) {
	if m.agent == nil {
		return "", errors.New("the VM has not started")
	}
	if os.Getenv("STOWAGE_VM_TRACE") != "" {
		defer func(began time.Time) { m.t.Logf("%5.1fs %.100q", time.Since(began).Seconds(), script) }(time.Now())
	}
	var result wire.Result
	select {
	case call := <-m.agent.Go("Guest.Run", script, &result, nil).Done:
		if call.Error != nil {
			return "", fmt.Errorf("%s: %w", script, call.Error)
		}
	case <-time.After(patience):
		return "", fmt.Errorf("%s: still running after %v", script, patience)
	}
	stdout := strings.TrimSpace(string(result.Stdout))
	if result.Status != 0 {
		return stdout, fmt.Errorf("%s: exit status %d\n%s%s", script, result.Status, result.Stdout, result.Stderr)
	}
	return stdout, nil
}

// Run is Try for a script that must succeed.
func (m *Machine) Run(script string) string {
	m.t.Helper()
	stdout, err := m.Try(script)
	testenv.Must(m.t, err)
	return stdout
}

// Expect runs a script that must succeed, and print exactly this.
func (m *Machine) Expect(script, want string) {
	m.t.Helper()
	if got := m.Run(script); got != want {
		m.t.Fatalf("%s\nprinted %q, want %q", script, got, want)
	}
}

// Await repeats a script until it succeeds, and returns what it printed then.
func (m *Machine) Await(script string) string {
	m.t.Helper()
	for deadline := time.Now().Add(Patience); ; {
		began := time.Now()
		stdout, err := m.Try(script)
		if err == nil {
			return stdout
		}
		if time.Now().After(deadline) {
			m.t.Fatalf("waited %v for %v", Patience, err)
		}
		// The one processor is needed for what is awaited.
		time.Sleep(min(time.Second/2+time.Since(began), 5*time.Second))
	}
}

// WriteFile replaces a file in the machine, and makes its directory.
func (m *Machine) WriteFile(name, content string) {
	m.t.Helper()
	m.write(name, []byte(content), 0o644)
}

// CopyIn copies a file or a directory of the host into the machine.
func (m *Machine) CopyIn(from, to string) {
	m.t.Helper()
	testenv.Must(m.t, filepath.Walk(from, func(file string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		content, err := os.ReadFile(file)
		if err == nil {
			below, _ := filepath.Rel(from, file)
			m.write(path.Join(to, below), content, info.Mode().Perm())
		}
		return err
	}))
}

func (m *Machine) write(name string, content []byte, mode fs.FileMode) {
	m.t.Helper()
	const pieceSize = 1 << 20
	for offset := 0; offset == 0 || offset < len(content); offset += pieceSize {
		piece := wire.Piece{
			Path: name, Mode: mode, Offset: int64(offset), Data: content[offset:min(offset+pieceSize, len(content))],
		}
		testenv.Must(m.t, m.agent.Call("Guest.Write", piece, new(int)))
	}
}

// Install installs or upgrades to a Debian package, such as one from Package.
func (m *Machine) Install(deb string) {
	m.t.Helper()
	m.WriteFile("/tmp/package.deb", deb)
	m.Run("dpkg --force-confold --install /tmp/package.deb")
}

// InstallProgram builds a command, named from the top of the repository, and puts it on the machine's PATH.
func (m *Machine) InstallProgram(pkg string) {
	m.t.Helper()
	dir := m.t.TempDir()
	onHost(m.t, goCommand(m.t, "build", "-trimpath", "-ldflags=-s -w", "-o", dir+"/", pkg))
	m.CopyIn(dir, "/usr/local/bin")
}

// GoTest builds the tests of a package, named from the top of the repository, and runs them as root in the machine,
// with the package's testdata and flags such as -test.run=X. A test that lacks something there fails, as in CI.
// The machine has no Go, so tests that need the program stowage use the one that Install has put there.
// While they run, /run/tests.log has their output so far.
func (m *Machine) GoTest(pkg string, flags ...string) string {
	m.t.Helper()
	const limit = time.Hour
	binary, dir := filepath.Join(m.t.TempDir(), "tests"), path.Join("/srv/tests", pkg)
	build := goCommand(m.t, "test", "-c", "-trimpath", "-ldflags=-s -w", "-o", binary, pkg)
	onHost(m.t, build)
	m.CopyIn(binary, dir+"/tests")
	testdata := filepath.Join(build.Dir, pkg, "testdata")
	if _, err := os.Stat(testdata); err == nil {
		m.CopyIn(testdata, dir+"/testdata")
	}
	output, err := m.try(fmt.Sprintf(`cd %s; CI=true STOWAGE_BIN=/usr/bin/stowage ./tests -test.v -test.timeout=%v %s 2>&1 |
		tee /run/tests.log`, Quote(dir), limit, Quote(flags...)), limit+Patience)
	testenv.Must(m.t, err)
	if !strings.Contains(output, "--- PASS") && !strings.Contains(output, "ns/op") {
		m.t.Fatalf("nothing in %s ran with %q:\n%s", pkg, flags, output)
	}
	return output
}
