package worker

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/provider"
)

// scanConfigs starts, replaces and removes providers until they match the config directory.
func (d *daemon) scanConfigs() {
	d.scanning.Lock()
	defer d.scanning.Unlock()
	snapshot := d.configs.Read()
	wanted := map[string]bool{}
	for _, c := range snapshot.Configs {
		wanted[c.Key()] = true
	}
	d.firstScan.Do(func() {
		for _, key := range d.link.Hello.GetHeld() {
			if !wanted[key] {
				d.adoptOrphan(key)
			}
		}
	})
	problems := slices.Clone(snapshot.Problems)
	for _, c := range snapshot.Configs {
		if err := d.ensure(c); err != nil {
			problems = append(problems, fmt.Sprintf("%s: %v", c.Path, err))
		}
	}
	for _, i := range d.running() {
		// An orphan's config may be in the file that cannot be read.
		if !wanted[i.config.Key()] && (!i.orphan || len(snapshot.Problems) == 0) {
			i.leave()
		}
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, problem := range problems {
		if !slices.Contains(d.configProblems, problem) {
			d.Log.Error(problem)
		}
	}
	d.configProblems = problems
}

func (d *daemon) instance(key string) *instance {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.instances[key]
}

// ensure restarts a provider whose config has changed. Its subscription stays open meanwhile.
// An error says why the config is not in force.
func (d *daemon) ensure(c providerconfig.Config) error {
	old := d.instance(c.Key())
	switch {
	case old == nil || old.orphan || old.isLeaving():
	case old.refusal != nil && old.refusal.config.Equal(c):
		return old.refusal.cause
	case old.refusal == nil && old.config.Equal(c):
		return d.fallBack(old)
	}
	// A second provider would offer the first one's volumes as pre-existing, even those in use.
	for _, other := range d.running() {
		if other != old && other.config.Vendor() == c.Vendor() {
			return fmt.Errorf("it waits for the provider %q, which still serves the plugin %s", other.config.Info.GetName(), c.Vendor())
		}
	}
	if old != nil {
		old.stop()
	}
	for _, warning := range c.Warnings {
		d.Log.Warn(warning)
	}
	d.launch(&instance{config: c})
	return nil
}

// refusal is a config that a provider cannot take.
type refusal struct {
	config providerconfig.Config
	cause  error
}

// fallBack returns to the saved config if the provider refuses the plugin in its new one.
// Otherwise the subscription would stay open with no one to answer it, and launches would wait for ever.
func (d *daemon) fallBack(i *instance) error {
	_, trouble := i.current()
	if !errors.Is(trouble, provider.ErrOtherPlugin) {
		return nil
	}
	saved, err := providerconfig.ReadFile(d.WorkDir.ProviderConfig(i.config.Key()))
	if err != nil || saved.Vendor() == i.config.Vendor() || slices.ContainsFunc(d.running(), func(other *instance) bool { return other.config.Vendor() == saved.Vendor() }) {
		return trouble
	}
	i.stop()
	cause := fmt.Errorf("%w (its last good version stays in force)", trouble)
	d.launch(&instance{config: saved, refusal: &refusal{i.config, cause}})
	return cause
}

// adoptOrphan runs a provider that is subscribed, though its config was broken or removed while no worker ran.
func (d *daemon) adoptOrphan(key string) {
	c, err := providerconfig.ReadFile(d.WorkDir.ProviderConfig(key))
	if err != nil {
		d.Log.WithError(err).Errorf("Provider %s is subscribed but has no config: put its config back", key)
		return
	}
	d.launch(&instance{config: c, orphan: true})
}
