package status

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
)

// Profile is one definition of a profile, with the hosts that have it.
type Profile struct {
	node.Profile
	Hosts []string `json:"hosts"`
}

// Profiles returns the profiles in force on the named host, or on all hosts. Of a host that does not answer, only the
// names of its pools' profiles are known.
func Profiles(ctx context.Context, c *cluster.Cluster, host string, warn cluster.Warn) ([]Profile, error) {
	hosts, err := c.HostsNamed(ctx, host)
	if err != nil {
		return nil, err
	}
	ask := func(ctx context.Context, client *node.Client) ([]node.Profile, error) { return client.Profiles(ctx) }
	answers := cluster.Ask(ctx, c, hosts, ask)
	cluster.Answered(answers, warn)
	return mergeProfiles(answers), nil
}

func mergeProfiles(answers []cluster.Answer[[]node.Profile]) []Profile {
	var items []Profile
	for _, answer := range answers {
		profiles := answer.Value
		if answer.Err != nil {
			for _, pool := range cluster.Pools([]*cluster.Host{answer.Host}) {
				profiles = append(profiles, node.Profile{Name: pool.Profile, Providers: []string{pool.Provider}})
			}
		}
		for _, p := range profiles {
			i := slices.IndexFunc(items, func(item Profile) bool {
				return item.Name == p.Name && item.Access == p.Access && item.FSType == p.FSType && item.Mode == p.Mode &&
					maps.Equal(item.Parameters, p.Parameters)
			})
			if i < 0 {
				i, items = len(items), append(items, Profile{Profile: p})
			}
			items[i].Hosts = slices.Compact(append(items[i].Hosts, answer.Host.Name))
			providers := append(append([]string{}, items[i].Providers...), p.Providers...)
			slices.Sort(providers)
			items[i].Providers = slices.Compact(providers)
		}
	}
	slices.SortStableFunc(items, func(a, b Profile) int { return cmp.Compare(a.Name, b.Name) })
	return items
}
