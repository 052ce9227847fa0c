// Package plugin is the built-in CSI plugin. A volume is a preallocated image on a loop device, a whole claimed
// disk or, where neither can be had, a plain directory.
//
// The pool's directory holds state.db and volumes/. Format 1 of the store, in JSON:
//
//	bucket "pool"     "pool"  the poolRecord
//	bucket "volumes"  <ID>    a volume
//
// What is mounted or attached is never recorded: the kernel is asked each time, so a kill and a reboot need no recovery.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/base/version"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	// Name is the plugin's name in CSI, and its type in a provider's config.
	Name = "io.stowage.local"
	// ClaimsVariable is the environment variable through which serve names a provider's claims directory.
	ClaimsVariable = "STOWAGE_CLAIMS"

	notEnforced = "sizes are not enforced: volumes are plain directories (run the plugin as root, without --directories, to enforce them)"
)

// Config describes a plugin.
type Config struct {
	Pool string
	// Capacity is 0 to keep the pool's capacity or, for a new pool, to take a share of the free space.
	Capacity int64
	// Directories makes new volumes plain directories.
	Directories bool
	// Claims is empty for a plugin that serves no devices.
	Claims claim.Dir
	Log    logrus.FieldLogger
}

// Plugin serves one pool.
type Plugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer

	config Config
	store  store
	pool   poolRecord
	turns  turns
	// broken receives the first failed commit, after which memory and disk may differ.
	broken chan error

	mu      sync.Mutex
	volumes map[string]volume
	// taken is the bytes that volumes take from each pool, by claim token. The plugin's own pool has none.
	taken map[string]int64
}

// CheckEnforcement says why this process cannot enforce sizes, if it cannot.
func CheckEnforcement() error {
	if os.Geteuid() != 0 {
		return errors.New("it takes root")
	}
	if err := blockdev.CheckLoops(); err != nil {
		return fmt.Errorf("loop devices are unusable: %w", err)
	}
	_, err := blockdev.FindTool("mkfs.ext4")
	return err
}

// Open locks a pool, and makes it if it is new.
func Open(config Config) (_ *Plugin, err error) {
	if config.Pool, err = filepath.Abs(config.Pool); err != nil {
		return nil, err
	}
	p := &Plugin{config: config, broken: make(chan error, 1), volumes: map[string]volume{}, taken: map[string]int64{}}
	if err := durable.MkdirAll(config.Pool, 0o711); err != nil {
		return nil, err
	}
	path := filepath.Join(config.Pool, "state.db")
	if _, err := os.Stat(path); err != nil {
		if err := p.checkNew(); err != nil {
			return nil, err
		}
	}
	if p.store, err = checkpoint.Open(path); err != nil {
		return nil, err
	}
	if err := p.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), p.Close())
	}
	return p, nil
}

// Close unlocks the pool. Published volumes stay as they are.
func (p *Plugin) Close() error { return p.store.Close() }

// Serve answers calls until ctx ends or a commit fails.
func (p *Plugin) Serve(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(grpc.UnaryInterceptor(p.intercept), grpc.WaitForHandlers(true))
	csi.RegisterIdentityServer(server, p)
	csi.RegisterControllerServer(server, p)
	csi.RegisterNodeServer(server, p)
	if warning := p.warning(); warning != "" {
		p.config.Log.Warn(warning)
	}
	p.config.Log.WithFields(logrus.Fields{"pool": p.config.Pool, "capacity": p.pool.Capacity, "endpoint": listener.Addr()}).Info("serving")

	var background sync.WaitGroup
	defer background.Wait()
	defer server.Stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { p.sweep(ctx) })
	ended := make(chan error, 1)
	background.Go(func() { ended <- server.Serve(listener) })
	select {
	case <-ctx.Done():
		return nil
	case err := <-ended:
		return err
	case err := <-p.broken:
		return err
	}
}

func (p *Plugin) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	response, err := handle(ctx, request)
	log := p.config.Log.WithField("call", filepath.Base(info.FullMethod))
	if named, ok := request.(interface{ GetVolumeId() string }); ok {
		log = log.WithField("volume", named.GetVolumeId())
	}
	if err == nil {
		log.Debug("done")
		return response, nil
	}
	log.WithError(err).Warn("failed")
	return nil, withCode(err)
}

// withCode gives an error the code that tells the caller whether to try again.
func withCode(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	code := codes.Internal
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		code = codes.Aborted
	case errors.Is(err, blockdev.ErrMissing), errors.Is(err, errCommit):
		code = codes.Unavailable
	case errors.Is(err, claim.ErrGone), errors.Is(err, errLost):
		// On this alone, the provider lets a volume be destroyed without a wipe.
		code = codes.DataLoss
	case errors.Is(err, claim.ErrNotLabelled):
		code = codes.FailedPrecondition
	}
	return status.Error(code, err.Error())
}

func (p *Plugin) warning() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.config.Directories {
		return notEnforced
	}
	for _, v := range p.volumes {
		if v.Kind == directoryKind {
			return "sizes are not enforced for the volumes that were made as plain directories"
		}
	}
	return ""
}

func (p *Plugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	info := &csi.GetPluginInfoResponse{Name: Name, VendorVersion: version.Version}
	if warning := p.warning(); warning != "" {
		info.Manifest = map[string]string{"warning": warning}
	}
	return info, nil
}

func (*Plugin) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	controller := &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{{Type: &csi.PluginCapability_Service_{Service: controller}}}}, nil
}

func (*Plugin) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}
