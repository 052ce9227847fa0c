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
	if s.Restored {
		return schedulerapi.Outcome{}, errRestored(s)
	}
	before := s.shape.Replicas
	next, err := s.Spec.Scaled(target.Replicas)
	if err != nil {
		return schedulerapi.Outcome{}, err
	}
	applied := c.Apply(schedulerapi.Apply{Specs: []spec.Service{next}, Force: target.Force})
	if applied.Refusal != nil {
		return schedulerapi.Outcome{}, &applied.Refusal.Fault
	}
	deletes := applied.Changes[0].Deletes
	return schedulerapi.Outcome{
		Service: target.Name,
		Message: target.Name + " " + describeScaling(before, s.shape.Replicas, deletes),
		Deletes: deletes,
	}, nil
}

// Restart restarts one member now, or all of a service's members one at a time.
func (c *Core) Restart(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	s, m := c.services[target.Name], c.memberNamed(target.Name)
	if m != nil {
		s = m.service
	}
	switch {
	case s == nil:
		return schedulerapi.Outcome{}, c.unknown("service or member", target.Name)
	case s.Restored:
		return schedulerapi.Outcome{}, errRestored(s)
	case m != nil && m.Stopped:
		return schedulerapi.Outcome{}, errStopped(m)
	case m == nil && len(s.stopped.values) > 0:
		return schedulerapi.Outcome{}, errStopped(s.stopped.values[0])
	case m != nil:
		if reason := c.whyNoReturn(m); reason != "" && !target.Force {
			return schedulerapi.Outcome{}, errNoReturn(m, reason)
		}
		if target.Force && m.outdated() {
			c.update(m, "a restart was asked for")
		}
		c.restart(m)
		return outcome(s.shape.Name, "restarting %s", m.name)
	}
	for _, m := range s.inOrder() {
		if !m.up() || !m.wanted() || target.Force {
			continue
		}
		if reason := c.whyNoPlace(m); reason != "" {
			return schedulerapi.Outcome{}, errNoReturn(m, reason)
		}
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

func errNoReturn(m *member, reason string) error {
	return fmt.Errorf("%s runs, and could not start again: %s; --force stops it all the same", m.name, reason)
}

func (c *Core) restart(m *member) {
	if m.restart = (retry{}); m.Task != nil {
		c.stop(m, "a restart was asked for")
	}
	c.refile(m)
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
			c.leaveBehind(m)
		}
	}
	removed := schedulerapi.Outcome{Service: target.Name, Deletes: c.removalDeletes(s)}
	if removed.Message = fmt.Sprintf("removed the %s; its volumes are kept", s.Spec); len(removed.Deletes) > 0 {
		removed.Message = fmt.Sprintf("removed the %s; %s", s.Spec, describeDeletes(removed.Deletes))
	}
	return removed, nil
}

// leaveBehind stops waiting for what a member has out of reach. Its volumes stay claimed, so that it waits for them if it is applied again.
func (c *Core) leaveBehind(m *member) {
	c.abandonTask(m)
	for _, claim := range c.claimsOf[m.name] {
		switch {
		case c.available(claim):
		case claim.Made:
			claim.Doomed, claim.Dormant = false, true
			c.claimChanged(claim)
		default:
			c.dropClaim(claim)
		}
	}
}

// removalDeletes lists the volumes that removing a service moves to the trash.
func (c *Core) removalDeletes(s *service) (names []string) {
	if !s.shape.DeleteWhenRemoved || s.Restored {
		return nil
	}
	for member := range c.claimsOf {
		if service, ordinal, _ := spec.SplitMember(member); service == s.shape.Name {
			for _, claim := range c.deletable(member, s.Spec.Volumes(ordinal)) {
				names = append(names, claim.name)
			}
		}
	}
	slices.Sort(names)
	return names
}

func describeDeletes(names []string) string {
	return "these volumes go to the trash: " + strings.Join(names, ", ")
}

func errRestored(s *service) error {
	return fmt.Errorf(
		"the spec of the %s comes from a backup or an old store, and may be out of date: run stowage apply with the current one first",
		s.Spec)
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
