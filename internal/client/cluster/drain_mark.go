package cluster

import (
	"context"
	"time"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// The master does not record who deactivated an agent, and the host itself is about to be stopped. So a drain leaves
// a mark with the master: a framework that is never connected, with the agent's ID in a label.
const (
	drainLabel = "stowage.drained"
	markLasts  = 7 * 24 * time.Hour
)

func (c *Cluster) markDrained(ctx context.Context, host *Host) error {
	info := c.Owner.Info("stowage drain "+host.Name, "nobody", c.Owner.Role)
	info.FailoverTimeout = new(markLasts.Seconds())
	info.Labels = mesos.LabelsOf(map[string]string{drainLabel: host.ID.GetValue()})
	session, err := framework.Subscribe(ctx, c.Master, info, c.Owner.Role)
	if err == nil {
		session.Close()
	}
	return err
}

func (c *Cluster) drainMarks(ctx context.Context, host *Host) (marks []*mesos.FrameworkID, _ error) {
	frameworks, err := c.Frameworks(ctx)
	for _, f := range frameworks {
		if info := f.GetFrameworkInfo(); info.GetLabels().Get(drainLabel) == host.ID.GetValue() {
			marks = append(marks, info.GetId())
		}
	}
	return marks, err
}

// unmark may fail, for lack of the right to tear down. The master then removes the mark when it has lasted its time.
func (c *Cluster) unmark(ctx context.Context, host *Host) {
	marks, _ := c.drainMarks(ctx, host)
	for _, mark := range marks {
		_ = c.Teardown(ctx, mark)
	}
}
