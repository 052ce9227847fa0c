package provider

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
)

// Config is what Run needs.
type Config struct {
	// Info is the provider's type, name, default reservations and plugin. It has no ID.
	Info *mesos.ResourceProviderInfo
	// Agent is the Mesos agent on this host.
	Agent *mesos.Client
	// WorkDir is the agent's work directory. The store and the mounts go in StateDir, by default WorkDir + ".stowage".
	WorkDir, StateDir string
	// Plugin is usually a *csiclient.Client. Run does not start the plugin's process.
	Plugin Plugin
	// Profiles has the disk profiles by name. Each gets a storage pool.
	Profiles map[string]profiles.Profile
	// KeepTrash is how long a deleted volume can be brought back. Zero means DefaultKeepTrash.
	KeepTrash time.Duration
	// FixedCapacity, in bytes, gives a pool to a plugin that reports no capacity, and limits that of any other.
	FixedCapacity int64
	// Log is by default the standard logger of logrus.
	Log logrus.FieldLogger
}

// Run recovers a provider's state, and serves its agent until ctx ends or the store fails.
// It returns the cause. It needs the state directory to itself, so not beside stowage serve.
func Run(ctx context.Context, config Config) error {
	info := config.Info
	if info.GetType() == "" || info.GetName() == "" || info.GetStorage().GetPlugin().GetType() == "" {
		return errors.New("the provider's Info needs a type, a name and a plugin type")
	}
	if config.Agent == nil || config.Plugin == nil || config.WorkDir == "" {
		return errors.New("the provider's Config needs an Agent, a Plugin and a WorkDir")
	}
	bootID, err := BootID()
	if err != nil {
		return err
	}
	dir, err := workdir.New(config.WorkDir, config.StateDir)
	if err != nil {
		return err
	}
	dir, unlock, err := dir.Occupy()
	if err != nil {
		return err
	}
	defer unlock()
	store, err := checkpoint.Open(dir.ProviderStore(info.GetType() + "." + info.GetName()))
	if err != nil {
		return err
	}
	defer store.Close()

	runner := turn.NewLive(ctx)
	parts := Parts{
		Info: info, Runner: runner, Store: store, Agent: directAgent{AgentAPI{config.Agent}, dir}, Plugin: config.Plugin,
		Host: mountdir.Of(dir, info.GetStorage().GetPlugin()), BootID: bootID, Profiles: Classes(config.Profiles),
		KeepTrash: config.KeepTrash, FixedCapacity: config.FixedCapacity,
		Log: cmp.Or[logrus.FieldLogger](config.Log, logrus.StandardLogger()),
	}
	parts.Gates = &Gates{
		Agent: AgentAPI{
			config.Agent,
		},
		WorkDir: dir.Work(),
		Mounts:  mountdir.Of(dir, info.GetStorage().GetPlugin()).Dir,
		Log:     parts.Log,
	}
	// Enter's error can be ignored, because Wait returns the same one.
	_ = runner.Enter(ctx, func() {
		if _, err := Start(parts); err != nil {
			runner.Stop(err)
		}
	})
	return runner.Wait()
}

// BootID identifies this boot of the host.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}
