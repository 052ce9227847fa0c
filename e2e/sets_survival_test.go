package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

// Each member counts on from the records that it finds, syncs each one, and then acknowledges it outside the cluster.
// A second writer or an empty volume would repeat a number. log-0 stays in its volume; log-1 has nothing open between records.
const ledgerSet = `kind: StatefulSet
minReadySeconds: 0
name: log
replicas: %d
podManagementPolicy: Parallel
env: {OUTSIDE: %q}
command: |
  ledger=data/ledger
  if [ "$STOWAGE_ORDINAL" = 0 ]; then cd data; ledger=ledger; fi
  stop() { [ -e "$OUTSIDE/linger" ] || exit; }; trap stop TERM
  touch $ledger; n=$(wc -l <$ledger)
  while n=$((n+1)); do
    echo "$n $$" >>$ledger && sync $ledger && echo "$n $$" >>"$OUTSIDE/$STOWAGE_NAME"
    sleep 0.1
  done
terminationGracePeriod: 10m
volumeClaimTemplates: [{name: data, size: 16MiB}]
`

type ledgers struct {
	*testcluster.Cluster
	t       *testing.T
	outside string
}

func startLedgers(t *testing.T, replicas int) ledgers {
	l := ledgers{Cluster: testcluster.Start(t, testcluster.Options{Agents: 2}), t: t}
	l.outside = filepath.Dir(l.WriteFile("outside/keep", ""))
	l.apply(replicas)
	return l
}

func (l ledgers) apply(replicas int) {
	l.t.Helper()
	l.Stowage("apply", "-f", l.WriteFile("log.yaml", fmt.Sprintf(ledgerSet, replicas, l.outside)), "--wait")
}

type ledgerRecord struct{ number, pid int }

func readRecords(path string) (records []ledgerRecord) {
	text, _ := os.ReadFile(path) // there is none before the first record
	for line := range strings.Lines(string(text)) {
		var r ledgerRecord
		if _, err := fmt.Sscanf(line, "%d %d\n", &r.number, &r.pid); err == nil && strings.HasSuffix(line, "\n") {
			records = append(records, r)
		}
	}
	return records
}

func (l ledgers) acknowledged(member string) []ledgerRecord {
	return readRecords(filepath.Join(l.outside, member))
}

// awaitRecords waits for some more records from another process than notFrom, and returns the writer.
func (l ledgers) awaitRecords(member string, count, notFrom int) (pid int) {
	l.t.Helper()
	before := len(l.acknowledged(member))
	l.Eventually("records from "+member, func() bool {
		records := l.acknowledged(member)
		if len(records) >= before+count {
			pid = records[len(records)-1].pid
		}
		return pid != 0 && pid != notFrom
	})
	return pid
}

// outlive checks that a member waits, for the reason, while its old process writes on, and that it returns once that has ended.
func (l ledgers) outlive(member string, old int, reason string) {
	l.t.Helper()
	l.Eventually(member+" to wait for its old task", func() bool {
		return strings.Contains(l.Try("ps", "--service", "log").Stdout, reason) &&
			strings.Contains(daemonsOf(l.Cluster, "log")[member].Reason, reason)
	})
	if writer := l.awaitRecords(member, 30, 0); writer != old {
		l.t.Fatalf("process %d writes as %s while process %d lives", writer, member, old)
	}
	wantRefusal(l.t, l.Try("replace", member, "--force"), "is not replaced")
	if err := syscall.Kill(old, syscall.SIGKILL); err != nil {
		l.t.Fatal(err)
	}
}

// check compares each volume with what its member has acknowledged.
func (l ledgers) check(members ...string) {
	l.t.Helper()
	for _, member := range members {
		l.awaitRecords(member, 3, 0)
		acknowledged := l.acknowledged(member)
		var volume cluster.Volume
		l.JSON(&volume, "volume", "inspect", "data-"+member, "--host", l.nodeOf(member).Hostname)
		stored := readRecords(filepath.Join(volume.Path, "ledger"))
		for i, record := range stored {
			if record.number != i+1 {
				l.t.Fatalf("data-%s has had two writers: record %d is %+v", member, i+1, record)
			}
		}
		for i, record := range acknowledged {
			if record.number > len(stored) || stored[record.number-1] != record ||
				i > 0 && record.number <= acknowledged[i-1].number {
				l.t.Fatalf("%s acknowledged %+v, which its volume of %d records has lost", member, record, len(stored))
			}
		}
	}
}

