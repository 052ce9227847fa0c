package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func (c cli) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func TestCLIKeepsAMembersVolumeWhileTheSchedulerIsOutOfReach(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{OwnServe: true})
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml",
		"kind: StatefulSet\nname: db\ncommand: exec sleep 600\nterminationGracePeriod: 1s\nvolumeClaimTemplates: [{name: data, size: 16MiB}]\n"))
	for _, name := range []string{"plain", "data-next-0"} {
		c.Stowage("volume", "create", name, "--size", "16MiB")
	}
	c.Stowage("scale", "db", "0")
	c.Eventually("the member to be gone", func() bool {
		return len(c.Tasks()) == 0 && !strings.Contains(c.Stowage("ps"), "db-0")
	})
	c.fails("is scaled up; to remove it all the same, add --force", "volume", "rm", "plain", "data-db-0")

	c.SignalScheduler(syscall.SIGSTOP)
	c.fails("did not answer within 5s\nTo remove it all the same, add --force", "volume", "rm", "data-db-0")
	c.SignalScheduler(syscall.SIGKILL)
	c.Eventually("the master to miss the scheduler", func() bool {
		return strings.Contains(c.Try("volume", "rm", "data-db-0").Stderr, "the scheduler is not connected")
	})
	c.fails("has the name of a set member's volume", "volume", "rm", "data-next-0")
	c.fails("may be exported by an NFS server", "volume", "rm", "--purge", "plain")
	c.wantTrash()
	c.Stowage("volume", "rm", "plain")
	c.Stowage("volume", "rm", "--force", "data-db-0")
	c.wantTrash("plain", "data-db-0")
}

func TestCLIGivesNoNameWhileAProviderIsDown(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ damaged, reason string }{
		"a damaged store": {"stowage/providers/*.second/state.db", "damaged"},
		"a bad config":    {"../*-config/providers/second.json", "its config may be one that cannot be read"},
	} {
		t.Run(name, func(t *testing.T) {
			c := startCLIWith(t, testcluster.Options{OwnServe: true})
			node := c.Nodes[0]
			c.addProvider("second", "[]")
			c.createHolding("v", "precious", "--provider", "second")
			c.Stowage("volume", "create", "old", "--size", "1GiB", "--provider", "local")
			c.Stowage("volume", "rm", "old")
			node.StopProvider()
			c.fails(node.Hostname+" has no provider running", "volume", "create", "v", "--size", "16MiB", "--profile",
				"default")

			files, _ := filepath.Glob(filepath.Join(node.WorkDir, test.damaged))
			sound, err := os.ReadFile(append(files, "")[0])
			c.must(err)
			c.must(os.WriteFile(files[0], []byte("damaged"), 0o600))
			node.StartProvider()
			c.fails(test.reason, "volume", "create", "v", "--size", "16MiB")
			c.fails("add --force", "volume", "undelete", "old", "v")
			if got := c.Try("volume", "ls"); !strings.Contains(got.Stderr, "second on "+node.Hostname+" is down") {
				t.Errorf("volume ls gave %+v", got)
			}
			c.wantTrash("old")

			node.StopProvider()
			c.must(os.WriteFile(files[0], sound, 0o600))
			node.StartProvider()
			c.prints("exists already", "volume", "create", "v", "--size", "16MiB")
			c.wantHolding("v", "precious")
		})
	}
}

func TestCLIGivesNoNameWhileAnAgentIsAway(t *testing.T) {
	t.Parallel()
	testcluster.NeedMesos(t)
	c := startCLIWith(t, testcluster.Options{Agents: 2})
	away := c.Nodes[1]
	c.Stowage("volume", "create", "v", "--size", "16MiB", "--host", away.Hostname)
	agentID := c.volumes()[0].AgentID
	away.StopProvider()
	away.StopAgent()
	create := []string{"volume", "create", "v", "--size", "16MiB"}
	c.fails(away.Hostname+" is not connected to the master", create...)

	// The master gives up on an agent after 75 seconds.
	c.Eventually("the master to drop the agent", func() bool {
		return !strings.Contains(c.Try("host", "ls").Stdout, away.Hostname)
	})
	c.fails("the agent "+agentID+" is unreachable", create...)
	remedy := regexp.MustCompile(`curl .*`).FindString(c.Stowage("doctor"))
	if output, err := exec.Command("sh", "-c", remedy).CombinedOutput(); err != nil || !strings.Contains(remedy, c.Master) {
		t.Fatalf("the remedy %q gave %v: %s", remedy, err, output)
	}
	c.prints("created", create...)
}

func TestCLIAnEarlierVolumeOfOneNameIsSuperseded(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "32MiB"})
	c.addProvider("second", "[]")
	earlier := c.createHolding("v", "earlier", "--provider", "second")
	c.Stowage("provider", "rm", "second")
	c.Eventually("the volume to be out of sight", func() bool { return len(c.volumes()) == 0 })
	later := c.createHolding("v", "later", "--force")
	c.addProvider("second", "[]")
	c.Eventually("both volumes", func() bool { return len(c.volumes()) == 2 })

	states := func() (states [2]string) {
		for _, v := range c.volumes() {
			states[map[string]int{earlier: 0, later: 1}[v.ID]] = v.State
		}
		return states
	}
	if got := states(); got != [2]string{cluster.StateSuperseded, cluster.StateAvailable} {
		t.Fatalf("the states are %q", got)
	}
	c.prints(later, "volume", "inspect", "v")
	c.prints("stowage volume undelete "+earlier+" NEW_NAME", "doctor")
	c.fails("is superseded", "run", "-v", "v", "--provider", "second", "true")
	c.fails("is superseded", "volume", "rm", "v", "--provider", "second")
	c.fails(`no provider called "third"`, "volume", "rm", "v", "--provider", "third")
	c.fails(`that is the ID of the volume "v"`, "run", "-v", later, "true")

	c.Stowage("volume", "rm", "--purge", "v")
	if got := states(); got != [2]string{cluster.StateSuperseded, ""} {
		t.Fatalf("without the later volume, the states are %q", got)
	}
	c.fails("is superseded", "run", "-v", "v", "true")
	c.fails("no pool", "volume", "create", "w", "--size", "256MiB", "--provider", "second")
	c.Stowage("volume", "undelete", "v", "old")
	c.wantHolding("old", "earlier")
}

func TestCLINamesTheProcessThatKeepsAVolumeWithheld(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{OwnServe: true})
	node := c.Nodes[0]
	c.createHolding("v", "kept")
	orphan := exec.CommandContext(t.Context(), "sleep", "600")
	orphan.Dir = c.volumes()[0].Path
	c.must(orphan.Start())
	node.StopProvider()
	c.must(os.RemoveAll(node.WorkDir + "/stowage/providers"))
	node.StartProvider()
	c.Eventually("the volume to be withheld", func() bool {
		volumes := c.volumes()
		return len(volumes) == 1 && volumes[0].State == cluster.StateWithheld &&
			strings.Contains(volumes[0].Health, "sleep")
	})
	c.fails("end that process", "doctor")
	for _, command := range []string{"doctor", "run -v v true", "volume rm v", "volume rm --purge v"} {
		c.fails("is withheld: it is held back while it is open in", strings.Fields(command)...)
	}
	c.prints("exists already", "volume", "create", "v", "--size", "16MiB")

	c.must(orphan.Process.Kill())
	_ = orphan.Wait()
	c.Eventually("the volume to come back", func() bool { return c.volumes()[0].State == cluster.StateAvailable })
	c.wantHolding("v", "kept")
	c.Stowage("doctor")
}
