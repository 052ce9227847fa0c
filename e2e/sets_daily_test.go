package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// A member fails a check while its volume has the file of that name. It prints the list of its peers when that changes.
const chattySet = `kind: StatefulSet
name: db
replicas: 2
podManagementPolicy: Parallel
minReadySeconds: 0
ports: [{name: peer, base: 31400}]
command: |
  rm -f data/sick; seq 100; echo "first $STOWAGE_PEERS_PEER"; echo complaint >&2
  while sleep 0.2; do
    now=$(paste -sd, .stowage/peers); [ "$now" = "$last" ] || echo "peers $now."; last=$now
  done
healthCheck: {command: 'echo "is $STOWAGE_NAME sick?"; ! test -e data/sick', interval: 200ms, failures: 2}
readinessCheck: {command: 'echo "is $STOWAGE_NAME busy?" >&2; ! test -e data/busy', interval: 200ms}
volumeClaimTemplates:
  - {name: data, size: 64MiB}
`

func descriptionOf(c *testcluster.Cluster, name string) (d status.Description) {
	c.JSON(&d, "describe", name)
	return d
}

func wantWords(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func TestASetIsDescribedStoppedStartedAndRolledBack(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Agents: 2, CommonPorts: "31400-31409"})
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", chattySet))
	first := daemonsOf(c, "db")
	address := func(member string) string { return descriptionOf(c, daemonsOf(c, "db")[member].Host).Host.Address }
	zero, one := address("db-0"), address("db-1")
	peers := fmt.Sprintf("peers db-0 %s peer=31400,db-1 %s peer=31401", zero, one)
	wantWords(t, awaitLog(c, "db-1", peers+"."), fmt.Sprintf("first db-0=%s:31400,db-1=%s:31401", zero, one))

	if tail := c.Stowage("logs", "db-1", "--tail", "3"); !strings.HasPrefix(tail, "100\nfirst ") || !strings.Contains(tail, "complaint\n") {
		t.Errorf("the tail is:\n%s", tail)
	}

	c.Stowage("scale", "db", "3", "--wait")
	awaitLog(c, "db-0", fmt.Sprintf("%s,db-2 %s peer=31402.", peers, address("db-2")))
	c.Stowage("scale", "db", "2", "--wait")
	if file := c.Stowage("exec", "db-1", "--", "cat", ".stowage/peers"); strings.Count(file, "\n") != 2 {
		t.Errorf("after scaling down, the peers are:\n%s", file)
	}

	// A member that is not ready runs on. One that is not healthy restarts.
	data := descriptionOf(c, "data-db-1").Volumes[0].Path
	testenv.Must(t, os.WriteFile(filepath.Join(data, "busy"), nil, 0o644))
	c.Eventually("db-1 to be unready", func() bool { return daemonsOf(c, "db")["db-1"].Status == "unready" })
	wantWords(t, c.Stowage("describe", "db"), "Running: 1/2", "db-1 fails its readiness check: is db-1 busy? exit status 1")
	log := c.Stowage("logs", "db-1")
	if now := daemonsOf(c, "db")["db-1"]; now.TaskID != first["db-1"].TaskID || strings.Contains(log, "check") || strings.Contains(log, "is db-1") {
		t.Errorf("db-1 is %+v, and has logged:\n%s", now, log)
	}
	testenv.Must(t, os.Rename(filepath.Join(data, "busy"), filepath.Join(data, "sick")))
	c.Eventually("db-1 to be back", func() bool { m := descriptionOf(c, "db-1").Members[0]; return m.Restarts == 1 && m.Settled })
	c.KillScheduler()
	c.Stowage("start", "db", "--wait")
	wantWords(t, c.Stowage("describe", "db-1"), "Restarts: 1", "ago, its task was killed for failing its health check",
		"was last restarted by its health check: is db-1 sick? exit status 1", "db-1 fails its readiness check", "data-db-1")

	c.Stowage("stop", "db-1")
	wantWords(t, c.Stowage("run", "-v", "data-db-1:data", "--", "sh", "-c", "touch data/mended && echo mended"), "mended")
	c.Stowage("snapshot", "create", "data-db-1", "kept")
	wantWords(t, c.Stowage("describe", "data-db-1"), "State: available", "stopped", "remedy: stowage start db-1",
		"made the volume data-db-1", "Snapshots: NAME TAKEN kept", "the snapshot job on data-db-1 is done")
	wantWords(t, c.Stowage("describe", first["db-1"].Host), "State: connected", "Providers: NAME STATE VERSION VOLUMES", "data-db-1", "db-1 has stopped")
	c.Stowage("start", "db-1", "--wait")
	if now := daemonsOf(c, "db"); now["db-0"].TaskID != first["db-0"].TaskID || now["db-1"].Status != "running" {
		t.Errorf("after the stop and start of db-1: %+v", now)
	}

	next := c.WriteFile("next.yaml", chattySet+"env: {MODE: fast}\n")
	wantWords(t, c.Stowage("apply", "--dry-run", "-f", next), "would be updated", "--- stored +++ new", "+env: + MODE: fast cpus: 0.1")
	c.Stowage("apply", "--wait", "-f", next)
	wantWords(t, c.Stowage("history", "db", "--revision", "2"), "MODE: fast")
	wantWords(t, c.Stowage("rollback", "db", "--dry-run"), "goes back to revision 1", "-env: - MODE: fast")
	wantRefusal(t, c.Try("rollback", "db", "--to", "7"), `db has no revision "7"`)
	c.Stowage("rollback", "db", "--wait")
	wantWords(t, c.Stowage("history", "db"), "3 "+first["db-0"].Version, "current, complete 2 env (rollback to 1)")

	wantRefusal(t, c.Try("describe", "data-bd-1"), `"data-db-1"`)
	c.Stowage("volume", "create", "db", "--size", "32MiB")
	wantRefusal(t, c.Try("describe", "db"), "db is both a StatefulSet and a Volume")
	wantWords(t, c.Stowage("describe", "db", "--kind", "volume"), "Size: 32MiB")
}