func (l ledgers) nodeOf(member string) *testcluster.Node {
	host := daemonsOf(l.Cluster, "log")[member].Host
	return l.Nodes[slices.IndexFunc(l.Nodes, func(n *testcluster.Node) bool { return strings.HasPrefix(host, n.Hostname) })]
}

func TestASetLosesNoRecordThroughNewIDsLostStateAndSlips(t *testing.T) {
	t.Parallel()
	l := startLedgers(t, 1)
	l.apply(2)
	members := []string{"log-0", "log-1"}
	l.check(members...)
	volumes := volumeIDsByName(t, l.Cluster)

	// reset puts the members of a host through an event that leaves their tasks running.
	reset := func(node *testcluster.Node, event func()) {
		old := map[string]int{}
		for _, member := range members {
			if l.nodeOf(member) == node {
				old[member] = l.awaitRecords(member, 1, 0)
			}
		}
		event()
		for member, pid := range old {
			l.outlive(member, pid, "withheld until no process from before has it open")
			l.awaitRecords(member, 3, pid)
		}
		l.check(members...)
	}

	t.Log("a new agent ID, with the old task alive")
	node := l.nodeOf("log-1")
	reset(node, node.RenewAgentID)

	// Standalone keeps its pool in its work directory.
	if node = l.nodeOf("log-0"); l.Real {
		t.Log("rm -rf of an agent's work directory")
		reset(node, func() {
			node.DeleteWorkDir()
			node.StartAgent(false)
		})
	}

	t.Log("the loss of the scheduler's store")
	tasks := taskIDsOf(l.Cluster, "log")
	loseSchedulerState(t, l.Cluster)
	l.apply(2)
	if now := taskIDsOf(l.Cluster, "log"); !slices.Equal(now, tasks) {
		t.Errorf("the tasks %v became %v", tasks, now)
	}
	l.check(members...)

	t.Log("volume rm, and undelete")
	wantRefusal(t, l.Try("volume", "rm", "data-log-1"), "stateful set log")
	l.apply(1)
	wantRefusal(t, l.Try("volume", "rm", "data-log-1"), "--force")
	l.Stowage("volume", "rm", "--force", "data-log-1")
	l.Stowage("volume", "undelete", "data-log-1")
	l.apply(2)
	l.check(members...)
	if now := volumeIDsByName(t, l.Cluster); !maps.Equal(now, volumes) {
		t.Errorf("the volumes %v became %v", volumes, now)
	}
}

