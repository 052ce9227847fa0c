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
	// TornDown are those among them that a scheduler of the role launched under a framework which the master has removed.
	TornDown []*mesos.Task
	Err      error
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
	// Only the agents know of the tasks that were never adopted, or were given up.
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

// noteTornDown takes the agents' word on tasks of removed frameworks, and notes which agents have yet to give it.
func (c *Core) noteTornDown() {
	unasked := slices.Clone(c.recall.Unasked)
	if c.asked.History {
		for _, host := range c.Hosts {
			unasked = append(unasked, host.ID.GetValue())
		}
		for _, absence := range c.Absences {
			unasked = append(unasked, absence.AgentID)
		}
	}
	c.recall.Unasked = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(unasked))), func(agent string) bool {
		answer, asked := c.OnAgent[agent]
		gone := c.asked.Absences && c.hosts[agent] == nil && !c.absent(agent)
		return gone || asked && (answer.Err == nil || !c.Teardown)
	})
	for _, answer := range c.OnAgent {
		for _, task := range answer.TornDown {
			c.linger(c.lingeringOf(task))
		}
	}
}

// unasked returns an agent that will not say whether it still has a task of the member from before a teardown, or "".
func (c *Core) unasked(m *member) string {
	if m.Ran || m.vouchedFor() {
		return ""
	}
	home := c.home(m)
	for _, agent := range c.recall.Unasked {
		if c.OnAgent[agent].Err != nil &&
			(len(m.volumes) == 0 || home != nil && home.Agent == agent && home.Basis != ownRecord) {
			return agent
		}
	}
	return ""
}

// checkLingering lets a task go once its agent no longer has it, or no longer has its volumes.
func (c *Core) checkLingering() {
	for _, task := range c.lingering {
		answer, asked := c.OnAgent[task.Agent]
		if task.framework = ""; asked && answer.Err == nil && !slices.Contains(answer.IDs, task.id) ||
			c.partedFromVolumes(task) {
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
		return fmt.Sprintf("the task %s may still be running on %s, which is out of reach%s",
			task.id, task.Host, ifLost(m.name))
	case task.framework != "":
		return fmt.Sprintf(
			"the task %s still runs on %s under an earlier framework, %s; if it does not stop, tear that down",
			task.id, task.Host, task.framework)
	case answer.Err != nil:
		return fmt.Sprintf(
			"the task %s may still be stopping on %s, whose agent cannot be asked (%v); if it has ended: stowage replace %s --force, which keeps the volumes",
			task.id, task.Host, answer.Err, m.name)
	default:
		return fmt.Sprintf("the task %s is still stopping on %s", task.id, task.Host)
	}
}
