package core

import (
	"fmt"
	"maps"
	"slices"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
)

// Each member keeps its own last events, so that one in a crash loop does not push out those of the others.
const (
	eventsKept    = 16
	eventsListed  = 100
	longestReport = 1000
)

// tell reports something about a member, and keeps it for stowage describe.
func (c *Core) tell(m *member, format string, args ...any) {
	event := schedulerapi.Event{Service: m.service.shape.Name, Member: m.name}
	if m.Task != nil {
		event.Host = m.Task.Host
	}
	c.record(event, format, args...)
}

// tellOfVolume is tell for a claim, whose member may be gone.
func (c *Core) tellOfVolume(claim *claim, format string, args ...any) {
	service, _, _ := spec.SplitMember(claim.Member)
	c.record(schedulerapi.Event{Service: service, Member: claim.Member, Volume: claim.name, Host: claim.Host}, format, args...)
}

func (c *Core) record(event schedulerapi.Event, format string, args ...any) {
	c.report(format, args...)
	event.Time, event.Message = c.Now(), brief(fmt.Sprintf(format, args...))
	if m := c.memberNamed(event.Member); m != nil && m.wanted() {
		m.Events = lastOf(append(m.Events, event), eventsKept)
		c.saveMember(m)
	} else if s := c.services[event.Service]; s != nil {
		s.Events = lastOf(append(s.Events, event), eventsKept)
		c.saveService(s)
	}
}

// brief bounds text that comes from an agent or a plugin, before it is stored.
func brief(text string) string { return fmt.Sprintf("%.*s", longestReport, text) }

func lastOf[T any](list []T, most int) []T { return list[max(0, len(list)-most):] }

// Events lists the newest events that pass a filter, oldest first.
func (c *Core) Events(filter schedulerapi.EventFilter) []schedulerapi.Event {
	events := []schedulerapi.Event{}
	add := func(kept []schedulerapi.Event) {
		for _, event := range kept {
			if filter.Selects(event) {
				events = append(events, event)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.services)) {
		add(c.services[name].Events)
		for _, m := range c.services[name].inOrder() {
			add(m.Events)
		}
	}
	slices.SortStableFunc(events, func(a, b schedulerapi.Event) int { return a.Time.Compare(b.Time) })
	return lastOf(events, eventsListed)
}
