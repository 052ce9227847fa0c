package services

import (
	"context"
	"strings"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/client/backups"
	"github.com/stowage/stowage/internal/client/devices"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/internal/spec/drivegroup"
)

// Kinds are the kinds of spec.
var Kinds = []string{spec.KindStatefulSet, spec.KindNFS, spec.KindDiskPool, drivegroup.Kind, spec.KindBackupPolicy}

// KindOf returns the one of Kinds that a document has.
func KindOf(doc *document.Document) (string, error) {
	if drivegroup.Is(doc) {
		return drivegroup.Kind, nil
	}
	for _, kind := range Kinds {
		if strings.EqualFold(kind, doc.Kind()) {
			return kind, nil
		}
	}
	if doc.Kind() == "" {
		return "", doc.Errorf("kind", "is required: %s", strings.Join(Kinds, ", "))
	}
	return "", doc.Errorf("kind", "unknown kind %.60q%s", doc.Kind(), document.Suggest(doc.Kind(), Kinds))
}

// Specs is what one apply is given.
type Specs struct {
	scheduled []spec.Service
	// documents holds the source of each of scheduled, to place the scheduler's refusals.
	documents []*document.Document
	groups    []drivegroup.Spec
	// poolDocuments is the same for pools.
	pools         []spec.DiskPool
	poolDocuments []*document.Document
	policies      []spec.BackupPolicy
}

// Read adds the specs of a file. The error lists every bad document.
func (s *Specs) Read(name string, data []byte) error {
	documents, err := document.Parse(name, data)
	errs := []error{err}
	for _, doc := range documents {
		errs = append(errs, s.add(doc))
	}
	return errlist.Of(errs...)
}

func (s *Specs) add(doc *document.Document) error {
	kind, err := KindOf(doc)
	if err != nil {
		return err
	}
	if kind == drivegroup.Kind {
		group, err := drivegroup.Decode(doc)
		s.groups = append(s.groups, group)
		return err
	}
	if kind == spec.KindDiskPool {
		pool, err := spec.DecodeDiskPool(doc)
		s.pools, s.poolDocuments = append(s.pools, pool), append(s.poolDocuments, doc)
		return err
	}
	if kind == spec.KindBackupPolicy {
		policy, err := spec.DecodeBackupPolicy(doc)
		s.policies = append(s.policies, policy)
		return err
	}
	service, err := Decode(doc)
	s.scheduled, s.documents = append(s.scheduled, service), append(s.documents, doc)
	return err
}

// AwaitApplied waits until the sets, NFS servers and disk pools among the changes have settled.
func (c Client) AwaitApplied(ctx context.Context, changes []schedulerapi.Change) error {
	var scheduled []schedulerapi.Change
	var pools []string
	for _, change := range changes {
		switch change.Kind {
		case spec.KindStatefulSet, spec.KindNFS:
			scheduled = append(scheduled, change)
		case spec.KindDiskPool:
			pools = append(pools, change.Name)
		}
	}
	if len(scheduled) > 0 {
		if err := c.AwaitChanges(ctx, scheduled...); err != nil {
			return err
		}
	}
	if len(pools) > 0 {
		return c.awaitAppliedPools(ctx, pools)
	}
	return nil
}

// ApplyOptions are as in schedulerapi.Apply.
type ApplyOptions struct{ DryRun, Force bool }

// Apply gives drive groups and backup policies to the hosts, and the rest to the scheduler.
// Neither gets anything if the other would refuse its part.
func (c Client) Apply(ctx context.Context, specs *Specs, options ApplyOptions) ([]schedulerapi.Change, error) {
	policies, err := backups.Prepare(ctx, c.Cluster, specs.policies)
	if err != nil {
		return nil, err
	}
	changes, err := c.applyStorage(ctx, specs, options)
	if err != nil {
		return changes, err
	}
	if !options.DryRun {
		err = policies.Apply(ctx)
	}
	return append(changes, policies.Changes...), err
}

func (c Client) applyStorage(ctx context.Context, specs *Specs, options ApplyOptions) ([]schedulerapi.Change, error) {
	if len(specs.groups) == 0 {
		return c.schedule(ctx, specs, options)
	}
	if _, err := c.schedule(ctx, specs, ApplyOptions{DryRun: true, Force: options.Force}); err != nil {
		return nil, err
	}
	applied, groupErr := devices.Apply(ctx, c.Cluster, specs.groups, options.DryRun)
	if len(applied) == 0 {
		return nil, groupErr
	}
	var changes []schedulerapi.Change
	for _, group := range applied {
		change := schedulerapi.Change{Kind: drivegroup.Kind, Name: group.Name, Action: group.Action, Notes: group.Notes}
		changes = append(changes, change)
	}
	rest, err := c.schedule(ctx, specs, options)
	return append(changes, rest...), errlist.Of(groupErr, err)
}

func (c Client) schedule(ctx context.Context, specs *Specs, options ApplyOptions) ([]schedulerapi.Change, error) {
	pools, err := c.applyPools(ctx, specs, true)
	if err != nil {
		return nil, err
	}
	applied, err := c.submit(ctx, specs.scheduled, options)
	if err := refused(applied, specs.documents, err); err != nil {
		return nil, err
	}
	if !options.DryRun {
		pools, err = c.applyPools(ctx, specs, false)
	}
	return append(applied.Changes, pools...), err
}

// refused places the scheduler's refusal in its document. Without one it returns err.
func refused(applied schedulerapi.Applied, documents []*document.Document, err error) error {
	if refusal := applied.Refusal; refusal != nil {
		return documents[min(max(refusal.Index, 0), len(documents)-1)].Errorf(refusal.Field, "%s", refusal.Cause)
	}
	return err
}

func (c Client) submit(ctx context.Context, specs []spec.Service, options ApplyOptions) (schedulerapi.Applied, error) {
	if len(specs) == 0 {
		return schedulerapi.Applied{}, nil
	}
	client, err := c.scheduler(ctx)
	if err != nil {
		return schedulerapi.Applied{}, err
	}
	return client.Apply(ctx, schedulerapi.Apply{Specs: specs, DryRun: options.DryRun, Force: options.Force})
}
