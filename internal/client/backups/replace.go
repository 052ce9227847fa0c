package backups

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/devices"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
)

// Replacement asks for a lost member to start elsewhere from its backups. Host and BackupID may be empty.
type Replacement struct {
	schedulerapi.Target
	Host, BackupID string
}

// Replace restores the member's volumes first, and only then has the scheduler give up the lost ones.
// So the member never starts empty, whatever becomes of the command, and running it again finishes the work.
func (c Client) Replace(ctx context.Context, r Replacement) (none schedulerapi.Outcome, _ error) {
	scheduler, err := c.Cluster.Scheduler(ctx)
	if err != nil {
		return none, err
	}
	trial := r.Target
	trial.DryRun = true
	if _, err := scheduler.Command(ctx, schedulerapi.ReplaceRoute, trial); err != nil {
		return none, err
	}
	service, _, err := memberOf(ctx, scheduler, r.Name)
	if err != nil {
		return none, err
	}
	restored, err := c.restoreMember(ctx, service, r)
	if err != nil {
		return none, err
	}
	outcome, err := scheduler.Command(ctx, schedulerapi.ReplaceRoute, r.Target)
	if len(restored.Backups) == 0 {
		return outcome, err
	}
	if err != nil {
		// Where it knows that the old volumes are gone, the scheduler takes the new ones unasked.
		if _, member, _ := memberOf(ctx, scheduler, r.Name); member.Host != restored.Job.Host {
			return none, fmt.Errorf("the volumes were restored on %s, but: %w", restored.Job.Host, err)
		}
	}
	var sources []string
	for _, b := range restored.Backups {
		sources = append(sources, fmt.Sprintf("%s, which is %s old (%s)", b.Title(), time.Since(b.Time).Round(time.Second), volumes.FormatTime(b.Time)))
	}
	return schedulerapi.Outcome{Service: service.Name, Message: fmt.Sprintf(
		"%s starts on %s from the backup %s; it lacks what was written since, and nothing was deleted",
		r.Name, restored.Job.Host, strings.Join(sources, " and "))}, nil
}

func memberOf(ctx context.Context, scheduler schedulerapi.Client, name string) (schedulerapi.Service, schedulerapi.Member, error) {
	services, err := scheduler.Services(ctx)
	for _, service := range services {
		for _, member := range service.Members {
			if member.Name == name && service.Spec != nil {
				return service, member, nil
			}
		}
	}
	return schedulerapi.Service{}, schedulerapi.Member{}, cmp.Or(err, fmt.Errorf("the scheduler has no spec for %s", name))
}

func (c Client) restoreMember(ctx context.Context, service schedulerapi.Service, r Replacement) (none Restored, _ error) {
	found, err := c.catalog(ctx)
	if err != nil {
		return none, err
	}
	_, ordinal, _ := spec.SplitMember(r.Name)
	plan := restoration{where: volumes.Where{Host: r.Host}}
	var lost []spec.Volume
	var home *cluster.Host
	for _, v := range service.Spec.Volumes(ordinal) {
		switch d, inReach := c.inReach(found.Hosts, v.Name); {
		case !inReach:
			lost = append(lost, v)
		case d.Hold().Reason == naming.Filling:
			return none, fmt.Errorf("%s is being restored on %s: run this again once stowage job ls shows that it has ended", v.Name, d.Host.Name)
		default:
			home = d.Host
		}
	}
	backups, err := c.pickForMember(ctx, found, lost, r.BackupID)
	switch {
	case err != nil:
		return none, err
	case len(backups) == 0 && home == nil:
		return none, fmt.Errorf("no volume of %s has a backup; without --from-backup it starts with empty ones", r.Name)
	case len(backups) == 0:
		return none, nil
	case home != nil && r.Host != "" && !home.Is(r.Host):
		return none, fmt.Errorf("%s still has a volume on %s, so the others must go there too", r.Name, home.Name)
	case home != nil:
		plan.where.Host = home.Name
	}
	for _, v := range lost {
		b, has := backups[v.Name]
		if !has {
			c.Warn("volume %s has no backup, and starts empty", v.Name)
			continue
		}
		plan.add(b, backupapi.Restoration{Name: v.Name, Profile: cmp.Or(v.Profile, b.Profile), Bytes: max(int64(v.Size), b.Size), Heir: true})
	}
	plan.rank = c.rankFor(ctx, service, r.Name, found.Hosts)
	return c.restore(ctx, plan, false)
}

