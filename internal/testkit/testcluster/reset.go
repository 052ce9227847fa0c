package testcluster

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

// RenewAgentID kills the agent, or standalone, and starts it under a new ID. It knows nothing of its old tasks, which run on.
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

// TearDownScheduler has the master remove the scheduler's framework, as an operator would.
func (c *Cluster) TearDownScheduler() {
	c.t.Helper()
	var id *mesos.FrameworkID
	for _, f := range c.ask(masterpb.Call_GET_FRAMEWORKS).GetGetFrameworks().GetFrameworks() {
		if f.GetFrameworkInfo().GetWebuiUrl() != "" {
			id = f.GetFrameworkInfo().GetId()
		}
	}
	c.must(c.call(c.Master, &masterpb.Call{Type: masterpb.Call_TEARDOWN.Enum(), Teardown: &masterpb.Call_Teardown{FrameworkId: id}}, nil))
}
