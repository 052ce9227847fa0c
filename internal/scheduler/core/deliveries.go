package core

import (
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// Delivery carries secrets and files to a task whose command waits for them. It is safe to repeat.
type Delivery struct {
	Task       string
	Host       *cluster.Host
	Container  *mesos.ContainerID
	Provisions []spec.Provision
}

// courier follows the delivery to one task.
type courier struct {
	underWay bool
	retry    retry
	problem  string
}

// deliver sends a running task what its own revision names.
func (c *Core) deliver(m *member, now time.Time) {
	t := m.Task
	if !t.Unprovided || !t.running() || t.Stopping || t.container == nil || t.courier.underWay || !t.courier.retry.due(now) {
		return
	}
	own, known := m.earlierSpec(t.Hash)
	if t.Hash == m.hash {
		own, known = m.service.Spec, true
	}
	if !known {
		return // The task is outdated and not ready, so it is replaced.
	}
	if c.hosts[t.Agent] == nil {
		c.WantSurvey()
		return
	}
	t.courier.underWay = true
	c.out.Deliveries = append(c.out.Deliveries, Delivery{
		Task: t.ID, Host: c.hosts[t.Agent], Container: t.container,
		Provisions: own.Provisions(func(name, version string) []byte { return c.secrets[name].Values[version] }),
	})
}

// Delivered takes the result of a Delivery.
func (c *Core) Delivered(taskID string, err error) {
	m := c.byTask[taskID]
	if m == nil {
		return
	}
	t, now := m.Task, c.Now()
	if t.courier.underWay = false; err != nil {
		if t.courier.problem == "" {
			c.report("%s cannot be given its secrets and files: %v", m.name, err)
		}
		t.courier.problem = err.Error()
		t.courier.retry.postpone(now, pushDelays)
	} else {
		// Only now does the command start.
		if t.Unprovided, t.Started = false, now; m.up() {
			t.readySince = now
		}
		c.saveMember(m)
	}
	c.refile(m)
}

func (t *task) whyUnprovided() string {
	if t.courier.problem == "" {
		return "it is being given its secrets and files"
	}
	return "it cannot be given its secrets and files: " + t.courier.problem
}
