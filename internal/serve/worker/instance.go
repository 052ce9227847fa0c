package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/internal/serve/launcher"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

var errStarting = errors.New("starting")

// instance is one provider under one config.
type instance struct {
	daemon *daemon
	config providerconfig.Config
	// orphan means that the config is the saved copy.
	orphan bool
	// refusal, if set, is the config in the directory, in whose place the saved copy runs.
	refusal *refusal
	// hadStore means that the provider has run since the keeper started.
	hadStore bool
	log      logrus.FieldLogger
	started  time.Time
	cancel   context.CancelFunc
	done     chan struct{}
	// leaving is closed when the config has been removed.
	leaving chan struct{}
	leave   func()

	mu sync.Mutex
	// live is nil while the provider cannot run, and trouble then says why.
	live    *live
	trouble error
	// staying says why a removal has not happened yet.
	staying error
}

// live is the parts of a provider that is running.
type live struct {
	runner   *turn.Live
	provider *provider.Provider
	agent    *agent
	plugin   *csiclient.Client
	launcher *launcher.Launcher
	failures unexplainedFailures
}

// launch runs an instance that has its config.
func (d *daemon) launch(i *instance) {
	ctx, cancel := context.WithCancel(d.lifetime)
	c := i.config
	i.daemon, i.log, i.started, i.trouble = d, d.Log.WithField("provider", c.Info.GetName()), time.Now(), errStarting
	i.cancel, i.done, i.leaving = cancel, make(chan struct{}), make(chan struct{})
	i.hadStore = slices.Contains(d.link.Hello.GetHeld(), c.Key())
	i.leave = sync.OnceFunc(func() { close(i.leaving) })
	d.mu.Lock()
	d.instances[c.Key()] = i
	d.mu.Unlock()
	d.tasks.Go(func() {
		defer close(i.done)
		i.supervise(ctx)
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.instances, c.Key())
	})
}

func (i *instance) stop() {
	i.cancel()
	<-i.done
}

func (i *instance) isLeaving() bool {
	select {
	case <-i.leaving:
		return true
	default:
		return false
	}
}

func (i *instance) supervise(ctx context.Context) {
	delays := backoff.Delays{First: 250 * time.Millisecond, Limit: 5 * time.Second}
	for {
		err := i.run(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, journal.ErrCommit):
			i.daemon.fail(err)
			return
		case errors.Is(err, errRemoved) || i.isLeaving() && i.checkUnused(ctx) == nil:
			i.forget(ctx)
			return
		}
		if _, was := i.current(); was == nil || was.Error() != err.Error() {
			i.log.WithError(err).Error("The provider cannot run; will keep trying")
		}
		i.set(nil, err)
		if delays.Wait(ctx) != nil {
			return
		}
	}
}

