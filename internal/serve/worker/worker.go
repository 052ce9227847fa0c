// Package worker is the worker process of stowage serve: it runs a provider and
// its plugin for each config, keeps the profiles, and answers the admin API.
package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/internal/serve/keeper"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/profiles"
	"github.com/stowage/stowage/provider"
)

const (
	configPoll = time.Second
	// firstProfilesPatience lets providers start with their profiles, unless the source is slow.
	firstProfilesPatience = 500 * time.Millisecond
	// storePatience covers the moment in which a killed worker still holds its stores.
	storePatience = 5 * time.Second
)

// Options are the flags of stowage serve.
type Options struct {
	Agent        string
	WorkDir      workdir.Dir
	ConfigDir    string
	Profiles     string
	ProfilesPoll time.Duration
	Access       access.Files
	JWTSecretKey string
	Devices      DeviceOptions
	KeepTrash    time.Duration
	Log          logrus.FieldLogger
	// Peers returns the transport for calls to other hosts.
	Peers func() (http.RoundTripper, error)
}

type daemon struct {
	Options
	link    *keeper.Link
	bootID  string
	configs *providerconfig.Dir
	catalog *profiles.Catalog
	// fail ends the process.
	fail context.CancelCauseFunc
	// lifetime and tasks are those of all that runs in the background.
	lifetime context.Context
	tasks    sync.WaitGroup
	devices  devices
	metrics  metricsState
	clients  agentClients
	// closed is set while the host takes no new volumes.
	closed atomic.Bool
	// transfers has a function for each purpose of a job. It is filled before any provider starts.
	transfers map[string]provider.TransferFunc

	scanning  sync.Mutex
	firstScan sync.Once

	mu             sync.Mutex
	instances      map[string]*instance
	stores         map[string]*checkpoint.Store
	configProblems []string
}

// Run works until ctx ends, the keeper has gone, or a commit fails.
func Run(ctx context.Context, options Options, link *keeper.Link) error {
	bootID, err := provider.BootID()
	if err != nil {
		return err
	}
	d := &daemon{
		Options: options, link: link, bootID: bootID, configs: providerconfig.NewDir(options.ConfigDir),
		instances: map[string]*instance{}, stores: map[string]*checkpoint.Store{},
		transfers: map[string]provider.TransferFunc{},
	}
	d.lifetime, d.fail = context.WithCancelCause(ctx)
	defer d.fail(nil)
	closeProfiles, err := d.startProfiles()
	if err != nil {
		return err
	}
	defer closeProfiles()
	if err := d.start(); err != nil {
		d.fail(err)
	}
	select {
	case <-d.lifetime.Done():
	case <-link.Lost():
		d.fail(errors.New("the keeper has gone"))
	}
	d.tasks.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(d.lifetime)
}

func (d *daemon) start() error {
	d.closed.Store(d.isClosed())
	mux := http.NewServeMux()
	d.statusRoutes(mux)
	d.configRoutes(mux)
	d.jobRoutes(mux)
	d.startMetrics(mux)
	d.startBackups(mux)
	d.startMoves(mux)
	if err := d.startDevices(mux); err != nil {
		return err
	}
	listener, err := unixsock.Listen(d.WorkDir.WorkerSocket())
	if err != nil {
		return err
	}
	d.scanConfigs()
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(d.lifetime, func() { _ = server.Close() })
	d.tasks.Go(func() { d.fail(server.Serve(listener)) })
	d.tasks.Go(func() {
		for backoff.Sleep(d.lifetime, configPoll) == nil {
			d.scanConfigs()
		}
	})
	d.tasks.Go(d.keepLinks)
	d.link.Ready()
	return nil
}

func (d *daemon) startProfiles() (closeStore func(), err error) {
	transport, err := access.Files{CA: d.Access.CA}.Web()
	if err != nil {
		return nil, err
	}
	store, closeStore, err := d.openStore(d.lifetime, d.WorkDir.ProfileStore())
	if err != nil {
		return nil, err
	}
	d.catalog, err = profiles.Open(store,
		profiles.Options{Source: d.Profiles, Poll: d.ProfilesPoll, Transport: transport, Log: d.Log})
	if err != nil {
		closeStore()
		return nil, err
	}
	fetched := make(chan struct{})
	d.tasks.Go(func() {
		err := d.catalog.Refresh(d.lifetime)
		close(fetched)
		if err == nil {
			err = d.catalog.Run(d.lifetime)
		}
		if err != nil {
			d.fail(err)
		}
	})
	select {
	case <-fetched:
	case <-time.After(firstProfilesPatience):
	}
	return closeStore, nil
}

// openStore also makes the store available for backups.
func (d *daemon) openStore(ctx context.Context, path string) (store *checkpoint.Store, closeStore func(), err error) {
	for deadline := time.Now().Add(storePatience); ; {
		store, err = checkpoint.Open(path)
		if !errors.Is(err, checkpoint.ErrLocked) || time.Now().After(deadline) || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return nil, nil, Explain(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stores[path] = store
	return store, func() {
		d.mu.Lock()
		delete(d.stores, path)
		d.mu.Unlock()
		_ = store.Close()
	}, nil
}

// Explain adds the way forward to the error of a damaged store.
func Explain(err error) error {
	if errors.Is(err, checkpoint.ErrDamaged) {
		return fmt.Errorf("%w; it is left as it is, and stowage state restore can replace it with a backup", err)
	}
	return err
}

// running returns the instances in the order of their keys.
func (d *daemon) running() (instances []*instance) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(d.instances)) {
		instances = append(instances, d.instances[key])
	}
	return instances
}
