package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// postgresBin is where Debian keeps PostgreSQL's programs.
func postgresBin(t testing.TB) string {
	t.Helper()
	testenv.NeedRoot(t)
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_amcheck")
	if len(found) == 0 {
		testenv.Lacking(t, "it needs PostgreSQL: install the package postgresql")
	}
	return filepath.Dir(found[len(found)-1])
}

// postgresSet is one server, which listens only on a socket in the directory. It makes its database if the volume has none.
func postgresSet(name, bin, socketDir string) string {
	return fmt.Sprintf(`kind: StatefulSet
name: %s
minReadySeconds: 0
user: postgres
cpus: 0.2
mem: 256MiB
command: |
  [ -e data/pg/PG_VERSION ] || %s/initdb --no-sync --wal-segsize 1 data/pg
  rm -f data/pg/postmaster.pid
  exec %[2]s/postgres -D data/pg -c listen_addresses= -k %s -c shared_buffers=16MB
healthCheck: {command: %[2]s/pg_isready -h %[3]s, interval: 200ms}
volumeClaimTemplates:
  - {name: data, size: 320MiB, path: data, profile: xfs}
`, name, bin, socketDir)
}

type postgres struct {
	t              testing.TB
	bin, socketDir string
}

func newPostgres(t testing.TB) postgres {
	p := postgres{t: t, bin: postgresBin(t)}
	var err error
	// The server's user cannot enter a test's own directory.
	p.socketDir, err = os.MkdirTemp("", "pg")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(p.socketDir) })
	testenv.Must(t, os.Chmod(p.socketDir, 0o777))
	return p
}

func (p postgres) command(program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(p.t.Context(), filepath.Join(p.bin, program), args...)
	command.Env = append(os.Environ(), "PGHOST="+p.socketDir, "PGUSER=postgres", "PGDATABASE=postgres")
	return command
}

func (p postgres) run(program string, args ...string) string {
	p.t.Helper()
	output, err := p.command(program, args...).CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v\n%s", program, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (p postgres) query(sql string) string { return p.run("psql", "-AtXc", sql) }

// wantConsistent checks every table and index, and that no transaction of pgbench is there in part.
func (p postgres) wantConsistent() {
	p.t.Helper()
	p.run("pg_amcheck", "--install-missing", "--heapallindexed", "postgres")
	const balanced = `select (select sum(abalance) from pgbench_accounts) = (select sum(delta) from pgbench_history)
		and (select sum(bbalance) from pgbench_branches) = (select sum(delta) from pgbench_history)`
	if got := p.query(balanced); got != "t" {
		p.t.Errorf("the balances agree: %q", got)
	}
}

func TestPostgreSQLIsGrownSnapshottedAndClonedUnderLoad(t *testing.T) {
	t.Parallel()
	db, staging := newPostgres(t), newPostgres(t)
	c := startCLIWith(t, testcluster.Options{Capacity: "2GiB"})
	c.addXFSProfile()
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", postgresSet("db", db.bin, db.socketDir)))
	db.run("pgbench", "-i", "-q")
	task := taskIDsOf(c.Cluster, "db")[0]
	load, ended := db.command("pgbench", "-c", "2", "-R", "100", "-T", "3600"), make(chan error, 1)
	testenv.Must(t, load.Start())
	go func() { ended <- load.Wait() }()
	c.Eventually("transactions", func() bool { return db.query("select count(*) > 20 from pgbench_history") == "t" })

	c.prints("grown from 320MiB to 400MiB", "volume", "resize", "data-db-0", "400MiB")
	if v := c.inspect("data-db-0"); v.Size != 400*mib || v.Used == nil || *v.Used+*v.Available <= 320*mib {
		t.Errorf("the grown volume is %+v", v)
	}
	c.Stowage("snapshot", "create", "data-db-0", "busy", "--max-freeze", "2m")
	c.Stowage("volume", "clone", "data-db-0", "data-staging-0", "--max-freeze", "2m")
	c.awaitFree((2048 - 3*400) * mib)
	select {
	case err := <-ended:
		t.Fatal("pgbench ended: ", err)
	default:
	}
	if now := taskIDsOf(c.Cluster, "db")[0]; now != task {
		t.Errorf("the server was restarted: its task was %s, and is %s", task, now)
	}
	testenv.Must(t, load.Process.Kill())

	c.Stowage("apply", "--wait", "-f", c.WriteFile("staging.yaml", postgresSet("staging", staging.bin, staging.socketDir)))
	staging.wantConsistent()
}
