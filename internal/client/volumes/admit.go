package volumes

import (
	"context"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
)

// admit has the one provider that could have the volume without listing it offer it. It reports whether there is one.
// A volume is often within reach of many hosts, so the user must pick.
func (p *creation) admit(ctx context.Context) (bool, error) {
	hosts, err := p.Cluster.HostsNamed(ctx, p.Host)
	if err != nil {
		return false, err
	}
	type candidate struct {
		cluster.Node
		host     *cluster.Host
		provider node.Provider
	}
	var candidates []candidate
	for _, answer := range cluster.Each(withServe(hosts), func(host *cluster.Host) (cluster.Node, error) { return p.Cluster.Node(ctx, host) }) {
		for _, provider := range answer.Value.Greeting.Providers {
			if provider.Unlisting && (p.Provider == "" || p.Provider == provider.Name) {
				candidates = append(candidates, candidate{answer.Value, answer.Host, provider})
			}
		}
	}
	if len(candidates) == 0 {
		return false, nil
	} else if len(candidates) > 1 {
		return false, fmt.Errorf("no provider lists a volume with the ID %q, and %d cannot list theirs: "+
			"pick one with --host or --provider", p.VolumeID, len(candidates))
	}
	c := candidates[0]
	if p.Profile == "" {
		profiles, err := c.Profiles(ctx)
		if err != nil {
			return false, err
		}
		var names []string
		for _, profile := range profiles {
			if slices.Contains(profile.Providers, c.provider.Name) {
				names = append(names, profile.Name)
			}
		}
		if p.Profile, err = framework.DefaultProfile(names); err != nil {
			return false, fmt.Errorf("cannot choose a --profile: %w", err)
		}
	}
	err = c.Admit(ctx, node.AdmitRequest{ProviderID: c.provider.ID, ID: p.VolumeID, Profile: p.Profile, Bytes: p.Bytes, Context: p.Context})
	if err != nil {
		return false, fmt.Errorf("the provider %s on %s cannot offer the volume %q: %w", c.provider.Name, c.host.Name, p.VolumeID, err)
	}
	if p.Bytes == 0 {
		p.Notice("the plugin does not tell the volume's size, so it is shown as 1MiB unless it had a name before; " +
			"that limits nothing, and --size sets the figure")
	}
	return true, nil
}
