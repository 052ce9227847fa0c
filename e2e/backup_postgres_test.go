package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestPostgreSQLComesBackFromS3AfterItsHostIsDestroyed(t *testing.T) {
	testcluster.NeedMesos(t)
	db, v := newPostgres(t), newVault(t)
	v.repository, v.env = testenv.StartS3(t)
	v.repository = "s3:" + v.repository
	c := startCLIWith(t, testcluster.Options{Agents: 2, Capacity: "2GiB"})
	c.addXFSProfile()
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", postgresSet("db", db.bin, db.socketDir)))
	db.run("pgbench", "-i", "-q")
	load := db.command("pgbench", "-c", "2", "-R", "50", "-T", "3600")
	c.must(load.Start())
	go func() { _ = load.Wait() }() // It fails when its server goes.
	c.Eventually("transactions", func() bool { return db.query("select count(*) > 20 from pgbench_history") == "t" })
	committed, by := db.query("select count(*) from pgbench_history"), time.Now()
	wantBack := func(c cli) {
		t.Helper()
		c.Eventually("the server", func() bool { return db.command("pg_isready").Run() == nil })
		db.wantConsistent()
		if db.query("select count(*) >= "+committed+" from pgbench_history") != "t" {
			t.Errorf("some of the %s transactions from before the backup are missing", committed)
		}
	}
	c.Stowage("apply", "-f", v.policy(c, `"data-db-*"`, `schedule: "@every 20s"`))
	c.Eventually("a scheduled backup", func() bool {
		return slices.ContainsFunc(c.backups(), func(b backupapi.Backup) bool { return b.Time.After(by) && b.Service == "db" })
	})

	home := c.inspect("data-db-0").Host
	lost := c.Nodes[slices.IndexFunc(c.Nodes, func(n *testcluster.Node) bool { return n.Hostname == home })]
	lost.CutPower()
	c.must(os.RemoveAll(lost.PoolDir))
	c.prints("from the backup data-db-0@", "replace", "db-0", "--force", "--from-backup")
	wantBack(c)
	if now := daemonsOf(c.Cluster, "db")["db-0"].Host; now == home {
		t.Errorf("the member is on %s", now)
	}
	logs, _ := filepath.Glob(c.Dir + "/*.log")
	for _, log := range logs {
		if _, key, _ := strings.Cut(v.env[1], "="); strings.Contains(readText(t, log), key) || strings.Contains(readText(t, log), vaultPassword) {
			t.Errorf("%s has a secret", log)
		}
	}
	c.Stowage("rm", "--kind", "BackupPolicy", "nightly")
	c.Stowage("rm", "db")
	c.Eventually("the server to stop", func() bool { return len(c.Tasks()) == 0 && db.command("pg_isready").Run() != nil })

	t.Setenv("MESOS_PREFIX", "")
	fresh := startCLIWith(t, testcluster.Options{Capacity: "2GiB"})
	fresh.addXFSProfile()
	fresh.Stowage("apply", "-f", v.policy(fresh, `"data-db-*"`, ""))
	fresh.Stowage("volume", "create", "data-db-0", "--from-backup", "data-db-0")
	fresh.Stowage("apply", "--wait", "-f", fresh.WriteFile("db.yaml", fresh.Stowage("backup", "spec", "data-db-0")))
	wantBack(fresh)
}
