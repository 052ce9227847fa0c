package backups

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/volumes"
	"github.com/stowage/stowage/internal/core/naming"
)

// hostsTried is how many hosts are asked, one after another, for a repository that all of them share.
const hostsTried = 3

// Client makes, lists and restores the backups of one role.
type Client struct {
	*volumes.Client
	Warn cluster.Warn
	// Policy narrows a command to the policy of this name, or to its repository.
	Policy string
}

// Backup is a backup, and the way to it.
type Backup struct {
	backupapi.Backup
	Repository string `json:"repository"`
	via        backupapi.Key
	// sites are the hosts that have the repository. The first has just read it.
	sites []Site
}

// Title is the form in which commands take a backup.
func (b Backup) Title() string { return b.Volume + "@" + b.ShortID() }

// catalog is all that could be listed. gaps says what could not.
type catalog struct {
	Survey
	backups []Backup
	gaps    error
}

// repositories returns one of the chosen policies for each repository.
func (c Client) repositories(s Survey) ([]backupapi.Policy, error) {
	policies, err := s.chosen(c.Cluster.Owner.Role, c.Policy)
	slices.SortStableFunc(policies, func(a, b backupapi.Policy) int { return strings.Compare(a.Spec.Repository, b.Spec.Repository) })
	return slices.CompactFunc(policies, func(a, b backupapi.Policy) bool { return a.Spec.Repository == b.Spec.Repository }), err
}

// sitesOf returns the hosts that have a policy, with those first that are known to have opened its repository.
func (s Survey) sitesOf(p backupapi.Policy) []Site {
	sites := slices.DeleteFunc(slices.Clone(s.Sites), func(site Site) bool { return !site.Has(p) })
	slices.SortStableFunc(sites, func(a, b Site) int {
		return cmp.Compare(len(b.Of(p.Key()).RepositoryID), len(a.Of(p.Key()).RepositoryID))
	})
	return sites
}

// groupsOf sorts a policy's hosts by the repository that they see. A directory may be another one on each.
func (s Survey) groupsOf(p backupapi.Policy) (groups [][]Site) {
	for _, site := range s.sitesOf(p) {
		id := site.Of(p.Key()).RepositoryID
		i := slices.IndexFunc(groups, func(group []Site) bool {
			return !p.Spec.InDirectory() || id != "" && id == group[0].Of(p.Key()).RepositoryID
		})
		if i < 0 {
			groups = append(groups, []Site{site})
		} else {
			groups[i] = append(groups[i], site)
		}
	}
	return groups
}

func (c Client) catalog(ctx context.Context) (found catalog, err error) {
	if found.Survey, err = survey(ctx, c.Cluster); err != nil {
		return found, err
	}
	policies, err := c.repositories(found.Survey)
	if err != nil {
		return found, err
	}
	for _, p := range policies {
		c.Progress("reading " + p.Spec.Repository)
		for _, group := range found.groupsOf(p) {
			// A host that has never opened its directory has put nothing there.
			if err := found.read(ctx, p, group); !p.Spec.InDirectory() || group[0].Of(p.Key()).RepositoryID != "" {
				found.gaps = errlist.Of(found.gaps, err)
			}
		}
	}
	slices.SortStableFunc(found.backups, func(a, b Backup) int { return a.Time.Compare(b.Time) })
	return found, ctx.Err()
}

func (found *catalog) read(ctx context.Context, p backupapi.Policy, sites []Site) (failures error) {
	route := backupapi.BackupsRoute + "?" + url.Values{"role": {p.Role}, "policy": {p.Spec.Name}}.Encode()
	for i, site := range sites[:min(len(sites), hostsTried)] {
		var listed []backupapi.Backup
		if err := site.API.Get(ctx, route, &listed); err != nil {
			failures = errlist.Of(failures, fmt.Errorf("%s cannot read %s: %w", site.Host.Name, p.Spec.Repository, err))
			continue
		}
		known := map[string]int{}
		for at, b := range found.backups {
			known[b.ID] = at
		}
		for _, b := range listed {
			if at, seen := known[b.ID]; !seen {
				found.backups = append(found.backups, Backup{Backup: b, Repository: p.Spec.Repository, via: p.Key(), sites: sites[i:]})
			} else if found.backups[at].via == p.Key() {
				found.backups[at].sites = slices.Concat(found.backups[at].sites, sites[i:])
			}
		}
		return nil
	}
	return failures
}

