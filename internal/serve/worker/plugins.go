package worker

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/provider"
)

// A plugin has one provider at a time. A second would offer the first one's volumes as pre-existing, even those in use.
// This file keeps that rule while configs change the plugins that they name.

// wantedConfigs are the configs in the directory, by key.
type wantedConfigs map[string]providerconfig.Config

// savedConfig returns the config under which a provider last started.
func (d *daemon) savedConfig(key string) (providerconfig.Config, error) {
	return providerconfig.ReadFile(d.WorkDir.ProviderConfig(key))
}

// holderOf returns the other provider that has the plugin which c names. A provider
// keeps its plugin until it has started with another, since its volumes may prevent that.
func (d *daemon) holderOf(c providerconfig.Config, wanted wantedConfigs) (holder providerconfig.Config, held bool) {
	keys := slices.Sorted(maps.Keys(wanted))
	for _, other := range d.running() {
		if other.config.Key() != c.Key() && other.config.Vendor() == c.Vendor() {
			return other.config, true
		}
		keys = append(keys, other.config.Key())
	}
	if own, err := d.savedConfig(c.Key()); err == nil && own.Vendor() == c.Vendor() {
		return holder, false
	}
	for _, key := range keys {
		if saved, err := d.savedConfig(key); err == nil && saved.Vendor() == c.Vendor() {
			return saved, true
		}
	}
	return holder, false
}

// awaitPlugin deals with a config whose plugin another provider holds. An error says why it is not in force.
func (d *daemon) awaitPlugin(c, holder providerconfig.Config, wanted wantedConfigs) error {
	if ring := d.ringFrom(c, wanted); ring != nil {
		return d.swapPlugins(ring, wanted)
	}
	if saved, err := d.savedConfig(c.Key()); err == nil && d.instance(c.Key()) == nil {
		// Its tasks still need a provider meanwhile.
		if _, held := d.holderOf(saved, wanted); !held {
			d.launch(&instance{config: saved})
		}
	}
	return fmt.Errorf("it waits for the provider %q, which still serves the plugin %s", holder.Info.GetName(), c.Vendor())
}

// ringFrom returns the providers that each wait for the next one's plugin, if they lead back to c's.
func (d *daemon) ringFrom(c providerconfig.Config, wanted wantedConfigs) (ring []*instance) {
	for key := c.Key(); len(ring) < len(wanted); {
		i := d.instance(key)
		config, isWanted := wanted[key]
		if i == nil || !isWanted {
			return nil
		}
		holder, held := d.holderOf(config, wanted)
		if !held {
			return nil
		}
		if ring, key = append(ring, i), holder.Key(); key == c.Key() {
			return ring
		}
	}
	return nil
}

// swapPlugins restarts a ring of providers with their new configs, if none has volumes.
func (d *daemon) swapPlugins(ring []*instance, wanted wantedConfigs) error {
	// Asking all of them first means that a swap that cannot happen stops none.
	for _, i := range ring {
		if err := i.whileEmpty(func() {}); err != nil {
			return err
		}
	}
	for _, i := range ring {
		// If one has just got a volume, the next scan starts the others again.
		if err := i.whileEmpty(i.cancel); err != nil {
			return err
		}
		<-i.done
	}
	for _, i := range ring {
		d.replace(i, wanted[i.config.Key()])
	}
	return nil
}

// whileEmpty acts if the provider has no volumes. It does so in the provider's turn, in which none can be made.
func (i *instance) whileEmpty(act func()) error {
	var acted atomic.Bool
	hasDisks, err := ask(i.daemon.lifetime, i, func(p *provider.Provider) bool {
		if p.HasDisks() {
			return true
		}
		acted.Store(true)
		act()
		return false
	})
	switch name := i.config.Info.GetName(); {
	case acted.Load():
		return nil
	case hasDisks:
		return fmt.Errorf("the providers cannot swap plugins while %q has volumes of %s: "+
			"remove those, or put the configs back", name, i.config.Vendor())
	default:
		return fmt.Errorf("the providers swap plugins once %q runs: %w", name, err)
	}
}

// refusal is a config that a provider cannot take.
type refusal struct {
	config providerconfig.Config
	cause  error
}

// fallBack returns to the saved config if the provider refuses the plugin in its new one.
// Otherwise the subscription would stay open with no one to answer it, and launches would wait for ever.
func (d *daemon) fallBack(i *instance, wanted wantedConfigs) error {
	_, trouble := i.current()
	if !errors.Is(trouble, provider.ErrOtherPlugin) {
		return nil
	}
	saved, err := d.savedConfig(i.config.Key())
	if err != nil || saved.Vendor() == i.config.Vendor() {
		return trouble
	}
	if _, held := d.holderOf(saved, wanted); held {
		return trouble
	}
	i.stop()
	cause := fmt.Errorf("%w (its last good version stays in force)", trouble)
	d.launch(&instance{config: saved, refusal: &refusal{i.config, cause}})
	return cause
}