// run returns why the provider stopped.
func (i *instance) run(ctx context.Context) error {
	d, key := i.daemon, i.config.Key()
	agent, err := d.newAgent(i.config)
	if err != nil {
		return err
	}
	if err := i.checkStoreNotLost(); err != nil {
		return err
	}
	if err := i.takeOver(ctx, agent); err != nil {
		return err
	}
	store, closeStore, err := d.openStore(ctx, d.WorkDir.ProviderStore(key))
	if err != nil {
		return err
	}
	defer closeStore()
	i.hadStore = true

	l := &live{runner: turn.NewLive(ctx), agent: agent}
	defer l.runner.Stop(nil)
	observers := d.observersFor(key)
	plugin := i.config.Info.GetStorage().GetPlugin()
	l.plugin = csiclient.New(
		csiclient.Options{
			TargetPathExists: plugin.GetTargetPathExists(),
			Secrets:          i.config.Secrets,
			Observe:          l.failures.observe(observers.call),
		},
	)
	defer l.plugin.Close()
	l.launcher = launcher.New(launcher.Options{
		Agent:         agent.containers,
		WorkDir:       d.WorkDir,
		Info:          i.config.Info,
		Env:           d.pluginEnv(i.config),
		BootID:        d.bootID,
		Log:           i.log,
		OnEndpoints:   l.plugin.SetEndpoints,
		OnTermination: observers.termination,
		Redact:        i.config.Secrets.Redact,
	})

	profilesChanged := d.catalog.Changed()
	settings := provider.Parts{
		Info:          i.advertised(),
		Runner:        l.runner,
		Store:         store,
		Agent:         agent,
		Plugin:        l.plugin,
		Log:           i.log,
		Host:          mountdir.Of(d.WorkDir, plugin),
		BootID:        d.bootID,
		Profiles:      i.profiles(),
		KeepTrash:     d.KeepTrash,
		Transfer:      d.transfer,
		Closed:        d.closed.Load,
		FixedCapacity: int64(i.config.Capacity),
		Gates: &provider.Gates{
			Agent:   agent.api(),
			WorkDir: d.WorkDir.Work(),
			Mounts:  mountdir.Of(d.WorkDir, plugin).Dir,
			Log:     i.log,
		},
		Ended: func(op provider.Operation) { observers.operation(i.describeOperation(op)) },
	}
	if l.runner.Enter(ctx, func() {
		var err error
		if l.provider, err = provider.Start(settings); err != nil {
			l.runner.Stop(Explain(err))
		}
	}) != nil || l.provider == nil {
		return l.runner.Wait()
	}
	if err := i.saveConfig(); err != nil {
		i.log.WithError(err).Warn("Cannot keep a copy of the config")
	}

	companions, endCompanions := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { l.launcher.Run(companions) })
	tasks.Go(func() { i.followProfiles(companions, l, profilesChanged) })
	tasks.Go(func() { i.retireWhenRemoved(companions, l) })
	i.set(l, nil)
	err = l.runner.Wait()
	i.set(nil, errStarting)
	endCompanions()
	tasks.Wait()
	if errors.Is(err, errRemoved) {
		i.stopPlugin(ctx, l)
	}
	return err
}

// checkStoreNotLost keeps a store that has vanished from being taken for a first start.
func (i *instance) checkStoreNotLost() error {
	dir, key := i.daemon.WorkDir, i.config.Key()
	_, store := os.Lstat(dir.ProviderStore(key))
	_, copyOfConfig := os.Lstat(dir.ProviderConfig(key))
	if (i.hadStore || copyOfConfig == nil) && errors.Is(store, fs.ErrNotExist) {
		return fmt.Errorf("its store %s is missing: put it back, or use stowage state restore; to start afresh, "+
			"with each volume found again by the name kept beside its data, stop stowage serve and delete %s", dir.ProviderStore(key), dir.ProviderConfig(key))
	}
	return nil
}

// advertised is the config with the address at which commands find this node.
func (i *instance) advertised() *mesos.ResourceProviderInfo {
	info := proto.CloneOf(i.config.Info)
	for _, attribute := range info.GetAttributes() {
		if attribute.GetName() == node.Attribute {
			return info
		}
	}
	info.Attributes = append(info.Attributes, &mesos.Attribute{
		Name: new(node.Attribute),
		Type: mesos.Value_TEXT.Enum(),
		Text: &mesos.Value_Text{Value: new(i.daemon.link.Hello.GetAdminAddress())},
	})
	return info
}

func (i *instance) saveConfig() error {
	path := i.daemon.WorkDir.ProviderConfig(i.config.Key())
	content, err := i.config.JSON()
	if saved, _ := os.ReadFile(path); err != nil || bytes.Equal(saved, content) {
		return err
	}
	return durable.WriteFile(path, content, 0o600)
}

// profiles is nil while none have ever been loaded.
func (i *instance) profiles() map[string]*record.Class {
	selected, loaded := i.daemon.catalog.For(i.config.Info)
	if !loaded {
		return nil
	}
	return provider.Classes(selected)
}

func (i *instance) followProfiles(ctx context.Context, l *live, changed <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		changed = i.daemon.catalog.Changed()
		if classes := i.profiles(); l.runner.Enter(ctx, func() { l.provider.SetProfiles(classes) }) != nil {
			return
		}
	}
}

func (i *instance) set(l *live, trouble error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.live, i.trouble = l, trouble
}

func (i *instance) current() (*live, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.live, i.trouble
}

// ask runs a question in the provider's turn.
func ask[T any](ctx context.Context, i *instance, question func(*provider.Provider) T) (answer T, err error) {
	l, trouble := i.current()
	if l == nil {
		return answer, trouble
	}
	var result T
	if err := l.runner.Enter(ctx, func() { result = question(l.provider) }); err != nil {
		return answer, err
	}
	return result, nil
}
