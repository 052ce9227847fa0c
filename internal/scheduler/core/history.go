package core

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
)

const revisionsKept = 10

// revisionRecord is an entry of a set's history. The last entry is the current revision.
type revisionRecord struct {
	Number     int          `json:"number"`
	Applied    time.Time    `json:"applied,omitzero"`
	Complete   bool         `json:"complete,omitempty"`
	Changed    []string     `json:"changed,omitempty"`
	RollbackTo int          `json:"rollbackTo,omitempty"`
	Spec       spec.Service `json:"spec"`
}

func (c *Core) loadHistory(name string, history []revisionRecord) error {
	// The first release removes a service, and knows nothing of its history.
	if s := c.services[name]; s != nil {
		s.history = history
	}
	return nil
}

// extendHistory makes a set's spec the last entry, unless its revision is there already, and reports whether it did.
func (s *service) extendHistory(applied time.Time) bool {
	if s.Spec.StatefulSet == nil {
		return false
	}
	entry := revisionRecord{Number: 1, Applied: applied, Spec: s.Spec}
	if len(s.history) > 0 {
		last := s.history[len(s.history)-1]
		if last.Spec.Revision() == s.revision {
			return false
		}
		entry.Number, entry.Changed = last.Number+1, s.Spec.ChangedSince(last.Spec)
	}
	if s.history = append(s.history, entry); len(s.history) > revisionsKept {
		// However many attempts fail, the revision that last worked stays.
		oldest := 0
		if s.lastComplete() == 0 {
			oldest = 1
		}
		s.history = slices.Delete(s.history, oldest, oldest+1)
	}
	return true
}

// lastComplete is the index of the last revision other than the current one that every member has been ready with, or -1.
func (s *service) lastComplete() int {
	for i, entry := range slices.Backward(s.history) {
		if entry.Complete && entry.Spec.Revision() != s.revision {
			return i
		}
	}
	return -1
}

func (c *Core) saveHistory(s *service) { c.save(historyBucket, s.shape.Name, &s.history) }

// noteCompletion marks the current revision once all members have proved themselves with it.
func (c *Core) noteCompletion(s *service, now time.Time) {
	if len(s.history) == 0 || s.history[len(s.history)-1].Complete || s.Removing || s.shape.Replicas == 0 ||
		len(s.stopped.values) > 0 {
		return
	}
	if !slices.ContainsFunc(s.unsettled.values, func(m *member) bool { return m.wanted() && (m.outdated() || !m.steady(now)) }) {
		s.history[len(s.history)-1].Complete = true
		c.saveHistory(s)
		c.record(schedulerapi.Event{Service: s.shape.Name},
			"every member of %s is ready with revision %d", s.shape.Name, s.history[len(s.history)-1].Number)
	}
}

func (c *Core) setNamed(name string) (*service, error) {
	switch s := c.services[name]; {
	case s == nil && c.memberNamed(name) != nil:
		return nil, fmt.Errorf("%s is a member, and revisions belong to its set: name %s", name, c.memberNamed(name).service.shape.Name)
	case s == nil:
		return nil, c.unknown("stateful set", name)
	case s.Spec.StatefulSet == nil:
		return nil, fmt.Errorf("%s is an NFS server, and only stateful sets keep a history", name)
	default:
		return s, nil
	}
}

// History lists a set's revisions, oldest first.
func (c *Core) History(name string) ([]schedulerapi.Revision, error) {
	s, err := c.setNamed(name)
	if err != nil {
		return nil, err
	}
	c.noteCompletion(s, c.Now())
	running := map[string]int{}
	for _, m := range s.members {
		if m.Task != nil {
			running[m.Task.Version]++
		}
	}
	revisions := make([]schedulerapi.Revision, len(s.history))
	for i, entry := range slices.Backward(s.history) {
		version := entry.Spec.Version()
		revisions[i] = schedulerapi.Revision{
			Number: entry.Number, Version: version, Applied: entry.Applied, Complete: entry.Complete,
			Current: i == len(s.history)-1, Members: running[version], Changed: entry.Changed,
			RollbackTo: entry.RollbackTo, Spec: entry.Spec,
		}
		delete(running, version)
	}
	return revisions, nil
}

// Rollback applies an earlier revision, as an update like any other.
func (c *Core) Rollback(request schedulerapi.Rollback) (none schedulerapi.RolledBack, _ error) {
	s, err := c.setNamed(request.Name)
	if err != nil {
		return none, err
	}
	if s.Restored {
		return none, errRestored(s)
	}
	target, err := s.revisionNamed(request.To)
	if err != nil {
		return none, fmt.Errorf("%s %w; stowage history %[1]s lists its revisions", request.Name, err)
	}
	reply := schedulerapi.RolledBack{To: target.Number, Before: s.Spec, After: s.Spec.RolledBackTo(target.Spec)}
	if slices.Equal(s.Spec.ChangedSince(target.Spec), []string{"secrets"}) && slices.Equal(s.Spec.Secrets(), target.Spec.Secrets()) {
		return none, fmt.Errorf("revision %d of %s differs only in a secret's value, and old values are not kept: "+
			"give it again with stowage secret create", target.Number, request.Name)
	}
	revision := s.revision
	applied := c.Apply(schedulerapi.Apply{Specs: []spec.Service{reply.After}, DryRun: request.DryRun})
	if applied.Refusal != nil {
		return none, fmt.Errorf("revision %d of %s cannot be applied now: %w", target.Number, request.Name, &applied.Refusal.Fault)
	}
	if reply.Change = applied.Changes[0]; s.revision != revision {
		s.history[len(s.history)-1].RollbackTo = target.Number
		c.record(schedulerapi.Event{Service: request.Name}, "%s is rolled back to revision %d", request.Name, target.Number)
	}
	return reply, nil
}

// revisionNamed finds a revision by its number or version. For "" it is the last one that worked, or else the one before.
func (s *service) revisionNamed(name string) (revisionRecord, error) {
	switch i := s.lastComplete(); {
	case name != "":
	case i >= 0:
		return s.history[i], nil
	case len(s.history) > 1 && !slices.ContainsFunc(s.history, func(entry revisionRecord) bool { return entry.Complete }):
		return s.history[len(s.history)-2], nil
	default:
		return revisionRecord{}, errors.New("has no earlier revision that all its members have been ready with")
	}
	for _, entry := range slices.Backward(s.history) {
		if name == strconv.Itoa(entry.Number) || name == entry.Spec.Version() {
			return entry, nil
		}
	}
	return revisionRecord{}, fmt.Errorf("has no revision %.40q", name)
}
