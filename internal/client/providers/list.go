package providers

import (
	"context"

	"github.com/stowage/stowage/internal/api/node"
)

// Item is a config in force, with the state of its provider.
type Item struct {
	node.ProviderConfig
	ID     string `json:"id"`
	Ready  bool   `json:"ready"`
	Reason string `json:"reason,omitempty"`
}

// Listing is one host's configs. Its problems tell of those that are not in force.
type Listing struct {
	Items    []Item
	Problems []string
}

// List asks one host.
func List(ctx context.Context, client *node.Client) (Listing, error) {
	configs, err := client.Configs(ctx)
	if err != nil {
		return Listing{}, err
	}
	status, err := client.Status(ctx)
	listing := Listing{Problems: status.Problems}
	for _, config := range configs {
		p, _ := find(status, config.Name)
		listing.Items = append(listing.Items, Item{ProviderConfig: config, ID: p.ID, Ready: p.Ready, Reason: p.Reason})
	}
	return listing, err
}
