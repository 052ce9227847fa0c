// Package workdir says where stowage serve keeps its files in the agent's work directory.
package workdir

import (
	"fmt"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/mesos"
)

// Dir is the absolute path of the agent's work directory.
type Dir string

// New takes the path that a person gave.
func New(path string) (Dir, error) {
	absolute, err := filepath.Abs(path)
	return Dir(absolute), err
}

// State is the directory that is Stowage's own.
func (d Dir) State() string { return filepath.Join(string(d), "stowage") }

// AgentLink is the agent's link to a directory that is named after its ID.
func (d Dir) AgentLink() string { return filepath.Join(string(d), "meta", "slaves", "latest") }

func (d Dir) AdminSocket() string  { return filepath.Join(d.State(), "admin.sock") }
func (d Dir) WorkerSocket() string { return filepath.Join(d.State(), "worker.sock") }
func (d Dir) ProfileStore() string { return filepath.Join(d.State(), "profiles.db") }

// ProviderStore is the store of the provider whose type and name, joined by a dot, are key.
func (d Dir) ProviderStore(key string) string {
	return filepath.Join(d.State(), "providers", key, "state.db")
}

// ProviderConfig is a copy of the config with which the provider last ran.
func (d Dir) ProviderConfig(key string) string {
	return filepath.Join(d.State(), "providers", key, "config.json")
}

// Plugin is the directory in which the agent expects a plugin's mounts.
func (d Dir) Plugin(plugin *mesos.CSIPluginInfo) string {
	return filepath.Join(string(d), "csi", plugin.GetType(), plugin.GetName())
}

// Lock takes the lock that stowage serve holds for as long as it runs.
func (d Dir) Lock() (unlock func(), err error) {
	if err := durable.MkdirAll(string(d), 0o755); err != nil {
		return nil, err
	}
	if err := durable.MkdirAll(d.State(), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(d.State(), "serve.lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, fmt.Errorf("another stowage serve is already running on %s, and holds the lock %s", d, lock.Path())
	}
	return func() { _ = lock.Unlock() }, nil
}
