package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

var leaderKills = flag.Int("leader-kills", 3, "how often TestFailoverLosesNothingAndMakesNothingTwice kills the leader")

// diarySet is a set whose members each note, outside their volume, whether they found it empty.
func diarySet(c *testcluster.Cluster, name string, replicas int, host string) string {
	placement := ""
	if host != "" {
		placement = "placement: {hosts: [" + host + "]}\n"
	}
	return c.WriteFile(name+".yaml", fmt.Sprintf(`kind: StatefulSet
name: %s
replicas: %d
cpus: 0.1
mem: 32MiB
command: 'if [ -e data/mark ]; then echo kept; else touch data/mark; echo empty; fi >> %s/%[1]s.starts; exec sleep 3600'
volumeClaimTemplates: [{name: data, size: 16MiB, path: data}]
%[4]s`, name, replicas, c.Dir, placement))
}

func startsOf(c *testcluster.Cluster, set string) []string {
	text, _ := os.ReadFile(filepath.Join(c.Dir, set+".starts"))
	return strings.Fields(string(text))
}

func namesOfVolumes(c *testcluster.Cluster) (names []string) {
	var volumes []cluster.Volume
	c.JSON(&volumes, "volume", "ls")
	for _, v := range volumes {
		names = append(names, v.Name)
	}
	return slices.Sorted(slices.Values(names))
}

func TestFailoverLosesNothingAndMakesNothingTwice(t *testing.T) {
	for name, replication := range map[string]testcluster.Replication{
		"three ZooKeepers": {ZooKeepers: 3, Options: testcluster.Options{Agents: 2, Capacity: "4GiB"}},
		"TLS":              {TLS: true, Options: testcluster.Options{Capacity: "8GiB"}},
	} {
		t.Run(name, func(t *testing.T) { failOverUnderCreates(t, testcluster.StartReplicated(t, replication)) })
	}
}

func failOverUnderCreates(t *testing.T, c *testcluster.Replicated) {
	c.Stowage("apply", "--wait", "-f", diarySet(c.Cluster, "db", 2, ""))

	// Both streams ask for the same names, and reach the masters in different ways.
	var streams sync.WaitGroup
	var stop atomic.Bool
	var made [2]atomic.Int64
	for i, master := range []string{c.Master, c.List} {
		streams.Go(func() {
			for ; !stop.Load(); made[i].Add(1) {
				name := fmt.Sprintf("v%03d", made[i].Load())
				if output, err := c.Command("volume", "create", name, "--size", "16MiB", "--master", master).
					CombinedOutput(); err != nil {
					t.Errorf("creating %s: %v\n%s", name, err, output)
					return
				}
			}
		})
	}
	defer streams.Wait()
	defer stop.Store(true)
	progress := func() {
		before := made[0].Load()
		testenv.Eventually(t, "another volume", func() bool { return made[0].Load() > before || t.Failed() })
	}
	replicas := 2
	for kill := range *leaderKills {
		if progress(); kill%3 == 0 {
			replicas++
			c.Stowage("scale", "db", fmt.Sprint(replicas))
		}
		time.Sleep(rand.N(time.Second))
		if len(c.ZooKeepers) == 1 {
			c.KillLeader()
			continue
		}
		// The leader's host takes a server of ZooKeeper with it.
		server := c.ZooKeepers[kill%len(c.ZooKeepers)]
		server.Kill()
		c.KillLeader()
		server.Start()
	}
	progress()
	restart := c.FreezeLeader()
	progress()
	restart()
	stop.Store(true)
	streams.Wait()
	c.AwaitReady()
	c.Stowage("apply", "--wait", "-f", diarySet(c.Cluster, "db", replicas, ""))

	var want []string
	for i := range replicas {
		want = append(want, fmt.Sprint("data-db-", i))
	}
	for i := range max(made[0].Load(), made[1].Load()) {
		want = append(want, fmt.Sprintf("v%03d", i))
	}
	if got := namesOfVolumes(c.Cluster); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the volumes are %q, not %q", got, want)
	}
	records := 0
	for _, node := range c.Nodes {
		found, _ := filepath.Glob(filepath.Join(node.PoolDir, "records", "*"))
		records += len(found)
	}
	if records != len(want) {
		t.Errorf("the pools hold %d records for %d volumes", records, len(want))
	}
	if starts := startsOf(c.Cluster, "db"); !slices.Equal(starts, slices.Repeat([]string{"empty"}, replicas)) {
		t.Errorf("%d members started as %q", replicas, starts)
	}
	log, err := os.ReadFile(filepath.Join(c.Dir, "scheduler.log"))
	if err != nil || strings.Contains(string(log)+c.Stowage("doctor"), c.Password) {
		t.Errorf("ZooKeeper's password is in the log or in doctor's output (%v)", err)
	}
	t.Logf("%d volumes and %d members through %d kills", len(want), replicas, *leaderKills)
}

