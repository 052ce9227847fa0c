// Package backups is what the commands do with backup policies and backups. Each host keeps the policies and runs
// restic, so a command needs neither the program nor the repository's password.
package backups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
)

const askPatience = 10 * time.Second

// Site is a host that has answered, with its policies.
type Site struct {
	Host     *cluster.Host
	API      *node.Client
	Policies []backupapi.Status
}

// Of returns the host's version of a policy, which is the zero value if it has none.
func (s Site) Of(key backupapi.Key) backupapi.Status {
	for _, status := range s.Policies {
		if status.Key() == key {
			return status
		}
	}
	return backupapi.Status{}
}

// Has reports whether the host has exactly this version.
func (s Site) Has(p backupapi.Policy) bool { return s.Of(p.Key()).Updated.Equal(p.Updated) }

// Survey is the policies of every role, on every host.
type Survey struct {
	Hosts []*cluster.Host
	Sites []Site
	// Missed are the hosts that run Stowage and gave no answer.
	Missed []cluster.Answer[Site]
}

// Take asks the hosts. With examine, each also looks for restic and its policies' files.
func Take(ctx context.Context, c *cluster.Cluster, hosts []*cluster.Host, examine bool) Survey {
	return SurveyOf(cluster.Ask(ctx, c, hosts, func(ctx context.Context, api *node.Client) (Site, error) {
		return Visit(ctx, api, examine)
	}))
}

// Visit is Take for one host.
func Visit(ctx context.Context, api *node.Client, examine bool) (Site, error) {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	route, site := backupapi.PoliciesRoute, Site{API: api}
	if examine {
		route += "?examine"
	}
	err := api.Get(ctx, route, &site.Policies)
	if refusal, ok := errors.AsType[*node.StatusError](err); ok && refusal.Code == http.StatusNotFound {
		err = ErrOldHost
	}
	return site, err
}

// SurveyOf puts the hosts' answers to Visit together.
func SurveyOf(answers []cluster.Answer[Site]) (survey Survey) {
	for _, answer := range answers {
		survey.Hosts = append(survey.Hosts, answer.Host)
		if answer.Value.Host = answer.Host; answer.Err == nil {
			survey.Sites = append(survey.Sites, answer.Value)
		} else if answer.Missed() {
			survey.Missed = append(survey.Missed, answer)
		}
	}
	return survey
}

// ErrOldHost means that a host runs a version of Stowage without backups.
var ErrOldHost = errors.New("its stowage serve is too old for backups")

// Err names the hosts that were missed, but for those that can have no policy.
func (s Survey) Err() (err error) {
	for _, missed := range s.Missed {
		if !errors.Is(missed.Err, ErrOldHost) {
			err = errlist.Of(err, fmt.Errorf("%s: %w", missed.Host.Name, missed.Err))
		}
	}
	return err
}

// Latest returns the latest version of each policy, removed or not, in the order of their keys.
func (s Survey) Latest() (latest []backupapi.Policy) {
	for _, site := range s.Sites {
		for _, status := range site.Policies {
			latest = append(latest, status.Policy)
		}
	}
	slices.SortFunc(latest, func(a, b backupapi.Policy) int {
		return cmp.Or(strings.Compare(a.Key().String(), b.Key().String()), b.Updated.Compare(a.Updated))
	})
	return slices.CompactFunc(latest, func(a, b backupapi.Policy) bool { return a.Key() == b.Key() })
}

// InForce returns a role's policies.
func (s Survey) InForce(role string) []backupapi.Policy {
	return slices.DeleteFunc(s.Latest(), func(p backupapi.Policy) bool { return p.Removed || p.Role != role })
}

// chosen returns the role's policy with a name, or for "" all of them.
func (s Survey) chosen(role, name string) ([]backupapi.Policy, error) {
	all := s.InForce(role)
	var names []string
	for _, p := range all {
		if names = append(names, p.Spec.Name); p.Spec.Name == name {
			return []backupapi.Policy{p}, nil
		}
	}
	switch {
	case name != "":
		return nil, errlist.Of(fmt.Errorf("role %s has no backup policy %q%s", role, name, document.Suggest(name, names)), s.Err())
	case len(all) == 0:
		return nil, errlist.Of(fmt.Errorf("role %s has no backup policy: apply a %s first", role, spec.KindBackupPolicy), s.Err())
	}
	return all, nil
}

