package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/version"
	"github.com/stowage/stowage/provider"
)

const probePatience = 2 * time.Second

func (d *daemon) statusRoutes(mux *http.ServeMux) {
	get := func(route string, handler http.HandlerFunc) { mux.HandleFunc("GET "+route, handler) }
	get(node.StatusRoute, func(w http.ResponseWriter, r *http.Request) { node.WriteJSON(w, d.status(r.Context())) })
	get(node.VolumesRoute, func(w http.ResponseWriter, r *http.Request) {
		node.WriteJSON(w, d.volumes(r.Context(), r.URL.Query().Get("use") != "false"))
	})
	get(node.OperationsRoute, func(w http.ResponseWriter, r *http.Request) { node.WriteJSON(w, d.operations(r.Context())) })
	get(node.ProfilesRoute, func(w http.ResponseWriter, _ *http.Request) { node.WriteJSON(w, d.profiles()) })
	get(node.HealthRoute, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	get(node.ReadyRoute, d.answerReady)
	get(node.StoreRoute, d.answerStore)
	mux.HandleFunc("POST "+node.RepairRoute, node.Command(d.repair))
	mux.HandleFunc("POST "+node.ClosedRoute, node.Command(d.setClosed))
}

func (d *daemon) status(ctx context.Context) node.Status {
	instances := d.running()
	status := node.Status{
		Version: version.Version, Started: time.Unix(0, d.link.Hello.GetStartedUnixNanos()), Worker: d.link.Worker(),
		Providers: make([]node.Provider, len(instances)), Problems: []string{},
	}
	var probes sync.WaitGroup
	for n, i := range instances {
		probes.Go(func() { status.Providers[n] = i.status(ctx) })
	}
	probes.Wait()
	for _, i := range instances {
		if id, _ := ask(ctx, i, (*provider.Provider).AgentID); id != "" {
			status.AgentID = id
		}
	}
	d.mu.Lock()
	status.AddProblems(node.TopicConfigs, d.configProblems...)
	d.mu.Unlock()
	if problem := d.catalog.Problem(); problem != "" {
		status.AddProblems(node.TopicProfiles, problem)
	}
	status.AddProblems(node.TopicDevices, d.deviceProblems()...)
	status.AddProblems(node.TopicSpace, d.fullDisks()...)
	status.Unconfigured, status.Closed = d.unconfigured(), d.closed.Load()
	return status
}

func (i *instance) status(ctx context.Context) node.Provider {
	own, err := ask(ctx, i, (*provider.Provider).Status)
	if err != nil {
		own.Reason = err.Error()
	}
	status := node.Provider{
		Type: i.config.Info.GetType(), Name: i.config.Info.GetName(), ID: own.ID, Ready: own.Subscribed, Reason: own.Reason,
		Warnings: append([]string{}, own.Warnings...), Volumes: own.Volumes, PendingOperations: own.PendingOperations,
		MaxVolumeBytes: own.MaxVolumeBytes, Damaged: errors.Is(err, checkpoint.ErrDamaged), Unlisting: own.Unlisting,
	}
	var pluginWarnings []string
	status.Started = i.started
	status.Plugin, pluginWarnings = i.pluginStatus(ctx)
	if err == nil && !status.Plugin.Ready {
		// A new provider subscribes only once its plugin answers, so both reasons are given.
		status.Ready = false
		status.Reason = strings.TrimPrefix(status.Reason+"; its plugin is not ready: "+status.Plugin.Reason, "; ")
	}
	status.Warnings = append(append(status.Warnings, i.config.Warnings...), pluginWarnings...)
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.staying != nil {
		status.Warnings = append(status.Warnings, "its config is gone, but "+i.staying.Error())
	}
	return status
}

func (i *instance) pluginStatus(ctx context.Context) (status node.Plugin, warnings []string) {
	configured := i.config.Info.GetStorage().GetPlugin()
	status = node.Plugin{Type: configured.GetType(), Name: configured.GetName(), Reason: "its provider is not running"}
	l, _ := i.current()
	if status.Unasked = l == nil; status.Unasked {
		return status, nil
	}
	health := l.launcher.Health()
	status.Restarts, status.Reason = health.Terminations, health.Reason
	if health.Running {
		ctx, cancel := context.WithTimeout(ctx, probePatience)
		defer cancel()
		if err := l.plugin.Probe(ctx); err != nil {
			status.Reason = err.Error()
		} else {
			status.Ready, status.Reason = true, ""
		}
	}
	info := l.plugin.Info()
	status.Version, status.CSIVersion = info.Version, info.CSIVersion
	if !hasLocalPlugin(i.config) {
		warnings = adviseOnDevices(ctx, &status, l.failures.list(), l.launcher.DeviceAdvice)
	}
	return status, append(warnings, info.Warnings...)
}

func (d *daemon) answerReady(w http.ResponseWriter, r *http.Request) {
	for _, p := range d.status(r.Context()).Providers {
		if !p.Ready {
			node.WriteError(w,
				node.Refusal(http.StatusServiceUnavailable, "provider %s is not ready: %s", p.Name, p.Reason))
			return
		}
	}
	fmt.Fprintln(w, "ok")
}

// reconcile has every provider ask its plugin now.
func (d *daemon) reconcile() {
	for _, i := range d.running() {
		if l, _ := i.current(); l != nil {
			// A provider that is stopping reconciles when it starts again.
			_ = l.runner.Enter(d.lifetime, l.provider.Reconcile)
		}
	}
}

func (d *daemon) profiles() []node.Profile {
	users := map[string][]string{}
	for _, i := range d.running() {
		for name := range i.profiles() {
			users[name] = append(users[name], i.config.Info.GetName())
		}
	}
	all, described := d.catalog.All(), []node.Profile{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		capability, access := all[name].Capability, "mount"
		if capability.GetBlock() != nil {
			access = "block"
		}
		described = append(described, node.Profile{
			Name:       name,
			Access:     access,
			FSType:     capability.GetMount().GetFsType(),
			Mode:       capability.GetAccessMode().GetMode().String(),
			Parameters: all[name].Parameters,
			Providers:  append([]string{}, users[name]...),
		})
	}
	return described
}

func (d *daemon) answerStore(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("name")
	d.mu.Lock()
	store := d.stores[filepath.Join(d.WorkDir.State(), name)]
	d.mu.Unlock()
	if store == nil {
		node.WriteError(w, node.Refusal(http.StatusNotFound, "no store named %q is open", name))
		return
	}
	node.WriteCopy(w, store.Backup)
}
