package backups

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/client/volumes"
)

// Create backs a volume up now. Unless detach is set, it follows the job to its end.
func (c Client) Create(ctx context.Context, name string, where volumes.Where, detach bool) (none volumes.Job, _ error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return none, err
	}
	d, err := volumes.Find(c.Cluster.Owner, hosts, name, where)
	if err != nil {
		return none, err
	}
	s := Take(ctx, c.Cluster, hosts, false)
	policies, err := s.chosen(c.Cluster.Owner.Role, c.Policy)
	if err != nil {
		return none, err
	}
	var names []string
	policies = slices.DeleteFunc(policies, func(p backupapi.Policy) bool { return !Covers(p, d) })
	for _, p := range policies {
		names = append(names, p.Spec.Name)
	}
	at := slices.IndexFunc(s.Sites, func(site Site) bool { return site.Host == d.Host })
	switch {
	case len(policies) == 0:
		return none, fmt.Errorf("no such backup policy covers volume %s: add it to the volumes of one, and apply that", name)
	case len(policies) > 1:
		return none, fmt.Errorf("the policies %s all cover volume %s: choose one with --policy", strings.Join(names, ", "), name)
	case at < 0:
		return none, errlist.Of(fmt.Errorf("%s, which has the volume, does not answer for backups", d.Host.Name), s.Err())
	case !s.Sites[at].Has(policies[0]):
		return none, fmt.Errorf("%s has not got the policy %s as it is now: apply it again", d.Host.Name, names[0])
	}
	site := s.Sites[at]
	if err := c.refreshMembers(ctx); err != nil {
		c.Warn("the backup may not carry the latest spec of the volume's service: %v", err)
	}
	job, err := c.PostJob(ctx, site.API, d.Host, backupapi.BackupsRoute, backupapi.CreateRequest{
		ID: uuid.NewString(), Policy: policies[0].Key(), ProviderID: d.GetProviderId().GetValue(), VolumeID: d.VolumeID(),
	})
	if err != nil || detach {
		return job, err
	}
	return c.FollowJob(ctx, site.API, job)
}

// refreshMembers has the scheduler do now what it does every few seconds.
func (c Client) refreshMembers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	scheduler, err := c.Cluster.Scheduler(ctx)
	if errors.Is(err, schedulerapi.ErrNoScheduler) {
		return nil
	} else if err != nil {
		return err
	}
	return scheduler.API.Do(ctx, http.MethodPost, backupapi.PoliciesRoute, []backupapi.Policy{}, nil)
}

// Verdict is what checking one repository found. Problem is empty if it is sound.
type Verdict struct {
	Policy     string `json:"policy"`
	Repository string `json:"repository"`
	Host       string `json:"host"`
	Problem    string `json:"problem,omitempty"`
}

// Verify has a host check each repository.
func (c Client) Verify(ctx context.Context, quick bool) (verdicts []Verdict, _ error) {
	s, err := survey(ctx, c.Cluster)
	if err != nil {
		return nil, err
	}
	policies, err := c.repositories(s)
	if err != nil {
		return nil, err
	}
	for _, p := range policies {
		for i, group := range s.groupsOf(p) {
			if i > 0 && group[0].Of(p.Key()).RepositoryID == "" {
				continue
			}
			// The host that found damage is the one to learn that it has gone.
			site := group[max(0, slices.IndexFunc(group, func(site Site) bool { return site.Of(p.Key()).VerifyFailure != "" }))]
			c.Progress(fmt.Sprintf("checking %s on %s", p.Spec.Repository, site.Host.Name))
			verdict := Verdict{Policy: p.Spec.Name, Repository: p.Spec.Repository, Host: site.Host.Name}
			err := site.API.Do(ctx, http.MethodPost, backupapi.VerifyRoute, backupapi.VerifyRequest{Policy: p.Key(), Quick: quick}, nil)
			if ctx.Err() != nil {
				return nil, ctx.Err()
			} else if err != nil {
				verdict.Problem = err.Error()
			}
			verdicts = append(verdicts, verdict)
		}
	}
	return verdicts, nil
}

// Spec returns the YAML of the set or NFS server that a backup's volume belonged to.
func (c Client) Spec(ctx context.Context, word string) (text string, _ error) {
	b, err := c.find(ctx, word)
	if err != nil {
		return "", err
	}
	err = b.sites[0].API.Do(ctx, http.MethodPost, backupapi.SpecRoute, backupapi.SpecRequest{Policy: b.via, BackupID: b.ID}, &text)
	return text, err
}