func survey(ctx context.Context, c *cluster.Cluster) (Survey, error) {
	hosts, err := c.Hosts(ctx)
	return Take(ctx, c, hosts, false), err
}

// Plan is some policies that a host has been found able to use.
type Plan struct {
	cluster  *cluster.Cluster
	survey   Survey
	policies []backupapi.Policy
	// empty has, for each policy, the hosts that found no repository.
	empty   [][]Site
	Changes []schedulerapi.Change
}

// Prepare tries the specs on every host, and changes nothing.
func Prepare(ctx context.Context, c *cluster.Cluster, specs []spec.BackupPolicy) (*Plan, error) {
	plan := &Plan{cluster: c}
	if len(specs) == 0 {
		return plan, nil
	}
	var err error
	if plan.survey, err = survey(ctx, c); err != nil {
		return nil, err
	}
	if len(plan.survey.Sites) == 0 {
		return nil, errlist.Of(errors.New("no host's admin API has answered for backups, and policies are kept there"), plan.survey.Err())
	}
	for i, s := range specs {
		if slices.ContainsFunc(specs[:i], func(other spec.BackupPolicy) bool { return other.Name == s.Name }) {
			return nil, fmt.Errorf("the backup policy %s is given twice", s.Name)
		}
		if err := plan.add(ctx, s); err != nil {
			return nil, err
		}
	}
	return plan, nil
}

func (p *Plan) add(ctx context.Context, s spec.BackupPolicy) error {
	now := time.Now().UTC()
	policy := backupapi.Policy{Role: p.cluster.Owner.Role, Spec: s, Created: now, Updated: now}
	change := schedulerapi.Change{Kind: spec.KindBackupPolicy, Name: s.Name, Action: schedulerapi.Created}
	for _, old := range p.survey.Latest() {
		switch {
		case old.Key() != policy.Key():
		case old.Removed:
			policy.Updated = after(old.Updated)
		case reflect.DeepEqual(old.Spec, s):
			policy, change.Action = old, schedulerapi.Unchanged
		default:
			policy.Created, policy.Updated, change.Action = old.Created, after(old.Updated), schedulerapi.Updated
		}
	}
	var empty []Site
	var refusals []error
	for i, answer := range eachSite(p.survey.Sites, func(site Site) (opened backupapi.Opened, err error) {
		err = site.API.Do(ctx, http.MethodPost, backupapi.OpenRoute, backupapi.OpenRequest{Policy: policy}, &opened)
		return opened, err
	}) {
		if answer.Err == nil {
			if answer.Value.RepositoryID == "" {
				empty = append(empty, p.survey.Sites[i])
			}
			continue
		}
		refusals = append(refusals, fmt.Errorf("%s: %w", answer.Host.Name, answer.Err))
		change.Notes = append(change.Notes, fmt.Sprintf("%s cannot make backups yet: %v", answer.Host.Name, answer.Err))
	}
	if len(refusals) == len(p.survey.Sites) {
		return fmt.Errorf("no host can use the backup policy %s: %w", s.Name, errlist.Of(refusals...))
	}
	if !slices.ContainsFunc(cluster.Disks(p.survey.Hosts), func(d cluster.Disk) bool { return Covers(policy, d) }) {
		change.Notes = append(change.Notes, "it covers no volume of role "+policy.Role+" yet")
	}
	p.policies, p.empty, p.Changes = append(p.policies, policy), append(p.empty, empty), append(p.Changes, change)
	return nil
}

// Covers reports whether a policy applies to a disk.
func Covers(p backupapi.Policy, d cluster.Disk) bool {
	name := framework.NameOf(d.Resource)
	return name != "" && d.OwnerRole() == p.Role && p.Spec.Covers(name)
}

