package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

// Each member writes its name only if its volume has none, so what it prints later has been kept.
const namesSet = `kind: StatefulSet
minReadySeconds: 0
name: db
replicas: 3
command: |
  if [ -e data/name ]; then echo "kept $(cat data/name)"; else echo "$STOWAGE_NAME" > data/name; sync data/name; echo "wrote"; fi
  echo "pid $$ is $STOWAGE_SET $STOWAGE_ORDINAL $STOWAGE_FQDN"
  touch up
  exec sleep 3600
cpus: 0.1
mem: 64MiB
healthCheck: {command: test -e up, interval: 100ms}
volumeClaimTemplates:
  - {name: data, size: 64MiB, path: data}
`

func daemonsOf(c *testcluster.Cluster, service string) map[string]status.Daemon {
	var daemons []status.Daemon
	c.JSON(&daemons, "ps", "--service", service)
	byName := map[string]status.Daemon{}
	for _, daemon := range daemons {
		byName[daemon.Name] = daemon
	}
	return byName
}

func taskIDsOf(c *testcluster.Cluster, service string) (ids []string) {
	for _, daemon := range daemonsOf(c, service) {
		ids = append(ids, daemon.TaskID)
	}
	slices.Sort(ids)
	return ids
}

// volumeIDsByName fails the test if two volumes share a name.
func volumeIDsByName(t *testing.T, c *testcluster.Cluster) map[string]string {
	t.Helper()
	var volumes []cluster.Volume
	c.JSON(&volumes, "volume", "ls")
	ids := map[string]string{}
	for _, volume := range volumes {
		ids[volume.Name] = volume.ID
	}
	if len(ids) != len(volumes) {
		t.Fatalf("two volumes share a name: %+v", volumes)
	}
	return ids
}

func awaitLog(c *testcluster.Cluster, member, text string) (log string) {
	c.Eventually(fmt.Sprintf("%q from %s", text, member), func() bool {
		log = c.Try("logs", member).Stdout
		return strings.Contains(log, text)
	})
	return log
}

func killMember(t *testing.T, c *testcluster.Cluster, member string) {
	t.Helper()
	_, rest, _ := strings.Cut(awaitLog(c, member, "pid "), "\npid ")
	var pid int
	if _, err := fmt.Sscan(rest, &pid); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, result testcluster.Result, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if result.Code == 0 || !strings.Contains(result.Stderr, part) {
			t.Errorf("want a refusal with %q, got %+v", part, result)
		}
	}
}

func TestMembersKeepTheirNamesAndVolumes(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Agents: 2})
	file := c.WriteFile("db.yaml", namesSet)
	c.Stowage("apply", "-f", file, "--wait")
	awaitLog(c, "db-2", "is db 2 db-2.db.stowage.mesos")
	volumes := volumeIDsByName(t, c)
	if names := slices.Sorted(maps.Keys(volumes)); !slices.Equal(names, []string{"data-db-0", "data-db-1", "data-db-2"}) {
		t.Fatalf("the volumes are %v", names)
	}
	first := daemonsOf(c, "db")
	if c.Real && first["db-0"].Host == first["db-1"].Host {
		t.Errorf("the members are not spread: %+v", first)
	}

	killMember(t, c, "db-1")
	awaitLog(c, "db-1", "kept db-1")
	c.Stowage("apply", "-f", file, "--wait")

	tasks := taskIDsOf(c, "db")
	c.KillScheduler()
	for _, node := range c.Nodes {
		node.KillProvider()
	}
	if c.Real {
		c.Nodes[0].RestartAgent()
	}
	c.Stowage("apply", "-f", file, "--wait")
	if now := taskIDsOf(c, "db"); !slices.Equal(now, tasks) {
		t.Errorf("the kills disturbed the tasks: %v became %v", tasks, now)
	}

	c.Stowage("scale", "db", "1", "--wait")
	if left := c.Tasks(); len(left) != 1 || left[0].GetName() != "db-0" {
		t.Fatalf("after scaling down, the tasks are %v", left)
	}
	c.Stowage("scale", "db", "3", "--wait")
	c.Stowage("restart", "db-0", "--wait")
	for name, daemon := range daemonsOf(c, "db") {
		awaitLog(c, name, "kept "+name+"\n")
		if daemon.Host != first[name].Host || daemon.Status != "running" {
			t.Errorf("%s was on %s, and is now %+v", name, first[name].Host, daemon)
		}
	}
	if now := volumeIDsByName(t, c); !maps.Equal(now, volumes) {
		t.Errorf("the volumes %v became %v", volumes, now)
	}
	var services []status.Service
	c.JSON(&services, "ls")
	for _, kind := range []string{"Provider", "Plugin", "Scheduler", "StatefulSet"} {
		want := map[string]int{"Provider": len(c.Nodes), "Plugin": len(c.Nodes), "Scheduler": 1, "StatefulSet": 3}[kind]
		if !slices.ContainsFunc(services, func(s status.Service) bool {
			return s.Kind == kind && s.Running == want && s.Size == want
		}) {
			t.Errorf("ls has no %s with %d running: %+v", kind, want, services)
		}
	}
	wantRefusal(t, c.Try("volume", "rm", "--yes", "data-db-1"), "stateful set db")

	c.Stowage("rm", "db")
	if left, now := c.Tasks(), volumeIDsByName(t, c); len(left) > 0 || !maps.Equal(now, volumes) {
		t.Errorf("rm left the tasks %v and the volumes %v", left, now)
	}
}

