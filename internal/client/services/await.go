package services

import (
	"context"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/api/schedulerapi"
)

// Await waits until a service or member has settled. It outlasts a restart of the scheduler.
func (c Client) Await(ctx context.Context, name string) error {
	return c.AwaitChanges(ctx, schedulerapi.Change{Name: name})
}

// AwaitChanges waits until every member runs the revision that its service was given. It fails as soon as that
// can no longer be, although the members may well settle with another.
func (c Client) AwaitChanges(ctx context.Context, changes ...schedulerapi.Change) error {
	var failure error
	err := c.await(ctx, func() (doing string, _ error) {
		services, err := c.Scheduled(ctx)
		if err == nil {
			doing, failure = progressOf(changes, services)
		}
		return doing, err
	})
	if err != nil {
		return err
	}
	return failure
}

// progressOf says what is still to wait for, or why the wait has failed. With neither, the changes are complete.
func progressOf(changes []schedulerapi.Change, services []schedulerapi.Service) (doing string, _ error) {
	var names []string
	var stopped error
	for _, change := range changes {
		i := slices.IndexFunc(services, func(s schedulerapi.Service) bool {
			return s.Name == change.Name ||
				slices.ContainsFunc(s.Members, func(m schedulerapi.Member) bool { return m.Name == change.Name })
		})
		switch {
		case i < 0 || services[i].Removing:
			return "", errGone(change.Name)
		case services[i].Spec == nil || services[i].Restored:
			return "", fmt.Errorf("the scheduler's store has been lost or restored meanwhile: apply the spec of %s again", services[i].Name)
		case change.Revision != "" && change.Revision != services[i].Revision:
			return "", fmt.Errorf("%s has been given another revision meanwhile, before its members were all ready with this one", change.Name)
		}
		for _, m := range services[i].Members {
			untried := m.Updating || change.Action == schedulerapi.Created
			if change.Revision != "" && m.Status == schedulerapi.Stopped && untried {
				stopped = fmt.Errorf("%s is stopped, so it has yet to run the new revision: stowage start %[1]s", m.Name)
			}
		}
		names = append(names, change.Name)
	}
	if doing = unsettled(membersOf(services, names)); doing != "" {
		return doing, nil
	}
	return "", stopped
}

func errGone(name string) error {
	return fmt.Errorf("the scheduler no longer has %s: it has been removed meanwhile, or the scheduler has lost its store", name)
}

// awaitRemoval waits until the scheduler no longer has a service that it is removing.
func (c Client) awaitRemoval(ctx context.Context, name string) error {
	return c.await(ctx, func() (string, error) {
		services, err := c.Scheduled(ctx)
		return unsettled(membersOf(services, []string{name})), err
	})
}