func TestAMemberFollowsItsVolumeToANewProviderIDAndToAnotherHost(t *testing.T) {
	testcluster.NeedMesos(t)
	t.Parallel()
	l := startLedgers(t, 1)
	node, old := l.nodeOf("log-0"), l.awaitRecords("log-0", 1, 0)
	node.RenewProviderID()
	l.check("log-0")
	if err := syscall.Kill(old, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	old = l.awaitRecords("log-0", 3, old)

	other := l.Nodes[1-slices.Index(l.Nodes, node)]
	node.MovePoolTo(other)
	l.Eventually("log-0 on the other host", func() bool { return l.nodeOf("log-0") == other })
	l.awaitRecords("log-0", 3, old)
	l.check("log-0")
}

func TestAfterATeardownAMemberWaitsForItsOldTask(t *testing.T) {
	t.Parallel()
	l := startLedgers(t, 1)
	for _, loseStore := range []bool{false, true} {
		old := l.awaitRecords("log-0", 1, 0)
		l.WriteFile("outside/linger", "")
		l.TearDownScheduler()
		if loseStore {
			l.AwaitReady()
			loseSchedulerState(t, l.Cluster)
			l.Stowage("apply", "-f", filepath.Join(l.Dir, "log.yaml"))
		}
		l.outlive("log-0", old, "the task log-0.")
		l.awaitRecords("log-0", 3, old)
		l.check("log-0")
	}
	if err := os.Remove(filepath.Join(l.outside, "linger")); err != nil {
		t.Fatal(err)
	}
}

func TestAReplacedSchedulerStartsOnlyWhenToldAndThenChangesNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	arguments := func(dir string, more ...string) []string {
		return append([]string{"scheduler", "--role", "team", "--work-dir", filepath.Join(c.Dir, dir)}, more...)
	}
	start := func(dir string, more ...string) (scheduler *exec.Cmd) {
		scheduler = c.Command(arguments(dir, more...)...)
		if err := scheduler.Start(); err != nil {
			t.Fatal(err)
		}
		c.Eventually("the scheduler in "+dir, func() bool { return c.Try("export", "ls", "--role", "team").Code == 0 })
		return scheduler
	}
	stop := func(scheduler *exec.Cmd) {
		_ = scheduler.Process.Signal(syscall.SIGTERM) // Wait tells what came of it.
		if err := scheduler.Wait(); err != nil {
			t.Fatal(err)
		}
	}
	apply := func(replicas string) {
		set := strings.Replace(namesSet, "replicas: 3", "replicas: "+replicas,
			1) + "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}\n"
		c.Stowage("apply", "--role", "team", "-f", c.WriteFile("db.yaml", set), "--wait")
	}

	first := start("first")
	apply("1")
	stop(first)
	// A copy of a work directory is a successor like any other.
	for _, copied := range []string{"second", "unaware"} {
		if err := os.CopyFS(filepath.Join(c.Dir, copied), os.DirFS(filepath.Join(c.Dir, "first"))); err != nil {
			t.Fatal(err)
		}
	}
	second := start("second")
	apply("2")
	wantRefusal(t, c.Try(arguments("first")...), "has been replaced", "second/stowage/scheduler.sock", "--take-over")
	wantRefusal(t, c.Try(arguments("first", "--take-over")...), "another scheduler is connected")
	stop(second)
	wantRefusal(t, c.Try(arguments("unaware")...), "has been replaced")

	first = start("first", "--take-over")
	c.Eventually("db-1 to be adopted", func() bool {
		listed := c.Try("ps", "--role", "team", "--service", "db")
		return strings.Count(listed.Stdout, "running") == 2 && strings.Count(listed.Stdout, "until you apply") == 2 &&
			strings.Contains(listed.Stderr, "until you apply")
	})
	wantRefusal(t, c.Try("scale", "--role", "team", "db", "1"), "stowage apply")
	stop(first)
	first = start("first")
	apply("2")
	if tasks, trash := c.Tasks(), c.Stowage("volume",
		"ls", "--role", "team", "--trash"); len(tasks) != 2 ||
		strings.Contains(trash, "data-db") {
		t.Errorf("the tasks are %v, and the trash is:\n%s", tasks, trash)
	}
	stop(first)
	wantRefusal(t, c.Try(arguments("second")...), "has been replaced")
}

func TestAfterALostStoreNoMemberStartsEmptyWhileAProviderIsDown(t *testing.T) {
	testcluster.NeedMesos(t)
	t.Parallel()
	l := startLedgers(t, 1)
	node := l.nodeOf("log-0")
	l.check("log-0")
	l.apply(0)
	node.StopProvider()
	loseSchedulerState(t, l.Cluster)
	l.Stowage("apply", "-f", l.WriteFile("log.yaml", fmt.Sprintf(ledgerSet, 2, l.outside)))
	l.Eventually("both members to wait", func() bool {
		daemons := daemonsOf(l.Cluster, "log")
		return strings.Contains(daemons["log-0"].Reason, "whose provider is down") &&
			strings.Contains(daemons["log-1"].Reason, "may exist out of sight: "+node.Hostname)
	})
	l.Stowage("scale", "log", "2", "--force")
	l.check("log-1")
	node.StartProvider()
	l.check("log-0")
}

func TestCommandsThatWouldDeleteVolumesAskOnATerminal(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{})
	set := namesSet + "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete, whenDeleted: Delete}\n"
	if said, succeeded := c.answering("n", "apply", "-f", c.WriteFile("db.yaml", set), "--wait"); !succeeded {
		t.Fatalf("an apply that deletes nothing said: %s", said)
	}
	two := c.WriteFile("two.yaml", strings.Replace(set, "replicas: 3", "replicas: 2", 1))
	for volumes, command := range map[string][]string{
		"data-db-2":                       {"apply", "-f", two},
		"data-db-1, data-db-2":            {"scale", "db", "1"},
		"data-db-0, data-db-1, data-db-2": {"rm", "db"},
	} {
		if said, succeeded := c.answering("n", command...); succeeded || !strings.Contains(said, "trash: "+volumes+". Go on?") {
			t.Errorf("%v said: %s", command, said)
		}
	}
	c.prints("db unchanged", "apply", "-f", filepath.Join(c.Dir, "db.yaml"), "--wait")
	c.wantTrash()
	if said, succeeded := c.answering("y", "apply", "-f", two, "--wait"); !succeeded {
		t.Fatal(said)
	}
	if said, succeeded := c.answering("n", "scale", "db", "1", "--yes", "--wait"); !succeeded {
		t.Fatal(said)
	}
	c.wantTrash("data-db-2", "data-db-1")
}
