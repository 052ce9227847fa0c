package worker

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/provider"
)

func (d *daemon) configRoutes(mux *http.ServeMux) {
	mux.Handle("GET "+node.ConfigsRoute, node.Answer(d.listConfigs))
	mux.Handle("POST "+node.ConfigsRoute, node.Command(d.addConfig))
	mux.Handle("PUT "+node.ConfigsRoute, node.Command(d.updateConfig))
	mux.Handle("DELETE "+node.ConfigsRoute+"/{name}", node.Answer(d.removeConfig))
}

func (d *daemon) listConfigs(r *http.Request) ([]node.ProviderConfig, error) {
	items := []node.ProviderConfig{}
	for _, c := range d.configs.Read().Configs {
		text, err := c.JSON()
		if err != nil {
			return nil, err
		}
		if node.FromReader(r) {
			// A plugin's arguments and variables may hold secrets.
			text = nil
		}
		items = append(items, node.ProviderConfig{
			Type: c.Info.GetType(), Name: c.Info.GetName(), Plugin: c.Vendor(),
			File: c.Path, Config: text, Warnings: append([]string{}, c.Warnings...),
		})
	}
	return items, nil
}

func (d *daemon) addConfig(_ context.Context, body json.RawMessage) (node.ConfigChange, error) {
	c, err := providerconfig.Parse("request", body)
	if err != nil {
		return node.ConfigChange{}, node.Refusal(http.StatusBadRequest, "%w", err)
	}
	changed, err := d.configs.Add(c)
	return d.afterEdit(c.Info.GetName(), changed, err)
}

func (d *daemon) updateConfig(ctx context.Context, body json.RawMessage) (node.ConfigChange, error) {
	c, err := providerconfig.Parse("request", body)
	if err != nil {
		return node.ConfigChange{}, node.Refusal(http.StatusBadRequest, "%w", err)
	}
	// The provider would refuse this config only after it had been saved.
	if i := d.instance(c.Key()); i != nil && i.config.Vendor() != c.Vendor() {
		// A provider that is not running has no answer, and the update may be its cure.
		if status, _ := ask(ctx, i, (*provider.Provider).Status); status.Volumes > 0 {
			return node.ConfigChange{}, node.Refusal(http.StatusConflict, "the provider %q stays as it is: "+
				"its %d volumes belong to the plugin %s, so that plugin's type and name cannot change",
				c.Info.GetName(), status.Volumes, i.config.Vendor())
		}
	}
	changed, err := d.configs.Update(c)
	return d.afterEdit(c.Info.GetName(), changed, err)
}

func (d *daemon) removeConfig(r *http.Request) (node.ConfigChange, error) {
	name := r.PathValue("name")
	key := providerconfig.ProviderType + "." + name
	if i := d.instance(key); i != nil {
		if err := i.checkUnused(r.Context()); err != nil {
			return node.ConfigChange{}, node.Refusal(http.StatusConflict, "the provider %q stays: %w", name, err)
		}
	}
	changed, err := d.configs.Remove(key)
	return d.afterEdit(name, changed, err)
}

// afterEdit puts an edit of the directory into effect, and makes its reply.
func (d *daemon) afterEdit(name string, changed bool, err error) (node.ConfigChange, error) {
	if errors.Is(err, providerconfig.ErrConflict) {
		err = node.Refusal(http.StatusConflict, "%w", err)
	}
	if err == nil && changed {
		d.scanConfigs()
	}
	return node.ConfigChange{Name: name, Changed: changed}, err
}
