package worker

import (
	"os"
	"path/filepath"
)

// unconfigured finds the providers that a bad config may keep from running. Clients must not take their names to be free.
// A provider that was removed on purpose has no copy of its config, and does not count.
func (d *daemon) unconfigured() (keys []string) {
	d.mu.Lock()
	sound := len(d.configProblems) == 0
	d.mu.Unlock()
	if sound {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Dir(filepath.Dir(d.WorkDir.ProviderConfig("any"))))
	for _, entry := range entries {
		if _, err := os.Stat(d.WorkDir.ProviderConfig(entry.Name())); err == nil && d.instance(entry.Name()) == nil {
			keys = append(keys, entry.Name())
		}
	}
	return keys
}
