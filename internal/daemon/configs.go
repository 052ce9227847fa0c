package daemon

import (
	"slices"

	"github.com/stowage/stowage/internal/config"
)

// scanConfigs starts, replaces and removes providers until they match the config directory.
func (d *daemon) scanConfigs() {
	d.scanning.Lock()
	defer d.scanning.Unlock()
	snapshot := d.configs.Read()
	wanted := map[string]bool{}
	for _, c := range snapshot.Configs {
		wanted[c.Key()] = true
		d.ensure(c)
	}
	d.firstScan.Do(func() {
		for _, key := range d.link.Hello.GetHeld() {
			if !wanted[key] {
				d.adoptOrphan(key)
			}
		}
	})
	for _, i := range d.running() {
		// An orphan's config may be in the file that cannot be read.
		if !wanted[i.config.Key()] && (!i.orphan || len(snapshot.Problems) == 0) {
			i.leave()
		}
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, problem := range snapshot.Problems {
		if !slices.Contains(d.configProblems, problem) {
			d.Log.Error(problem)
		}
	}
	d.configProblems = snapshot.Problems
}

func (d *daemon) instance(key string) *instance {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.instances[key]
}

// ensure restarts a provider whose config has changed. Its subscription stays open meanwhile.
func (d *daemon) ensure(c config.Config) {
	old := d.instance(c.Key())
	if old != nil && old.config.Equal(c) && !old.orphan && !old.isLeaving() {
		return
	}
	if old != nil {
		old.stop()
	}
	for _, warning := range c.Warnings {
		d.Log.Warn(warning)
	}
	d.launch(c, false)
}

// adoptOrphan runs a provider that is subscribed, though its config was broken or removed while no worker ran.
func (d *daemon) adoptOrphan(key string) {
	c, err := config.ReadFile(d.WorkDir.ProviderConfig(key))
	if err != nil {
		d.Log.WithError(err).Errorf("Provider %s is subscribed but has no config: put its config back", key)
		return
	}
	d.launch(c, true)
}
