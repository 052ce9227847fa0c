package core

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/spec"
)

// UnknownError says that nothing has the name which a command was given.
type UnknownError struct{ message string }

func (e *UnknownError) Error() string { return e.message }

func (c *Core) unknown(what, name string) error {
	known := slices.Sorted(maps.Keys(c.services))
	if service, _, _ := spec.SplitMember(name); c.services[service] != nil {
		known = nil
		for _, m := range c.services[service].inOrder() {
			known = append(known, m.name)
		}
	}
	message := fmt.Sprintf("there is no %s %q", what, name)
	if nearest := document.Nearest(name, known); nearest != "" && nearest != name {
		message += fmt.Sprintf("; did you mean %q?", nearest)
	}
	return &UnknownError{message}
}

func outcome(service, format string, args ...any) (schedulerapi.Outcome, error) {
	return schedulerapi.Outcome{Service: service, Message: fmt.Sprintf(format, args...)}, nil
}

// Scale changes the number of a set's members.
func (c *Core) Scale(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	s := c.services[target.Name]
	if s == nil {
		return schedulerapi.Outcome{}, c.unknown("stateful set", target.Name)
	}
	before := s.shape.Replicas
	next, err := s.Spec.Scaled(target.Replicas)
	if err != nil {
		return schedulerapi.Outcome{}, err
	}
	if refusal := c.Apply(schedulerapi.Apply{Specs: []spec.Service{next}}).Refusal; refusal != nil {
		return schedulerapi.Outcome{}, &refusal.Fault
	}
	return outcome(target.Name, "%s %s", target.Name, describeScaling(before, s.shape))
}

// Restart restarts one member now, or all of a service's members one at a time.
func (c *Core) Restart(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	if m := c.memberNamed(target.Name); m != nil {
		c.restart(m)
		return outcome(m.service.shape.Name, "restarting %s", m.name)
	}
	s := c.services[target.Name]
	if s == nil {
		return schedulerapi.Outcome{}, c.unknown("service or member", target.Name)
	}
	for _, m := range s.inOrder() {
		if m.restart = (retry{}); m.Task != nil {
			m.Task.Stale = true
			c.saveMember(m)
		}
		c.refile(m)
	}
	return outcome(target.Name, "restarting the members of %s, one at a time", target.Name)
}

func (c *Core) restart(m *member) {
	if m.restart = (retry{}); m.Task != nil {
		c.stop(m, "a restart was asked for")
	}
	c.refile(m)
}

// Replace frees a member's identity from a host that cannot be reached. It judges that by the last survey, which should be fresh.
func (c *Core) Replace(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	m := c.memberNamed(target.Name)
	switch {
	case m == nil:
		return schedulerapi.Outcome{}, c.unknown("member", target.Name)
	case !target.Force:
		return schedulerapi.Outcome{}, fmt.Errorf("%s may still be running, and its volumes cannot follow it to another host: make sure that its host is off, then add --force", m.name)
	}
	task, volumes := c.release(m)
	c.restart(m)
	switch {
	case len(volumes) > 0:
		return outcome(m.service.shape.Name, "%s is free to start elsewhere, with new, empty volumes; nothing was deleted, and %s", m.name, strings.Join(volumes, " and "))
	case task:
		return outcome(m.service.shape.Name, "%s is free to start again; its old task is killed if its host returns", m.name)
	default:
		return outcome(m.service.shape.Name, "the host of %s can be reached, so it only restarts, with the volumes that it has", m.name)
	}
}

// release gives up what a member has on hosts that are out of reach, and says what that was.
func (c *Core) release(m *member) (task bool, volumes []string) {
	if t := m.Task; t != nil {
		if host := c.hosts[t.Agent]; host != nil && host.Connected {
			return false, nil
		}
		c.abandon(t.ID, t.Agent)
		c.detach(m)
		task = true
	}
	for _, claim := range c.claimsOf[m.name] {
		if !c.available(claim) {
			m.Shunned = append(m.Shunned, claim.Provider)
			volumes = append(volumes, claim.name+" stays on "+claim.Host)
			c.dropClaim(claim)
			c.saveMember(m)
		}
	}
	if task || len(volumes) > 0 {
		c.report("released %s from its host by force", m.name)
	}
	return task, volumes
}

// Remove stops a service's members and then forgets it. With Force it does not wait for hosts that are out of reach.
func (c *Core) Remove(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	s := c.services[target.Name]
	if s == nil {
		return c.removeStrays(target.Name)
	}
	s.Removing = true
	c.saveService(s)
	for name, claims := range c.claimsOf {
		if service, _, _ := spec.SplitMember(name); service == target.Name && claims[0].Kind == s.shape.Kind {
			c.summon(name)
		}
	}
	c.reshape(s)
	for _, m := range s.inOrder() {
		if target.Force {
			c.release(m)
		}
	}
	if s.shape.DeleteWhenRemoved {
		return outcome(target.Name, "removed the %s and its volumes", s.Spec)
	}
	return outcome(target.Name, "removed the %s; its volumes are kept", s.Spec)
}

func (c *Core) removeStrays(name string) (schedulerapi.Outcome, error) {
	found := false
	for _, stray := range c.strays() {
		if service, _, _ := spec.SplitMember(stray.GetName()); service == name {
			c.abandon(stray.GetTaskId().GetValue(), stray.GetAgentId().GetValue())
			found = true
		}
	}
	if !found {
		return schedulerapi.Outcome{}, c.unknown("service", name)
	}
	return outcome(name, "removed the tasks of %s; its volumes are kept", name)
}