func TestFailoverGuardsTheVolumesOfAnAgentThatHasNotReturned(t *testing.T) {
	c := testcluster.StartReplicated(t, testcluster.Replication{Options: testcluster.Options{Agents: 2}})
	near, far := c.Nodes[0], c.Nodes[1]
	// The name "twice" is in the trash on one host, and in use on the other.
	c.Stowage("volume", "create", "twice", "--size", "16MiB", "--host", near.Hostname)
	c.Stowage("volume", "rm", "twice")
	c.Stowage("volume", "create", "twice", "--size", "16MiB", "--host", far.Hostname)
	c.Stowage("apply", "--wait", "-f", diarySet(c.Cluster, "db", 1, far.Hostname))
	c.Stowage("rm", "db")
	trash := c.Stowage("volume", "ls", "--trash", "-o", "json")

	thaw := far.FreezeAgent()
	c.KillLeader()
	for _, command := range []string{
		"volume create twice --size 16MiB", "volume create big --size 1GiB", "volume undelete twice",
		"volume rm --purge twice",
	} {
		got := c.Try(strings.Fields(command)...)
		if got.Code == 0 || !strings.Contains(got.Stderr, far.Hostname+" has not come back") {
			t.Errorf("%s gave %+v", command, got)
		}
	}
	c.Stowage("apply", "-f", diarySet(c.Cluster, "db", 1, ""))
	c.Eventually("the member to wait", func() bool { return strings.Contains(c.Stowage("ps"), "out of") })

	thaw()
	c.Stowage("apply", "--wait", "-f", diarySet(c.Cluster, "db", 1, ""))
	if starts := startsOf(c.Cluster, "db"); !slices.Equal(starts, []string{"empty", "kept"}) {
		t.Errorf("the member started as %q", starts)
	}
	if names := namesOfVolumes(c.Cluster); !slices.Equal(names, []string{"data-db-0", "twice"}) {
		t.Errorf("the volumes are %q", names)
	}
	if now := c.Stowage("volume", "ls", "--trash", "-o", "json"); now != trash {
		t.Errorf("the trash was %s and is %s", trash, now)
	}
}

func TestFailoverLeaksNoDiskOfAPool(t *testing.T) {
	masters := testcluster.StartReplicated(t, testcluster.Replication{})
	c := cli{masters.Cluster, t}
	for _, role := range []string{"", "team"} {
		fields := "size: 16MiB\nspare: 24"
		if role != "" {
			fields += "\nrole: " + role
		}
		c.Stowage("apply", "-f", c.poolSpec(fields))
		c.Eventually("the first disk", func() bool { return len(c.disksOnMaster()) > 0 })
		masters.KillLeader()
		c.awaitDisks(slices.Repeat([]string{strings.TrimSpace("16 " + role)}, 24)...)
		c.AwaitReady()
		// A disk of which the pool had lost track would stay.
		c.Stowage("rm", "apps")
		if left := c.disksOnMaster(); len(left) > 0 {
			t.Fatalf("left over: %q", left)
		}
	}
}
