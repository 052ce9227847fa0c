package testcluster

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

// Node is one host: an agent and its provider.
type Node struct {
	// URL is the agent's.
	URL      string
	Hostname string
	WorkDir  string
	// PoolDir is the built-in plugin's pool.
	PoolDir string
	// ConfigDir and ProfilesFile are what the provider reads.
	ConfigDir, ProfilesFile string

	c            *Cluster
	agent, serve *daemon
	agentArgs    []string
}

func (c *Cluster) call(url string, call, reply proto.Message) error {
	client, err := mesos.NewMasterClient(url, c.transport())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return client.Call(ctx, call, reply)
}

// Providers lists the host's providers as the master has them.
func (n *Node) Providers() []*masterpb.Response_GetAgents_Agent_ResourceProvider {
	for _, agent := range n.c.ask(masterpb.Call_GET_AGENTS).GetGetAgents().GetAgents() {
		if agent.GetAgentInfo().GetHostname() == n.Hostname && (agent.GetActive() || agent.GetDeactivated()) {
			return agent.GetResourceProviders()
		}
	}
	return nil
}

func (n *Node) awaitProvider() {
	n.c.t.Helper()
	n.c.Eventually("the provider's resources on "+n.Hostname, func() bool {
		return slices.ContainsFunc(n.Providers(), func(p *masterpb.Response_GetAgents_Agent_ResourceProvider) bool {
			return len(p.GetTotalResources()) > 0
		})
	})
}

// KillProvider ends stowage serve, its keeper included, with SIGKILL, and waits until it is back.
func (n *Node) KillProvider() {
	n.c.t.Helper()
	if n.serve != nil {
		n.StopProvider()
		n.StartProvider()
		return
	}
	n.c.killChild("serve")
	n.awaitProvider()
}

// StopProvider ends stowage serve with SIGKILL, and waits until the master has noticed. It needs a serve of its own.
func (n *Node) StopProvider() {
	n.c.t.Helper()
	// Mesos aborts if an operation or an acknowledgement crosses a provider's exit.
	const quiet = 300 * time.Millisecond
	time.Sleep(quiet)
	n.serve.kill()
	n.c.Eventually("the master to miss the provider", func() bool { return len(n.Providers()) == 0 })
}

// StartProvider starts stowage serve, and waits for its resources. It needs a serve of its own.
func (n *Node) StartProvider() {
	n.c.t.Helper()
	n.serve.start()
	n.awaitProvider()
}

// DeleteWorkDir kills the agent, or standalone, and runs rm -rf on its work directory. Tasks and plugins run on, and
// mounts stay. StartAgent or LaunchStandalone then starts it under a new ID.
func (n *Node) DeleteWorkDir() {
	n.c.t.Helper()
	if n.c.Real {
		n.StopAgent()
	} else {
		n.c.StopStandalone(syscall.SIGKILL)
	}
	// A mount point is only emptied, and a task that still writes may keep its sandbox alive.
	if err := os.RemoveAll(n.WorkDir); !errors.Is(err, syscall.EBUSY) && !errors.Is(err, syscall.ENOTEMPTY) {
		n.c.must(err)
	}
}
