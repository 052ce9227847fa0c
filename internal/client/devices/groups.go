package devices

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec/drivegroup"
)

// Change is what applying one spec did to the cluster, or would do.
type Change struct {
	Name   string
	Action string
	Notes  []string
}

// unanswered returns an error for each host that runs Stowage and gave no answer.
func unanswered[T any](answers []cluster.Answer[T]) (err error) {
	for _, answer := range answers {
		if answer.Missed() {
			err = errlist.Of(err, fmt.Errorf("%s: %w", answer.Host.Name, answer.Err))
		}
	}
	return err
}

// Apply gives drive groups to every host. If a host refuses one, none gets any. Changes come with an error too,
// when a host could not be reached or a device could not be made ready.
func Apply(ctx context.Context, c *cluster.Cluster, specs []drivegroup.Spec, dryRun bool) ([]Change, error) {
	if len(specs) == 0 {
		return nil, nil
	}
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	send := func(dryRun bool) []cluster.Answer[[]deviceapi.Applied] {
		return cluster.Ask(
			ctx,
			c,
			hosts,
			func(ctx context.Context, client *node.Client) (applied []deviceapi.Applied, err error) {
				err = client.Do(ctx, http.MethodPost, deviceapi.GroupsRoute,
					deviceapi.Application{Specs: specs, DryRun: dryRun}, &applied)
				if err == nil && len(applied) != len(specs) {
					err = fmt.Errorf("answered for %d of %d drive groups", len(applied), len(specs))
				}
				return applied, err
			},
		)
	}
	answers := send(true)
	reached := false
	for _, answer := range answers {
		if refusal, ok := errors.AsType[*node.StatusError](answer.Err); ok && refusal.Code == http.StatusConflict {
			return nil, fmt.Errorf("%s: %s", answer.Host.Name, refusal.Message)
		}
		reached = reached || answer.Err == nil
	}
	if !reached {
		return nil, errors.Join(errors.New("no host's admin API answered, and drive groups are kept there"),
			unanswered(answers))
	}
	if !dryRun {
		answers = send(false)
	}
	if err = unanswered(answers); err != nil {
		err = fmt.Errorf("apply again when these hosts answer: %w", err)
	}
	changes := make([]Change, len(specs))
	for i, spec := range specs {
		var failed error
		changes[i], failed = gather(spec, i, answers)
		err = errlist.Of(err, failed)
	}
	return changes, err
}

// gather sums up what the hosts said of the ith spec.
func gather(spec drivegroup.Spec, i int, answers []cluster.Answer[[]deviceapi.Applied]) (change Change, err error) {
	change.Name = spec.Name
	placed := false
	for _, answer := range answers {
		if answer.Err != nil {
			continue
		}
		applied := answer.Value[i]
		if change.Action == "" {
			change.Action = applied.Action
		} else if change.Action != applied.Action {
			change.Action = deviceapi.Updated
		}
		placed = placed || applied.Placed
		for _, note := range applied.Notes {
			change.Notes = append(change.Notes, answer.Host.Name+": "+note)
		}
		for _, failure := range applied.Failures {
			err = errlist.Of(err, fmt.Errorf("%s: %s", answer.Host.Name, failure))
		}
	}
	for _, name := range spec.Placement.Hosts {
		if !slices.ContainsFunc(answers, func(a cluster.Answer[[]deviceapi.Applied]) bool { return a.Host.Is(name) }) {
			change.Notes = append(change.Notes, fmt.Sprintf("there is no host %q", name))
		}
	}
	if !placed {
		change.Notes = append(change.Notes, "no host meets the placement "+spec.Placement.String())
	}
	return change, err
}

// Groups returns the drive groups by name, with the devices of all hosts added up. The error names the hosts that
// did not answer; the groups of the others come with it.
func Groups(ctx context.Context, c *cluster.Cluster, hosts []*cluster.Host) ([]deviceapi.Group, error) {
	answers := cluster.Ask(
		ctx,
		c,
		hosts,
		func(ctx context.Context, client *node.Client) (groups []deviceapi.Group, err error) {
			err = client.Get(ctx, deviceapi.GroupsRoute, &groups)
			return groups, err
		},
	)
	var groups []deviceapi.Group
	for _, answer := range answers {
		for _, group := range answer.Value {
			i, found := slices.BinarySearchFunc(groups, group, func(a, b deviceapi.Group) int {
				return strings.Compare(a.Spec.Name, b.Spec.Name)
			})
			if !found {
				groups = slices.Insert(groups, i, group)
				continue
			}
			groups[i].Claimed += group.Claimed
			groups[i].Serving += group.Serving
		}
	}
	return groups, unanswered(answers)
}

// Remove takes a drive group off every host. Its claims and their data stay. The message is empty if no host had it.
func Remove(ctx context.Context, c *cluster.Cluster, hosts []*cluster.Host, name string) (message string, err error) {
	answers := cluster.Ask(
		ctx,
		c,
		hosts,
		func(ctx context.Context, client *node.Client) (removed *deviceapi.Group, err error) {
			err = client.Do(ctx, http.MethodDelete, deviceapi.GroupsRoute+"/"+url.PathEscape(name), nil, &removed)
			if refusal, ok := errors.AsType[*node.StatusError](err); ok && refusal.Code == http.StatusNotFound {
				return nil, nil
			}
			return removed, err
		},
	)
	kept := 0
	for _, answer := range answers {
		if answer.Value != nil {
			message = fmt.Sprintf("%s %s removed", drivegroup.Kind, name)
			kept += answer.Value.Claimed
		}
	}
	if kept > 0 {
		message += fmt.Sprintf("; its devices (%d) keep their claims and data until stowage device release", kept)
	}
	return message, unanswered(answers)
}
