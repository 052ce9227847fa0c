package testcluster

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/base/durable"
)

// Provider is who offers a bare host's disks.
type Provider string

const (
	Stowage Provider = "stowage"
	// Builtin is Mesos' own provider, which runs inside the agent.
	Builtin Provider = "builtin"
	// Floor finishes each CREATE_DISK at once, without a plugin or a store.
	Floor Provider = "floor"
)

// Bare is one host for measuring a provider: its plugin does no work, no scheduler runs, and offers come every 50 ms.
type Bare struct {
	*Cluster
	provider Provider
}

// StartBare returns once the provider has a pool of 1 TiB. Only Stowage can do without real Mesos.
func StartBare(t testing.TB, provider Provider, interval time.Duration) Bare {
	t.Helper()
	if provider != Stowage {
		NeedMesos(t)
	}
	// Other tests poll faster than the default, which would count as idle CPU.
	b := Bare{newCluster(t, Options{ServeArgs: []string{"--profiles-poll", "10s"}}), provider}
	standin, err := buildStandin()
	b.must(err)
	if b.Real {
		b.startMaster("--allocation_interval=50ms")
		b.Nodes = []*Node{b.newNode(0)}
	} else {
		b.startStandalone("--no-provider")
	}
	node := b.Nodes[0]
	node.writeConfig(foreignPlugin, standin, "plugin")
	if !b.Real {
		node.newServe()
	}
	if b.SetInterval(interval); provider == Floor {
		node.serve.argv = []string{standin, "provider", node.URL}
	}
	if b.Real {
		node.StartAgent(provider == Builtin)
	}
	if provider != Builtin {
		node.serve.start()
	}
	node.awaitProvider()
	return b
}

// StartWithIdlePlugin is Start on real Mesos, with one host whose plugin does no work and has a pool of 1 TiB.
func StartWithIdlePlugin(t testing.TB) *Cluster {
	t.Helper()
	NeedMesos(t)
	c := newCluster(t, Options{})
	standin, err := buildStandin()
	c.must(err)
	c.startMaster()
	node := c.newNode(0)
	c.Nodes = []*Node{node}
	node.writeConfig(foreignPlugin, standin, "plugin")
	node.StartAgent(false)
	node.serve.start()
	c.startScheduler()
	c.AwaitReady()
	return c
}

var beforePlugin = regexp.MustCompile(`"storage": \{.*"plugin"`)

// SetInterval edits the time between reconciliations in the provider's config. 0 turns the timer off.
func (b Bare) SetInterval(interval time.Duration) {
	b.t.Helper()
	path := filepath.Join(b.Nodes[0].ConfigDir, "local.json")
	config, err := os.ReadFile(path)
	b.must(err)
	edit := fmt.Appendf(nil, `"storage": {"reconciliation_interval_seconds": %v, "plugin"`, interval.Seconds())
	b.must(durable.WriteFile(path, beforePlugin.ReplaceAllLiteral(config, edit), 0o644))
}

// AgentPID is that of the Mesos agent. It needs real Mesos.
func (b Bare) AgentPID() int { return b.Nodes[0].agent.cmd.Process.Pid }

// KillProvider ends the provider's process with SIGKILL. It returns a function that starts it again, and does not wait.
func (b Bare) KillProvider() (launch func()) {
	b.t.Helper()
	node := b.Nodes[0]
	if b.provider == Builtin {
		node.StopAgent()
		return node.agent.start
	}
	node.StopProvider()
	return node.serve.start
}