// of returns the backups that were made under a name, and those that the volume of that name had made before it got it.
func (c Client) of(ctx context.Context, found catalog, name string) []Backup {
	lineage := ""
	d, err := volumes.Find(c.Cluster.Owner, found.Hosts, name, volumes.Where{})
	if i := slices.IndexFunc(found.Sites, func(site Site) bool { return site.Host == d.Host }); err == nil && i >= 0 {
		described, err := found.Sites[i].API.VolumesWithoutUse(ctx)
		if err != nil {
			c.Warn("the backups that %s had under an earlier name are left out: %v", name, err)
		}
		for _, v := range described {
			if v.ID == d.VolumeID() && v.ProviderID == d.GetProviderId().GetValue() {
				lineage = v.Lineage
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(found.backups), func(b Backup) bool {
		return b.Volume != name && (b.Lineage != lineage || b.Time.After(naming.NamedAt(d.Resource)))
	})
}

// List returns the backups of one volume, or for "" of all, oldest first. Some may come with the error.
func (c Client) List(ctx context.Context, volume string) ([]Backup, error) {
	found, err := c.catalog(ctx)
	if err != nil {
		return nil, err
	}
	if volume != "" {
		found.backups = c.of(ctx, found, volume)
	}
	return found.backups, found.gaps
}

// pick returns the backup of a volume whose ID begins so, or for "" its latest. howToName ends a refusal to guess.
func (c Client) pick(ctx context.Context, found catalog, volume, id, howToName string) (Backup, error) {
	own := c.of(ctx, found, volume)
	switch {
	case len(own) == 0:
		return Backup{}, errlist.Of(fmt.Errorf("role %s has no backup of a volume %q; stowage backup ls lists its backups, "+
			"and with --role another role's", c.Cluster.Owner.Role, volume), found.gaps)
	case id != "":
		own = slices.DeleteFunc(own, func(b Backup) bool { return !strings.HasPrefix(b.ID, id) })
		if len(own) != 1 {
			return Backup{}, errlist.Of(fmt.Errorf("%d backups of %s have an ID that begins with %.70q; stowage backup ls %[2]s lists them",
				len(own), volume, id), found.gaps)
		}
		return own[0], nil
	case found.gaps != nil:
		return Backup{}, fmt.Errorf("a later backup of %s may be out of reach: %w\nTo do without, choose a repository with --policy, or %s",
			volume, found.gaps, howToName)
	}
	return latestOf(own, volume, howToName)
}

// latestOf refuses to choose between volumes that have had one name, since the later may be an empty stand-in.
func latestOf(backups []Backup, volume, howToName string) (Backup, error) {
	// A lost volume that comes back may be backed up once more before it is set aside. Its heir's backups count for more.
	backups = slices.SortedStableFunc(slices.Values(backups), func(a, b Backup) int {
		return cmp.Or(b.Named.Compare(a.Named), b.Time.Compare(a.Time))
	})
	var lines []string
	seen := map[string]bool{}
	for _, b := range backups {
		if !seen[b.Lineage] {
			seen[b.Lineage] = true
			lines = append(lines, fmt.Sprintf("%s of %s, from %s, holds %s", b.Title(), volumes.FormatTime(b.Time), b.Host, size.Format(b.Bytes)))
		}
	}
	if len(lines) > 1 {
		return Backup{}, fmt.Errorf("%d different volumes have been called %s, so %s. The latest of each is:\n  %s",
			len(lines), volume, howToName, strings.Join(lines, "\n  "))
	}
	return backups[0], nil
}

// find takes VOLUME or VOLUME@ID.
func (c Client) find(ctx context.Context, word string) (Backup, error) {
	volume, id, marked := strings.Cut(word, "@")
	if volume == "" || marked && id == "" {
		return Backup{}, fmt.Errorf("%.200q is not a backup: write VOLUME for its latest, or VOLUME@ID", word)
	}
	found, err := c.catalog(ctx)
	if err != nil {
		return Backup{}, err
	}
	return c.pick(ctx, found, volume, id, "name the backup as "+volume+"@ID")
}
