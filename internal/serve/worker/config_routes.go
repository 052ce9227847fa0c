package worker

import (
	"context"
	"fmt"
	"net/http"

	"github.com/stowage/stowage/internal/api/node/configapi"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/provider"
)

func (d *daemon) configRoutes(mux *http.ServeMux) {
	configapi.Server{Dir: d.configs, Rescan: d.scanConfigs, MayUpdate: d.mayUpdate, MayRemove: d.mayRemove}.Routes(mux)
}

// mayUpdate refuses now what would otherwise be saved, and then keep the provider from starting.
func (d *daemon) mayUpdate(ctx context.Context, c providerconfig.Config) error {
	i := d.instance(c.Key())
	if i == nil || i.config.Vendor() == c.Vendor() {
		return nil
	}
	// A provider that is not running has no answer, and the update may be its cure.
	if status, _ := ask(ctx, i, (*provider.Provider).Status); status.Volumes > 0 {
		return fmt.Errorf("its %d volumes belong to the plugin %s, so that plugin's type and name cannot change", status.Volumes, i.config.Vendor())
	}
	return nil
}

func (d *daemon) mayRemove(ctx context.Context, key string) error {
	if i := d.instance(key); i != nil {
		return i.checkUnused(ctx)
	}
	return nil
}
