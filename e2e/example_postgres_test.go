package e2e

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// standIn links a path that an example names to a test's own, for the length of the test. It replaces only such a link.
func standIn(t *testing.T, path, own string) {
	t.Helper()
	lock := flock.New(filepath.Join(os.TempDir(), filepath.Base(path)+".lock"))
	testenv.Must(t, lock.Lock())
	t.Cleanup(func() { _ = lock.Close() })
	if target, _ := os.Readlink(path); strings.Contains(target, t.Name()) {
		testenv.Must(t, os.Remove(path))
	}
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(own, path))
	if errors.Is(err, fs.ErrExist) {
		testenv.Lacking(t, "the example's "+path+" is in real use on this machine")
	}
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.Remove(path) })
}

func TestThePostgreSQLExample(t *testing.T) {
	t.Parallel()
	postgresBin(t)
	example, err := filepath.Abs("../examples/postgres.yaml")
	testenv.Must(t, err)
	if lines := strings.Count(readText(t, example), "\n"); lines > 40 {
		t.Errorf("the example has %d lines", lines)
	}
	v := newVault(t)
	testenv.Must(t, os.Mkdir(v.repository, 0o700))
	standIn(t, "/var/backups/stowage-pg", v.repository)
	standIn(t, "/etc/stowage-pg.password", v.passwordFile)
	c := startCLIWith(t, testcluster.Options{Agents: 2, Capacity: "3GiB"})
	feed := func(input string, args ...string) string {
		t.Helper()
		cmd := c.Command(args...)
		cmd.Stdin = strings.NewReader(input)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("stowage %q: %v\n%s\n%s", args, err, output, c.Try("logs", "pg-0").Stdout)
		}
		return string(output)
	}
	first, second := rand.Text(), rand.Text()
	feed(first+"\n", "secret", "create", "pg-password", "--from-file", "-")
	search := c.WatchArguments()
	feed("", "apply", "-f", example, "--wait")
	c.Stowage("cp", c.WriteFile("dump.sql", "create table t as select 42 as n;\n"), "pg-0:data/")
	feed(`\i data/dump.sql`, "exec", "pg", "--", "./psql", "-v", "ON_ERROR_STOP=1")
	c.prints("backed up data-pg-0", "backup", "create", "data-pg-0")

	feed(`it's \ `+second, "secret", "create", "pg-password", "--from-file", "-")
	// This does not wait for the end of the member's trial, as --wait would.
	c.Eventually("the new password to work", func() bool {
		return c.Try("exec", "pg", "--", "sh", "-c", `case $PGPASSWORD in it*) ./psql -Atc 'select n from t'; esac`).Stdout == "42\n"
	})
	if got := feed(first, "exec", "pg", "--", "sh", "-c", `! PGPASSWORD=$(cat) ./psql -c ''`); !strings.Contains(got, "password authentication failed") {
		t.Errorf("the old password gave %q", got)
	}
	exposed := search()
	if places := append(exposed.Having(first), exposed.Having(second)...); len(places) > 0 {
		t.Errorf("a password shows in %q", places)
	}

	c.Stowage("exec", "pg", "--", "fallocate", "-l", "780MiB", "data/ballast")
	c.Eventually("the volume to grow", func() bool { return c.inspect("data-pg-0").Size == 1280*mib })

	if c.Real {
		c.Stowage("scale", "pg", "2", "--wait")
		if members := daemonsOf(c.Cluster, "pg"); members["pg-0"].Host == members["pg-1"].Host {
			t.Errorf("both members are on one host: %+v", members)
		}
		c.prints("backed up data-pg-1", "backup", "create", "data-pg-1")
	}
}
