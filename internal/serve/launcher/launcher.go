// Package launcher keeps a provider's CSI plugin running, in standalone containers of the Mesos agent.
//
// It names containers and keeps their files as Mesos' built-in provider does, so
// that either can adopt what the other started.
package launcher

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/mesos"
)

const (
	controllerService = mesos.CSIPluginContainerInfo_CONTROLLER_SERVICE
	nodeService       = mesos.CSIPluginContainerInfo_NODE_SERVICE
)

// Options describe one provider's plugin. The funcs and Log may be nil.
type Options struct {
	Agent   *mesos.Client
	WorkDir workdir.Dir
	Info    *mesos.ResourceProviderInfo
	// Env is added to each container's environment. A container that has another is replaced.
	Env map[string]string
	// BootID tells a socket that may still be served from one that a reboot has left behind.
	BootID string
	// OnEndpoints hears where the plugin listens, or soon will, and again when that changes.
	OnEndpoints func(csiclient.Endpoints)
	// OnTermination hears of each container that ends unasked.
	OnTermination func()
	// Redact takes secrets out of the plugin's stderr.
	Redact func(string) string
	Log    logrus.FieldLogger
}

// Health is what the launcher knows; whether the plugin answers is for its client to tell.
type Health struct {
	// Running means that every container is up and has made its socket.
	Running bool
	// Reason says why not, with the end of the plugin's stderr.
	Reason       string
	Terminations int
}

// Launcher supervises the containers of one plugin.
type Launcher struct {
	Options
	agent      agent
	containers []*container
	// controller and node are nil for a service that is absent, or that someone else runs.
	controller, node *container

	mu           sync.Mutex
	announced    csiclient.Endpoints
	terminations int
}

// ContainerID is the ID under which one of a provider's containers runs.
func ContainerID(info *mesos.ResourceProviderInfo, c *mesos.CSIPluginContainerInfo) string {
	plugin := info.GetStorage().GetPlugin()
	var services []string
	for _, service := range c.GetServices() {
		services = append(services, service.String())
	}
	return info.ContainerPrefix() + strings.ReplaceAll(plugin.GetType(), ".",
		"-") + "-" + plugin.GetName() + "--" + strings.Join(services, "-")
}

func New(o Options) *Launcher {
	if o.Log == nil {
		silent := logrus.New()
		silent.SetOutput(io.Discard)
		o.Log = silent
	}
	l := &Launcher{Options: o, agent: agent{o.Agent}}
	for _, config := range o.Info.GetStorage().GetPlugin().GetContainers() {
		c := newContainer(l, config)
		if l.controller == nil && slices.Contains(config.Services, controllerService) {
			l.controller = c
		}
		if l.node == nil && slices.Contains(config.Services, nodeService) {
			l.node = c
		}
		if l.controller == c || l.node == c {
			l.containers = append(l.containers, c)
		}
	}
	return l
}

// Run adopts or launches the containers, and relaunches them, until ctx ends. It leaves them running.
func (l *Launcher) Run(ctx context.Context) {
	// A plugin that is already up can be used while the agent is not.
	for _, c := range l.containers {
		if socket, ok := c.files.adoptable(); ok && !c.files.launchedBefore(l.BootID) {
			c.locate(socket)
		}
	}
	l.announce()
	delays := backoff.Delays{First: 50 * time.Millisecond, Limit: 2 * time.Second}
	for {
		err := l.sweep(ctx, l.containers)
		if err == nil {
			break
		}
		for _, c := range l.containers {
			c.reportUnlessListening(err.Error())
		}
		if delays.Wait(ctx) != nil {
			return
		}
	}
	var supervisors sync.WaitGroup
	for _, c := range l.containers {
		supervisors.Go(func() { c.supervise(ctx) })
	}
	supervisors.Wait()
	<-ctx.Done()
}

// Stop ends all of the provider's containers and removes their files. Run must have returned.
func (l *Launcher) Stop(ctx context.Context) error { return l.sweep(ctx, nil) }

// sweep ends the provider's containers that are not wanted, such as those of a plugin that it had before.
func (l *Launcher) sweep(ctx context.Context, wanted []*container) error {
	unwanted := func(id string) bool {
		return strings.HasPrefix(id, l.Info.ContainerPrefix()) &&
			!slices.ContainsFunc(wanted, func(c *container) bool { return c.id == id })
	}
	stale := slices.DeleteFunc(recordedContainers(l.WorkDir), func(f files) bool { return !unwanted(f.id()) })
	if len(l.containers) == 0 && len(stale) == 0 {
		// A provider that never had containers needs no permission to list them.
		return nil
	}
	running, err := l.agent.containers(ctx)
	if err != nil {
		return err
	}
	for _, id := range running {
		if unwanted(id) {
			l.Log.WithField("container", id).Info("Stopping a plugin container that is no longer wanted")
			if err := l.agent.stop(ctx, id); err != nil {
				return err
			}
		}
	}
	for _, f := range stale {
		err = errlist.Of(err, f.remove())
	}
	if err != nil {
		l.Log.WithError(err).Warn("Some files of an old plugin container remain")
	}
	return nil
}

func (l *Launcher) announce() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(l.containers, func(c *container) bool { return c.socket == "" }) {
		return
	}
	endpoints := csiclient.Endpoints{
		Controller: l.endpoint(l.controller, controllerService),
		Node:       l.endpoint(l.node, nodeService),
	}
	if endpoints != l.announced && l.OnEndpoints != nil {
		l.announced = endpoints
		l.OnEndpoints(endpoints)
	}
}

func (l *Launcher) endpoint(c *container, service mesos.CSIPluginContainerInfo_Service) string {
	if c != nil {
		return "unix://" + c.socket
	}
	for _, endpoint := range l.Info.GetStorage().GetPlugin().GetEndpoints() {
		if endpoint.GetCsiService() == service {
			return endpoint.GetEndpoint()
		}
	}
	return ""
}

// Health does not wait. A plugin that someone else runs counts as running.
func (l *Launcher) Health() Health {
	l.mu.Lock()
	defer l.mu.Unlock()
	var reasons []string
	for _, c := range l.containers {
		if c.problem != "" && !slices.Contains(reasons, c.problem) {
			reasons = append(reasons, c.problem)
		}
	}
	return Health{Running: len(reasons) == 0, Reason: strings.Join(reasons, "; "), Terminations: l.terminations}
}