func TestASchedulerThatLostItsStateAdoptsTasksAndVolumes(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Agents: 2})
	file := c.WriteFile("db.yaml", namesSet)
	c.Stowage("apply", "-f", file, "--wait")
	c.Stowage("scale", "db", "2", "--wait")
	tasks, volumes := taskIDsOf(c, "db"), volumeIDsByName(t, c)

	loseSchedulerState(t, c)
	if daemon := daemonsOf(c, "db")["db-0"]; daemon.Status != "running" ||
		!strings.Contains(daemon.Reason, "spec is lost") {
		t.Errorf("before the spec is applied again, db-0 is %+v", daemon)
	}
	c.Stowage("apply", "-f", file, "--wait")
	awaitLog(c, "db-2", "kept db-2\n")
	if now := taskIDsOf(c, "db"); !slices.Equal(now[:2], tasks) {
		t.Errorf("the tasks %v became %v", tasks, now)
	}
	if now := volumeIDsByName(t, c); !maps.Equal(now, volumes) {
		t.Errorf("the volumes %v became %v", volumes, now)
	}
}

func loseSchedulerState(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	onMesos, _ := filepath.Glob(filepath.Join(c.Dir, "scheduler/stowage/scheduler.db"))
	onStandalone, _ := filepath.Glob(filepath.Join(c.Nodes[0].WorkDir, "scheduler/stowage/scheduler.db"))
	stores := slices.Concat(onMesos, onStandalone)
	if len(stores) == 0 || os.Remove(stores[0]) != nil {
		t.Fatalf("cannot remove the scheduler's store among %v", stores)
	}
	c.KillScheduler()
}

