package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

const (
	// quietPeriod lets the last acknowledgements, and offers that escaped the rescind, run their course.
	quietPeriod = 300 * time.Millisecond
	quietPoll   = 50 * time.Millisecond
)

// Drain stops offers from a host, and returns when its providers can disconnect without a message
// crossing that. Running tasks go on. After an error the host may be drained but not yet quiet.
func (c *Cluster) Drain(ctx context.Context, host *Host, progress func(doing string)) error {
	if !host.Drained {
		c.unmark(ctx, host)
		// A principal that may not subscribe can drain all the same, and then needs ForceResume.
		_ = c.markDrained(ctx, host)
	}
	if _, err := c.Call(ctx, &masterpb.Call{
		Type:            masterpb.Call_DEACTIVATE_AGENT.Enum(),
		DeactivateAgent: &masterpb.Call_DeactivateAgent{AgentId: host.ID},
	}); err != nil {
		if !host.Drained && !mesos.Transient(err) {
			c.unmark(ctx, host)
		}
		return err
	}
	for busy := time.Now(); ; {
		asked := time.Now()
		activity, err := c.activity(ctx, host)
		switch {
		case err != nil:
			return err
		case activity != "":
			progress("waiting for " + activity)
			busy = time.Now()
		case asked.Sub(busy) >= quietPeriod:
			return nil
		}
		if err := backoff.Sleep(ctx, quietPoll); err != nil {
			return err
		}
	}
}

// activity describes something that will still send a message to a provider on the host, or is "".
func (c *Cluster) activity(ctx context.Context, host *Host) (string, error) {
	provided := func(r *mesos.Resource) bool { return r.GetProviderId() != nil }
	operations, err := c.Operations(ctx)
	if err != nil {
		return "", err
	}
	for _, op := range operations {
		if op.GetAgentId().GetValue() != host.ID.GetValue() || !slices.ContainsFunc(op.GetInfo().Consumed(), provided) {
			continue
		}
		if !op.GetLatestStatus().GetState().Terminal() {
			return fmt.Sprintf("a %s to finish", op.GetInfo().GetType()), nil
		}
		frameworks, err := c.Frameworks(ctx)
		if err != nil {
			return "", err
		}
		// A framework that is away may never acknowledge, so it is not waited for.
		for _, f := range frameworks {
			if info := f.GetFrameworkInfo(); f.GetConnected() && info.GetId().GetValue() == op.GetFrameworkId().GetValue() {
				return fmt.Sprintf("framework %q to acknowledge a %s", info.GetName(), op.GetInfo().GetType()), nil
			}
		}
	}
	tasks, err := c.Tasks(ctx)
	for _, task := range tasks {
		staging := task.GetState() == mesos.TaskState_TASK_STAGING && task.GetAgentId().GetValue() == host.ID.GetValue()
		if staging && slices.ContainsFunc(task.GetResources(), provided) {
			return fmt.Sprintf("task %s to get its volumes", task.GetName()), nil
		}
	}
	return "", err
}

// Resume lets the master offer a host's resources again, if it was Drain that stopped that.
func (c *Cluster) Resume(ctx context.Context, host *Host) error {
	const override = "If that is over, add --force"
	if host.Evacuated {
		return fmt.Errorf("an operator has drained %s with DRAIN_AGENT, so it stays as it is\n%s", host.Name, override)
	}
	marks, err := c.drainMarks(ctx, host)
	if err != nil {
		return err
	}
	if len(marks) == 0 {
		return fmt.Errorf("the master has no record that stowage drain deactivated %s, so it stays as it is\n"+
			"It may be someone else's maintenance, or the master may have restarted since. %s", host.Name, override)
	}
	return c.ForceResume(ctx, host)
}

// ForceResume is Resume, whoever deactivated the host.
func (c *Cluster) ForceResume(ctx context.Context, host *Host) error {
	_, err := c.Call(ctx, &masterpb.Call{
		Type:            masterpb.Call_REACTIVATE_AGENT.Enum(),
		ReactivateAgent: &masterpb.Call_ReactivateAgent{AgentId: host.ID},
	})
	if err == nil {
		c.unmark(ctx, host)
	}
	return err
}