func (c Client) inReach(hosts []*cluster.Host, name string) (cluster.Disk, bool) {
	for _, d := range volumes.Named(c.Cluster.Owner, hosts, name) {
		if d.Host.Connected && framework.StageOf(d.Resource) == framework.Complete {
			return d, true
		}
	}
	return cluster.Disk{}, false
}

// pickForMember returns a backup for each of the volumes that has any, all of one instant if that can be had.
func (c Client) pickForMember(ctx context.Context, found catalog, lost []spec.Volume, id string) (map[string]Backup, error) {
	own, picked := map[string][]Backup{}, map[string]Backup{}
	var candidates []Backup
	for _, v := range lost {
		if backups := c.of(ctx, found, v.Name); len(backups) > 0 {
			own[v.Name], candidates = backups, append(candidates, backups...)
		}
	}
	if id != "" {
		candidates = slices.DeleteFunc(candidates, func(b Backup) bool { return !strings.HasPrefix(b.ID, id) })
		if len(candidates) != 1 {
			return nil, fmt.Errorf("%d backups of the member's lost volumes have an ID that begins with %.70q", len(candidates), id)
		}
	} else if len(own) < len(lost) && found.gaps != nil {
		return nil, found.gaps
	}
	for _, v := range lost {
		var err error
		if i := slices.IndexFunc(own[v.Name], func(b Backup) bool { return id != "" && b.Job == candidates[0].Job }); i >= 0 {
			picked[v.Name] = own[v.Name][i]
		} else if own[v.Name] != nil {
			picked[v.Name], err = c.pick(ctx, found, v.Name, "", "name a backup with --backup ID")
		}
		if err != nil {
			return nil, err
		}
	}
	if id != "" {
		return picked, nil
	}
	return c.ofOneInstant(picked, own), nil
}

// ofOneInstant steps back from a backup that failed half way, and so has only some of a member's volumes.
func (c Client) ofOneInstant(latest map[string]Backup, own map[string][]Backup) map[string]Backup {
	byJob := map[string]map[string]Backup{}
	for name, backups := range own {
		for _, b := range backups {
			if b.Lineage == latest[name].Lineage && !b.Named.After(latest[name].Named) && !b.Time.After(latest[name].Time) {
				if byJob[b.Job] == nil {
					byJob[b.Job] = map[string]Backup{}
				}
				byJob[b.Job][name] = b
			}
		}
	}
	var best map[string]Backup
	for _, together := range byJob {
		for name, b := range together {
			if len(together) == len(latest) && cmp.Or(b.Named.Compare(best[name].Named), b.Time.Compare(best[name].Time)) > 0 {
				best = together
			}
		}
	}
	if best == nil && len(latest) > 1 {
		c.Warn("the member's volumes were backed up one by one, so they are of different instants")
	}
	if best == nil {
		return latest
	}
	return best
}

// rankFor keeps to the service's placement, and prefers the hosts with the fewest of its other members.
func (c Client) rankFor(
	ctx context.Context, service schedulerapi.Service, replaced string, hosts []*cluster.Host,
) func(*cluster.Host) int {
	rule := service.Spec.Shape().Placement
	labels := map[string][]string{}
	if rule.Label != "" {
		// A host that does not answer could not restore either.
		for _, answer := range cluster.Each(hosts, func(host *cluster.Host) ([]string, error) { return devices.Labels(ctx, c.Cluster, host) }) {
			labels[answer.Host.ID.GetValue()] = answer.Value
		}
	}
	return func(host *cluster.Host) (members int) {
		if !rule.Matches(host.Name, labels[host.ID.GetValue()]) {
			return -1
		}
		for _, member := range service.Members {
			if member.Host == host.Name && member.Name != replaced {
				members++
			}
		}
		if limit := service.Spec.Shape().PerHost; limit > 0 && members >= limit {
			return -1
		}
		return members
	}
}
