package core

import (
	"fmt"
	"maps"
	"slices"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// AgentTasks is an agent's own word on which tasks have a container.
type AgentTasks struct {
	IDs []string
	Err error
}

// lingeringTask ran under another framework ID than the scheduler has now. When the master removes
// a framework it frees the volumes at once, while the tasks get their whole grace period.
type lingeringTask struct {
	Member  string   `json:"member"`
	Agent   string   `json:"agent"`
	Host    string   `json:"host"`
	Volumes []string `json:"volumes,omitempty"`

	id string
	// framework is set while the master shows the task as running under a framework that it has not removed.
	framework string
}

// FrameworkChanged says that the next session has another framework ID. It must be durable before that ID is.
func (c *Core) FrameworkChanged() {
	// The master's history has the tasks that were never adopted.
	c.recall.TornDown = true
	c.saveRecall()
	for _, id := range slices.Sorted(maps.Keys(c.byTask)) {
		m := c.byTask[id]
		old := &lingeringTask{id: id, Member: m.name, Agent: m.Task.Agent, Host: m.Task.Host}
		for _, volume := range m.volumes {
			old.Volumes = append(old.Volumes, volume.Name)
		}
		c.linger(old)
		c.detach(m)
	}
}

func (c *Core) linger(task *lingeringTask) {
	if c.lingering[task.id] == nil {
		c.save(lingeringBucket, task.id, task)
	}
	c.lingering[task.id] = task
}

func (c *Core) lingeringOf(task *mesos.Task) *lingeringTask {
	agent := task.GetAgentId().GetValue()
	old := &lingeringTask{id: task.GetTaskId().GetValue(), Member: task.GetName(), Agent: agent, Host: c.hostName(agent)}
	for _, disk := range volumesOf(task) {
		old.Volumes = append(old.Volumes, framework.NameOf(disk))
	}
	return old
}

func (c *Core) endLingering(task *lingeringTask) {
	delete(c.lingering, task.id)
	c.save(lingeringBucket, task.id, nil)
	c.revive = true
}

// noteTornDown finds in the master's history the tasks that it took for ended when it removed their framework.
func (c *Core) noteTornDown() {
	for _, task := range c.Ended {
		// A task that was given up may be doubled, but its volumes still get no second writer.
		if old := c.lingeringOf(task); endedByTeardown(task) && (c.abandoned[old.id] == nil || len(old.Volumes) > 0) {
			c.linger(old)
		}
	}
}

func endedByTeardown(task *mesos.Task) bool {
	return slices.ContainsFunc(task.GetStatuses(), func(status *mesos.TaskStatus) bool {
		return status.GetReason() == mesos.TaskStatus_REASON_FRAMEWORK_REMOVED
	})
}

// checkLingering lets a task go once its agent no longer has it, or no longer has its volumes.
func (c *Core) checkLingering() {
	for _, task := range c.lingering {
		answer, asked := c.OnAgent[task.Agent]
		if task.framework = ""; asked && answer.Err == nil && !slices.Contains(answer.IDs, task.id) || c.partedFromVolumes(task) {
			c.endLingering(task)
		}
	}
	for _, foreign := range c.Foreign {
		if task := c.lingeringOf(foreign); c.abandoned[task.id] == nil && !c.partedFromVolumes(task) {
			task.framework = foreign.GetFrameworkId().GetValue()
			c.linger(task)
		}
	}
}

func (c *Core) partedFromVolumes(task *lingeringTask) bool {
	return !c.inTouch(task.Agent) && slices.ContainsFunc(task.Volumes, func(name string) bool {
		return c.claims[name] != nil && c.claims[name].Agent != task.Agent
	})
}

// lingerer returns a task that may still run as the member, or with one of the volumes, or nil.
func (c *Core) lingerer(member string, volumes ...string) (first *lingeringTask) {
	for _, task := range c.lingering {
		// While its agent is out of touch, so are its volumes, and the claims on those keep the member waiting.
		if len(task.Volumes) > 0 && !c.inTouch(task.Agent) {
			continue
		}
		shares := slices.ContainsFunc(task.Volumes, func(name string) bool { return slices.Contains(volumes, name) })
		if (task.Member == member || shares) && (first == nil || task.id < first.id) {
			first = task
		}
	}
	return first
}

// seenAlive reports whether the last survey showed the task running.
func (c *Core) seenAlive(task *lingeringTask) bool {
	return c.inTouch(task.Agent) && (task.framework != "" || slices.Contains(c.OnAgent[task.Agent].IDs, task.id))
}

func (c *Core) describeLingering(m *member, task *lingeringTask) string {
	answer := c.OnAgent[task.Agent]
	switch {
	case !c.inTouch(task.Agent):
		return fmt.Sprintf("the task %s may still be running on %s, which is out of reach%s", task.id, task.Host, ifLost(m.name))
	case task.framework != "":
		return fmt.Sprintf("the task %s still runs on %s under an earlier framework, %s; if it does not stop, tear that down", task.id, task.Host, task.framework)
	case answer.Err != nil:
		return fmt.Sprintf("the task %s may still be stopping on %s, whose agent cannot be asked (%v); if it has ended: stowage replace %s --force, which keeps the volumes",
			task.id, task.Host, answer.Err, m.name)
	default:
		return fmt.Sprintf("the task %s is still stopping on %s", task.id, task.Host)
	}
}
