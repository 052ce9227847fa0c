// Package workdir says where stowage serve keeps its files, and keeps them out of the agent's work directory,
// which people delete to reset an agent. The state directory holds:
//
//	stowage.layout   the version of this layout
//	stowage/         stores, device claims, the lock and the admin socket
//	csi/TYPE/NAME/   a plugin's mounts and files, in the agent's layout
//	csi-endpoints/   plugins' sockets
//	pools/           the mounts of drive groups' pools
//
// The work directory has links named stowage and csi, which rm -rf does not follow. Under stowage
// standalone those two are directories, and only each csi/TYPE/NAME/mounts is a link.
package workdir

import (
	"cmp"
	"path/filepath"

	"github.com/stowage/stowage/mesos"
)

const (
	stateName  = "stowage"
	csiName    = "csi"
	mountsName = "mounts"
	lockName   = "serve.lock"
	layoutName = "stowage.layout"
	// siblingSuffix makes the default state directory's name from the work directory's.
	siblingSuffix = ".stowage"
)

// Dir is an agent's work directory and its state directory. All paths are absolute.
type Dir struct {
	work, root string
	// state and csi are where those two directories are now, which may still be the work directory.
	state, csi string
	// chosen means that a person named the state directory.
	chosen bool
	// standalone means that only mounts leave the work directory.
	standalone bool
}

// At gives the documented paths below a work directory, and does not look where they lead.
func At(work string) Dir {
	return Dir{
		work:  work,
		root:  resolve(work) + siblingSuffix,
		state: filepath.Join(work, stateName),
		csi:   filepath.Join(work, csiName),
	}
}

// Work is the agent's work directory. It is empty if only the state directory was named.
func (d Dir) Work() string { return d.work }

// Root is the state directory, as a path without links.
func (d Dir) Root() string { return d.root }

func (d Dir) String() string { return cmp.Or(d.work, d.root) }

// State is the directory of the stores.
func (d Dir) State() string { return d.state }

// AgentLink is the agent's link to a directory that is named after its ID.
func (d Dir) AgentLink() string { return filepath.Join(d.work, "meta", "slaves", "latest") }

func (d Dir) AdminSocket() string  { return filepath.Join(d.state, "admin.sock") }
func (d Dir) WorkerSocket() string { return filepath.Join(d.state, "worker.sock") }
func (d Dir) ProfileStore() string { return filepath.Join(d.state, "profiles.db") }

// ProviderStore is the store of the provider whose type and name, joined by a dot, are key.
func (d Dir) ProviderStore(key string) string {
	return filepath.Join(d.state, "providers", key, "state.db")
}

// ProviderConfig is a copy of the config with which the provider last ran.
func (d Dir) ProviderConfig(key string) string {
	return filepath.Join(d.state, "providers", key, "config.json")
}

// Plugins has a directory TYPE/NAME for each plugin.
func (d Dir) Plugins() string { return d.csi }

// Plugin is the directory of a plugin's mounts and files.
func (d Dir) Plugin(plugin *mesos.CSIPluginInfo) string {
	return filepath.Join(d.csi, plugin.GetType(), plugin.GetName())
}

// AgentPlugin is the path by which the agent knows Plugin.
func (d Dir) AgentPlugin(plugin *mesos.CSIPluginInfo) string {
	return filepath.Join(d.work, csiName, plugin.GetType(), plugin.GetName())
}

// Endpoints has a directory for each plugin's socket.
func (d Dir) Endpoints() string { return filepath.Join(d.root, "csi-endpoints") }

// Pools has a mount point for each pool device.
func (d Dir) Pools() string { return filepath.Join(d.root, "pools") }
