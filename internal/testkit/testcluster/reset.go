package testcluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/masterpb"
)

// RenewAgentID kills the agent, or standalone, and starts it under a new ID. It knows nothing of its old tasks, which
// run on.
func (n *Node) RenewAgentID() {
	n.c.t.Helper()
	latest := filepath.Join(n.WorkDir, "meta/slaves/latest")
	if n.c.Real {
		n.StopAgent()
		n.c.must(errors.Join(os.Remove(latest), os.RemoveAll(filepath.Join(n.WorkDir, "run"))))
		n.StartAgent(false)
		return
	}
	n.c.StopStandalone(syscall.SIGKILL)
	n.c.must(errors.Join(os.Remove(latest), os.Remove(filepath.Join(n.WorkDir, "standalone/state.db"))))
	n.c.StartStandalone()
}

// RenewProviderID stops stowage serve, has the agent mark its provider as gone, and starts it again. It needs real
// Mesos.
func (n *Node) RenewProviderID() {
	n.c.t.Helper()
	id := n.Providers()[0].GetResourceProviderInfo().GetId()
	n.StopProvider()
	n.c.must(n.c.call(n.URL, &agentpb.Call{
		Type:                     agentpb.Call_MARK_RESOURCE_PROVIDER_GONE.Enum(),
		MarkResourceProviderGone: &agentpb.Call_MarkResourceProviderGone{ResourceProviderId: id},
	}, nil))
	n.StartProvider()
}

// CutPower ends all that runs on the host, and takes its mounts away. It needs real Mesos.
func (n *Node) CutPower() {
	n.c.t.Helper()
	n.StopAgent()
	n.serve.kill()
	for _, pid := range n.c.Processes() {
		if environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)); strings.Contains(string(environment), "MESOS_SANDBOX="+n.WorkDir+"/") {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended already.
		}
	}
	n.c.Eventually("the host's mounts to go", func() bool {
		return !slices.ContainsFunc(n.c.Mounts(), func(mount string) bool {
			return strings.HasPrefix(mount, n.WorkDir) && syscall.Unmount(mount, 0) != nil
		})
	})
}

// MovePoolTo cuts the host's power, and gives its pool to a second provider on another.
func (n *Node) MovePoolTo(other *Node) {
	n.c.t.Helper()
	n.CutPower()
	config, err := os.ReadFile(filepath.Join(n.ConfigDir, "local.json"))
	n.c.must(err)
	moved := strings.NewReplacer(`"name": "local"`, `"name": "moved"`, n.PoolDir, n.PoolDir+"-moved").
		Replace(string(config))
	n.c.must(os.Rename(n.PoolDir, n.PoolDir+"-moved"))
	n.c.must(durable.WriteFile(filepath.Join(other.ConfigDir, "moved.json"), []byte(moved), 0o644))
}

// TearDownScheduler has the master remove the scheduler's framework, as an operator would.
func (c *Cluster) TearDownScheduler() {
	c.t.Helper()
	var id *mesos.FrameworkID
	for _, f := range c.ask(masterpb.Call_GET_FRAMEWORKS).GetGetFrameworks().GetFrameworks() {
		if f.GetFrameworkInfo().GetWebuiUrl() != "" {
			id = f.GetFrameworkInfo().GetId()
		}
	}
	c.must(
		c.call(c.Master,
			&masterpb.Call{Type: masterpb.Call_TEARDOWN.Enum(), Teardown: &masterpb.Call_Teardown{FrameworkId: id}},
			nil),
	)
}

// RestartMaster kills and starts the master, or standalone, and waits for the hosts.
func (c *Cluster) RestartMaster() {
	c.t.Helper()
	c.master.kill()
	c.master.start()
	for _, node := range c.Nodes {
		if c.Real {
			// Without ZooKeeper an agent would look for its master only after 75 seconds.
			node.RestartAgent()
		}
	}
	c.AwaitReady()
}

// LaunchProvider starts stowage serve, and does not wait. It needs a serve of its own.
func (n *Node) LaunchProvider() { n.serve.start() }