func TestARevertUnblocksARolloutAndDeleteDeletes(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	pools := c.Stowage("pool", "ls")
	good := namesSet + "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete, whenDeleted: Delete}\n"
	c.Stowage("apply", "-f", c.WriteFile("db.yaml", good), "--wait")
	before := daemonsOf(c, "db")

	c.Stowage("apply", "-f", c.WriteFile("bad.yaml", strings.Replace(good, "touch up", "exit 3", 1)))
	c.Eventually("db-2 to fail", func() bool { return strings.Contains(daemonsOf(c, "db")["db-2"].Reason, "status 3") })
	if exported := c.Stowage("ls",
		"--export"); !strings.Contains(c.Stowage("apply", "-f", c.WriteFile("same.yaml", exported)), "db unchanged") {
		t.Errorf("the exported spec is not the stored one:\n%s", exported)
	}
	c.Stowage("apply", "-f", c.WriteFile("db.yaml", good), "--wait")
	awaitLog(c, "db-2", "kept db-2\n")
	if after := daemonsOf(c, "db"); after["db-0"].TaskID != before["db-0"].TaskID ||
		after["db-1"].TaskID != before["db-1"].TaskID {
		t.Errorf("the bad revision got past db-2: %+v", after)
	}

	if said := c.Stowage("scale", "db", "2", "--wait"); !strings.Contains(said, "go to the trash: data-db-2\n") {
		t.Errorf("scale said %q", said)
	}
	if volumes := volumeIDsByName(t, c); len(volumes) != 2 || volumes["data-db-2"] != "" {
		t.Errorf("after scaling down, the volumes are %v", volumes)
	}
	if said, volumes := c.Stowage("rm", "db"), volumeIDsByName(t, c); len(volumes) > 0 ||
		!strings.Contains(said, "trash: data-db-0, data-db-1\n") {
		t.Errorf("rm said %q, and the volumes are %v", said, volumes)
	}
	c.Stowage("volume", "undelete", "data-db-0")
	c.Stowage("apply", "-f", c.WriteFile("one.yaml", strings.Replace(good, "replicas: 3", "replicas: 1", 1)), "--wait")
	awaitLog(c, "db-0", "kept db-0\n")
	c.Stowage("rm", "db")
	c.Stowage("volume", "rm", "--purge", "data-db-0", "data-db-1", "data-db-2")
	c.Eventually("the pool to be whole again", func() bool { return c.Stowage("pool", "ls") == pools })
}

func TestBadSpecsAreRefusedWholeAndWaitsAreExplained(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	const waits = "kind: StatefulSet\nname: a-b\ncommand: sleep 3600\nvolumeClaimTemplates:\n  - {name: c, size: 64MiB, profile: fast}\n"
	const other = "kind: StatefulSet\nname: other\ncommand: sleep 3600\n---\n"
	if said := c.Stowage("apply",
		"--dry-run", "-f", c.WriteFile("a.yaml", waits)); !strings.Contains(said, "a-b would be created") ||
		len(daemonsOf(c, "a-b")) > 0 {
		t.Errorf("a dry run said %q, or did something", said)
	}
	apply := c.Command("apply", "-f", "-")
	apply.Stdin = strings.NewReader(waits)
	if output, err := apply.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if member := daemonsOf(c, "a-b")["a-b-0"]; member.Status != "waiting" ||
		!strings.Contains(member.Reason, "no host has 64 MiB of profile fast") {
		t.Errorf("the member is %+v", member)
	}
	wantRefusal(t, c.Try("apply", "-f", c.WriteFile("a.yaml", waits), "--wait", "--timeout", "2s"), "timed out")

	collides := strings.NewReplacer("name: a-b", "name: b", "name: c,", "name: c-a,").Replace(waits)
	wantRefusal(t, c.Try("apply", "-f", c.WriteFile("b.yaml", other+collides)), "b.yaml:9:", "c-a-b-0", "collide")
	wantRefusal(t, c.Try("apply", "-f", c.WriteFile("d.yaml", other+waits+"replica: 2\n")), "d.yaml:10:", "replicas")
	if len(daemonsOf(c, "other")) > 0 {
		t.Error("a refused file was applied in part")
	}
	wantRefusal(t, c.Try("scale", "a-c", "2"), `did you mean "a-b"`)
	wantRefusal(t, c.Try("replace", "a-b-0"), "--force")
	wantRefusal(t, c.Try("scheduler", "--work-dir", t.TempDir()), "another scheduler is connected")
}