// after is the present, unless this machine's clock is behind that of the one that made the last version.
func after(last time.Time) time.Time {
	return slices.MaxFunc([]time.Time{time.Now().UTC(), last.Add(time.Millisecond)}, time.Time.Compare)
}

func eachSite[T any](sites []Site, visit func(Site) (T, error)) []cluster.Answer[T] {
	hosts := make([]*cluster.Host, len(sites))
	for i, site := range sites {
		hosts[i] = site.Host
	}
	return cluster.Each(hosts, func(host *cluster.Host) (T, error) { return visit(sites[slices.Index(hosts, host)]) })
}

// Apply makes the repositories that are missing, and hands the policies out. It adds notes to Changes.
func (p *Plan) Apply(ctx context.Context) error {
	if len(p.policies) == 0 {
		return nil
	}
	for i, policy := range p.policies {
		// Two hosts that made one repository at the same time would spoil it.
		for _, site := range p.empty[i] {
			var opened backupapi.Opened
			err := site.API.Do(ctx, http.MethodPost, backupapi.OpenRoute, backupapi.OpenRequest{Policy: policy, Create: true}, &opened)
			if err != nil {
				p.Changes = nil
				return fmt.Errorf("%s cannot make the repository of %s: %w", site.Host.Name, policy.Spec.Name, err)
			}
			if opened.Created {
				p.Changes[i].Notes = append(p.Changes[i].Notes, fmt.Sprintf(
					"%s made a new repository at %s: keep a copy of its password elsewhere, since nothing can be restored without it",
					site.Host.Name, policy.Spec.Repository))
			}
		}
	}
	note, err := handOut(ctx, p.cluster, p.survey, p.policies)
	for i := range p.Changes {
		if note != "" {
			p.Changes[i].Notes = append(p.Changes[i].Notes, note)
		}
	}
	return err
}

// handOut gives policies to the hosts, and to the scheduler, which passes them on to hosts that are away or come later.
func handOut(ctx context.Context, c *cluster.Cluster, s Survey, policies []backupapi.Policy) (note string, _ error) {
	missed := s.Missed
	for _, answer := range eachSite(s.Sites, func(site Site) (Site, error) {
		return site, site.API.Do(ctx, http.MethodPost, backupapi.PoliciesRoute, policies, nil)
	}) {
		if answer.Err != nil {
			missed = append(missed, answer)
		}
	}
	var err error
	for _, answer := range missed {
		err = errlist.Of(err, fmt.Errorf("%s: %w", answer.Host.Name, answer.Err))
	}
	scheduler, unscheduled := c.Scheduler(ctx)
	if unscheduled == nil {
		unscheduled = scheduler.API.Do(ctx, http.MethodPost, backupapi.PoliciesRoute, policies, nil)
	}
	switch {
	case err != nil && unscheduled != nil:
		return "", fmt.Errorf("repeat the command when these hosts answer: %w", err)
	case err != nil:
		return fmt.Sprintf("the scheduler will tell the hosts that did not take it: %v", err), nil
	case unscheduled != nil:
		//nolint:nilerr // Every host took it, and backups need no scheduler.
		return "no scheduler took it, so repeat the command for a host that is away or joins later; stowage doctor names those", nil
	}
	return "", nil
}

// Remove ends a policy on every host. Its backups stay.
func Remove(ctx context.Context, c *cluster.Cluster, name string) (message string, _ error) {
	s, err := survey(ctx, c)
	if err != nil {
		return "", err
	}
	key := backupapi.Key{Role: c.Owner.Role, Name: name}
	latest := slices.DeleteFunc(s.Latest(), func(p backupapi.Policy) bool { return p.Key() != key })
	if len(latest) == 0 {
		return "", errlist.Of(fmt.Errorf("role %s has no backup policy %q", key.Role, name), s.Err())
	}
	latest[0].Removed, latest[0].Updated = true, after(latest[0].Updated)
	note, err := handOut(ctx, c, s, latest)
	message = fmt.Sprintf("%s %s removed; its backups stay in %s", spec.KindBackupPolicy, name, latest[0].Spec.Repository)
	return strings.TrimSuffix(message+"; "+note, "; "), err
}
