package mountdir

import (
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/mesos"
)

// Linked is a Dir that the agent and the plugin reach through a link in the agent's work directory.
type Linked struct {
	Dir
	// Link is the path that leads to Dir through the work directory.
	Link Dir
	// Restore makes the link again if it was deleted.
	Restore func() error
}

// Of returns the directory of a plugin's mounts.
func Of(dir workdir.Dir, plugin *mesos.CSIPluginInfo) Linked {
	return Linked{
		Dir:     Dir(dir.Plugin(plugin)),
		Link:    Dir(dir.AgentPlugin(plugin)),
		Restore: func() error { return dir.LinkMounts(plugin) },
	}
}

// Paths go through the link. A plugin knows a publication by its path, which must therefore be the
// same before and after an upgrade, a take-over or a hand-back.
func (l Linked) Paths(id string) (staging, target string) { return l.Link.Paths(id) }

func (l Linked) Prepare(v *record.Volume, can csiclient.Capabilities) error {
	if err := l.Restore(); err != nil {
		return err
	}
	return l.Dir.Prepare(v, can)
}

// Inspect first restores the link. It is called before each launch on a volume, so the agent always finds the link in
// place.
func (l Linked) Inspect(id string) (device, inode uint64, err error) {
	if err := l.Restore(); err != nil {
		return 0, 0, err
	}
	return l.Dir.Inspect(id)
}
