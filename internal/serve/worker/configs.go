package worker

import (
	"fmt"
	"slices"

	"github.com/stowage/stowage/internal/serve/providerconfig"
)

// scanConfigs starts, replaces and removes providers until they match the config directory.
func (d *daemon) scanConfigs() {
	d.scanning.Lock()
	defer d.scanning.Unlock()
	snapshot := d.configs.Read()
	wanted := wantedConfigs{}
	for _, c := range snapshot.Configs {
		wanted[c.Key()] = c
	}
	d.firstScan.Do(func() {
		for _, key := range d.link.Hello.GetHeld() {
			if _, isWanted := wanted[key]; !isWanted {
				d.adoptOrphan(key)
			}
		}
	})
	problems := slices.Clone(snapshot.Problems)
	for _, c := range snapshot.Configs {
		if err := d.ensure(c, wanted); err != nil {
			problems = append(problems, fmt.Sprintf("%s: %v", c.Path, err))
		}
	}
	for _, i := range d.running() {
		// An orphan's config may be in the file that cannot be read.
		if _, isWanted := wanted[i.config.Key()]; !isWanted && (!i.orphan || len(snapshot.Problems) == 0) {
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
func (d *daemon) ensure(c providerconfig.Config, wanted wantedConfigs) error {
	old := d.instance(c.Key())
	switch {
	case old == nil || old.orphan || old.isLeaving():
	case old.refusal != nil && old.refusal.config.Equal(c):
		return old.refusal.cause
	case old.refusal == nil && old.config.Equal(c):
		return d.fallBack(old, wanted)
	}
	if holder, held := d.holderOf(c, wanted); held {
		return d.awaitPlugin(c, holder, wanted)
	}
	d.replace(old, c)
	return nil
}

// replace runs a config in place of old, which may be nil.
func (d *daemon) replace(old *instance, c providerconfig.Config) {
	if old != nil {
		old.stop()
	}
	for _, warning := range c.Warnings {
		d.Log.Warn(warning)
	}
	d.launch(&instance{config: c})
}

// adoptOrphan runs a provider that is subscribed, though its config was broken or removed while no worker ran.
func (d *daemon) adoptOrphan(key string) {
	c, err := d.savedConfig(key)
	if err != nil {
		d.Log.WithError(err).Errorf("Provider %s is subscribed but has no config: put its config back", key)
		return
	}
	d.launch(&instance{config: c, orphan: true})
}