func TestAMemberOnALostHostWaitsUntilItIsReplaced(t *testing.T) {
	testcluster.NeedMesos(t)
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Agents: 2})
	c.Stowage("apply", "-f", c.WriteFile("db.yaml", strings.Replace(namesSet, "replicas: 3", "replicas: 1", 1)), "--wait")
	before := daemonsOf(c, "db")["db-0"]
	lost := c.Nodes[slices.IndexFunc(c.Nodes, func(n *testcluster.Node) bool { return strings.HasPrefix(before.Host, n.Hostname) })]

	lost.StopAgent()
	c.KillScheduler()
	c.Eventually("db-0 to be unreachable", func() bool { return daemonsOf(c, "db")["db-0"].Status == "unreachable" })
	if tasks := c.Tasks(); len(tasks) != 1 || tasks[0].GetTaskId().GetValue() != before.TaskID {
		t.Fatalf("while its host is away, db-0 has the tasks %v", tasks)
	}
	c.Stowage("replace", "db-0", "--force", "--wait")
	awaitLog(c, "db-0", "wrote")
	after := daemonsOf(c, "db")["db-0"]

	lost.StartAgent(false)
	c.Eventually("the old task to be killed", func() bool { return len(c.Tasks()) == 1 })
	c.AwaitReady()
	c.Eventually("the old volume to be set aside", func() bool {
		var volumes []cluster.Volume
		// The listing has the scheduler look.
		daemonsOf(c, "db")
		c.JSON(&volumes, "volume", "ls")
		return slices.ContainsFunc(volumes, func(v cluster.Volume) bool {
			return v.Host == before.Host && v.State == cluster.StateSuperseded
		})
	})
	if now := daemonsOf(c, "db")["db-0"]; now.TaskID != after.TaskID || now.Host == before.Host {
		t.Errorf("after the host's return, db-0 is %+v", now)
	}
	wantRefusal(t, c.Try("replace", "db-0", "--force"), "its data is in reach")
}

// BenchmarkHundredParallelMembers times apply --wait for 100 members, each with a volume of its own.
func BenchmarkHundredParallelMembers(b *testing.B) {
	const set = `kind: StatefulSet
minReadySeconds: 0
name: many
replicas: 100
podManagementPolicy: Parallel
command: echo "$STOWAGE_NAME" > data/name; exec sleep 3600
cpus: 0.001
mem: 1MiB
volumeClaimTemplates: [{name: data, size: 16MiB}]
persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
`
	c := testcluster.Start(b, testcluster.Options{Capacity: "2GiB"})
	file := c.WriteFile("many.yaml", set)
	for b.Loop() {
		c.Stowage("apply", "-f", file, "--wait")
		b.StopTimer()
		if running := len(c.Tasks()); running != 100 {
			b.Fatalf("%d members run", running)
		}
		c.Stowage("rm", "many")
		for ordinal := range 100 {
			c.Stowage("volume", "rm", "--purge", fmt.Sprint("data-many-", ordinal))
		}
		b.StartTimer()
	}
}

func TestMembersReturnAfterStandaloneIsKilled(t *testing.T) {
	testcluster.NeedStandalone(t)
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	file := c.WriteFile("db.yaml", namesSet)
	c.Stowage("apply", "-f", file, "--wait")
	volumes := volumeIDsByName(t, c)
	c.RestartStandalone(syscall.SIGKILL)
	for ordinal := range 3 {
		member := fmt.Sprint("db-", ordinal)
		awaitLog(c, member, "kept "+member+"\n")
	}
	if now, tasks := volumeIDsByName(t, c), c.Tasks(); !maps.Equal(now, volumes) || len(tasks) != 3 {
		t.Errorf("the volumes %v became %v, and the tasks are %v", volumes, now, tasks)
	}
}

func TestAMembersVolumeCannotBeRemovedBetweenItsTasks(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	// The member gets its volume, and then waits for CPUs that no host has.
	set := func(cpus string) string {
		return c.WriteFile(
			"db.yaml",
			"kind: StatefulSet\nname: db\nreplicas: 1\nminReadySeconds: 0\ncommand: sleep 1000\ncpus: "+cpus+
				"\nmem: 32MiB\nvolumeClaimTemplates: [{name: data, size: 16MiB, path: data}]\n",
		)
	}
	c.Stowage("apply", "-f", set("0.1"), "--wait")
	c.Stowage("apply", "-f", set("900"))
	c.Eventually("the task to end", func() bool { return len(c.Tasks()) == 0 })
	wantRefusal(t, c.Try("volume", "rm", "--yes", "data-db-0"), "stateful set db")
	c.Stowage("scale", "db", "0")
	c.Eventually("the volume to be free", func() bool {
		return c.Try("volume", "rm", "--yes", "--force", "data-db-0").Code == 0
	})
}
