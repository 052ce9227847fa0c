package core

import (
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

// A member that a user has stopped is still wanted: it keeps its volumes and its host. It holds up no other
// member's start. It does hold up an update, which would take a second member down.

// Stop ends the task of one member, or those of a whole service, and starts none until Start.
func (c *Core) Stop(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	s, members, err := c.membersNamed(target.Name)
	if err != nil {
		return schedulerapi.Outcome{}, err
	}
	for _, m := range members {
		if m.pausedToMove() {
			m.Move.Paused = false
		}
		m.Stopped, m.Failures, m.Lasted, m.restart, m.setback = true, 0, 0, retry{}, ""
		c.saveMember(m)
		c.refile(m)
	}
	return outcome(s.shape.Name, "stopping %s; its volumes are kept, and stowage start %[1]s brings it back", target.Name)
}

// Start undoes Stop.
func (c *Core) Start(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	s, members, err := c.membersNamed(target.Name)
	if err != nil {
		return schedulerapi.Outcome{}, err
	}
	if members = slices.DeleteFunc(members, func(m *member) bool { return !m.Stopped || m.pausedToMove() }); len(members) == 0 {
		return outcome(s.shape.Name, "%s has not been stopped", target.Name)
	}
	for _, m := range members {
		m.Stopped = false
		c.saveMember(m)
		c.refile(m)
	}
	c.hurry()
	return outcome(s.shape.Name, "starting %s", target.Name)
}

// membersNamed returns the wanted members that the name of a member or of a service stands for.
func (c *Core) membersNamed(name string) (*service, []*member, error) {
	s, m := c.services[name], c.memberNamed(name)
	if m != nil {
		s = m.service
	}
	switch {
	case s == nil:
		return nil, nil, c.unknown("service or member", name)
	case s.Restored:
		return nil, nil, errRestored(s)
	case s.Removing || m != nil && !m.wanted():
		return nil, nil, fmt.Errorf("%s is being removed", name)
	case m != nil:
		return s, []*member{m}, nil
	}
	return s, slices.DeleteFunc(s.inOrder(), func(m *member) bool { return !m.wanted() }), nil
}

// halt ends the tasks of the members that have been stopped, from the highest down unless the set is parallel.
func (c *Core) halt(s *service) {
	for _, m := range slices.Backward(slices.Clone(s.stopped.values)) {
		if m.Task == nil || !s.mayStop() {
			continue
		}
		if c.stop(m, "a stop was asked for"); !s.shape.Parallel && !m.Task.outOfReach() {
			return
		}
	}
}

// blocksUpdate reports whether a member is stopped while another, which is not, waits for its turn.
func (m *member) blocksUpdate() bool {
	return m.Stopped && slices.ContainsFunc(m.service.unsettled.values, func(other *member) bool {
		return other.wanted() && !other.Stopped && other.drifted() && !other.Task.Stopping
	})
}

func errStopped(m *member) error {
	if m.pausedToMove() {
		return fmt.Errorf("%s is being moved, and starts again when that has ended", m.name)
	}
	return fmt.Errorf("%s has been stopped: run stowage start %[1]s first", m.name)
}
