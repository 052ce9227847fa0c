package node

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
)

// ConfigsRoute answers GET with []ProviderConfig. POST adds the config in its body, PUT updates
// it, and DELETE of ConfigsRoute/NAME removes one; these answer with a ConfigChange.
const ConfigsRoute = "/v1/providers"

// ProviderConfig is a config in force.
type ProviderConfig struct {
	Type string `json:"type"`
	Name string `json:"name"`
	// Plugin is TYPE.NAME.
	Plugin   string          `json:"plugin"`
	File     string          `json:"file"`
	Config   json.RawMessage `json:"config"`
	Warnings []string        `json:"warnings"`
}

// ConfigChange says whether an edit had anything to do.
type ConfigChange struct {
	Name    string `json:"name"`
	Changed bool   `json:"changed"`
}

// Configs lists the provider configs in force.
func (c *Client) Configs(ctx context.Context) ([]ProviderConfig, error) {
	return get[[]ProviderConfig](ctx, c, ConfigsRoute)
}

// AddConfig saves the config of a new provider.
func (c *Client) AddConfig(ctx context.Context, config json.RawMessage) (change ConfigChange, err error) {
	err = c.Do(ctx, http.MethodPost, ConfigsRoute, config, &change)
	return change, err
}

// UpdateConfig replaces the config of the provider that config names.
func (c *Client) UpdateConfig(ctx context.Context, config json.RawMessage) (change ConfigChange, err error) {
	err = c.Do(ctx, http.MethodPut, ConfigsRoute, config, &change)
	return change, err
}

// RemoveConfig deletes a provider's config.
func (c *Client) RemoveConfig(ctx context.Context, name string) (change ConfigChange, err error) {
	err = c.Do(ctx, http.MethodDelete, ConfigsRoute+"/"+url.PathEscape(name), nil, &change)
	return change, err
}

// Reload replaces the worker, and returns the new one's status.
func (c *Client) Reload(ctx context.Context) (Status, error) {
	if err := c.Do(ctx, http.MethodPost, ReloadRoute, nil, nil); err != nil {
		return Status{}, err
	}
	return c.Status(ctx)
}
