package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
)

func TestCLIARerunAcknowledgesWhatARestartedMasterHasNoFrameworkFor(t *testing.T) {
	t.Parallel()
	b := startBench(t)
	plugin := b.pluginPID()
	creating := func(ended bool) func() bool {
		return func() bool {
			return slices.ContainsFunc(b.operations(), func(op *mesos.Operation) bool {
				return op.GetInfo().GetCreateDisk() != nil && op.GetLatestStatus().GetState().Terminal() == ended
			})
		}
	}
	b.check(syscall.Kill(plugin, syscall.SIGSTOP))
	create := b.Command("volume", "create", "v", "--size", "16MiB")
	b.check(create.Start())
	b.Eventually("a pending CREATE_DISK", creating(false))
	b.check(create.Process.Kill())
	_ = create.Wait()
	b.check(syscall.Kill(plugin, syscall.SIGCONT))
	b.Eventually("the CREATE_DISK to finish", creating(true))

	b.RestartMaster()
	b.Eventually("the master to hear of the CREATE_DISK again", creating(true))
	b.Stowage("volume", "create", "v", "--size", "16MiB")
	b.Eventually("every operation to be acknowledged", func() bool { return len(b.operations()) == 0 })
	if frameworks, err := b.view.Frameworks(t.Context()); err != nil || len(frameworks) != 1 {
		t.Fatalf("besides the scheduler there are %v: %v", frameworks, err)
	}
}

func TestCLICreateWaitsForAHostThatIsStarting(t *testing.T) {
	c := startCLIWith(t, testcluster.Options{OwnServe: true})
	node := c.Nodes[0]

	// This plugin takes longer to start than a command waits for a provider that is down.
	node.StopProvider()
	path, program := node.ConfigDir+"/local.json", testcluster.Binary(t)
	config, err := os.ReadFile(path)
	c.must(err)
	slow := c.WriteFile("slow-plugin", "#!/bin/sh\nsleep 5\nexec "+program+" \"$@\"\n")
	c.must(os.Chmod(slow, 0o755))
	c.must(os.WriteFile(path, []byte(strings.Replace(string(config), program, slow, 1)), 0o644))
	node.LaunchProvider()
	c.Eventually("stowage serve to answer", func() bool {
		return strings.Contains(c.Try("provider", "ls").Stdout, "local")
	})
	c.prints("created", "volume", "create", "first", "--size", "16MiB")

	if c.Real {
		node.RenewAgentID()
		c.prints("created", "volume", "create", "second", "--size", "16MiB")
	}
}
