package services

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/client/status"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/internal/spec/drivegroup"
)

// AddDiffs shows, in each change of a dry run that updates something, how its spec would differ from the stored one.
func (c Client) AddDiffs(ctx context.Context, specs *Specs, changes []schedulerapi.Change) error {
	stored := map[string][]status.Service{}
	for i, change := range changes {
		if change.Action != schedulerapi.Updated {
			continue
		}
		var err error
		if stored[change.Kind] == nil {
			// The dry run has already named the hosts that do not answer.
			if stored[change.Kind], err = status.List(ctx, c.Cluster, change.Kind, true, func(string, ...any) {}); err != nil {
				return fmt.Errorf("reading the stored spec of %s: %w", change.Name, err)
			}
		}
		for _, old := range stored[change.Kind] {
			if old.Name == change.Name && old.Spec != nil {
				changes[i].Diff, err = diff(old.Spec, specs.documentOf(change))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Specs) documentOf(change schedulerapi.Change) any {
	switch name := change.Name; change.Kind {
	case drivegroup.Kind:
		group := s.groups[slices.IndexFunc(s.groups, func(g drivegroup.Spec) bool { return g.Name == name })]
		group.Placement.HostPattern = group.Placement.HostPattern.Explicit()
		return group
	case spec.KindDiskPool:
		return s.pools[slices.IndexFunc(s.pools, func(p spec.DiskPool) bool { return p.Name == name })]
	case spec.KindBackupPolicy:
		return s.policies[slices.IndexFunc(s.policies, func(p spec.BackupPolicy) bool { return p.Name == name })]
	default:
		return s.scheduled[slices.IndexFunc(s.scheduled, func(one spec.Service) bool { return one.Name() == name })].Document()
	}
}

// diff compares specs as ls --export prints them, so that the layout of a user's file makes no difference.
func diff(before, after any) (string, error) {
	old, oldErr := document.YAML(before)
	next, nextErr := document.YAML(after)
	return udiff.Unified("stored", "new", string(old), string(next)), errors.Join(oldErr, nextErr)
}
