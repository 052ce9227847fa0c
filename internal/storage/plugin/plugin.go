// Package plugin is the built-in CSI plugin. A volume is a preallocated image on a loop device, a logical volume,
// a whole claimed disk or, where none can be had, a plain directory.
//
// The truth about a volume, with its identity, is a record beside its data: a file in a directory of records, a slot
// in a volume group, or the note in a disk's label. So a pool or a disk alone brings its volumes back. The store, in JSON, may be lost or of any
// age:
//
//	bucket "pool"     "pool"  a copy of the pooldir.Mark
//	bucket "claimed"  <ID>    a volume on a claimed device or in a volume group, so that it is known while that is away
//	bucket "volumes"  <ID>    a volume of format 1, until its record lies beside its data
//
// What is mounted or attached is never recorded: the kernel is asked each time, so a kill and a reboot need no
// recovery.
package plugin

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/csiclient/maintenancepb"
	"github.com/stowage/stowage/internal/base/version"
	"github.com/stowage/stowage/internal/storage/blockdev"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/pooldir"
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
	// KnownPoolsVariable is the one through which serve names the host's registry of pools.
	KnownPoolsVariable = "STOWAGE_KNOWN_POOLS"

	notEnforced = "sizes are not enforced: volumes are plain directories (run the plugin as root, without --directories, to enforce them)"
)

// Config describes a plugin.
type Config struct {
	Pool string
	// Capacity is 0 to keep the pool's capacity or, for a new pool, to take a share of the free space.
	Capacity int64
	// Directories makes new volumes plain directories.
	Directories bool
	// VolumeGroup makes new volumes logical volumes in an existing group. The pool remembers it.
	VolumeGroup string
	// Claims is empty for a plugin that serves no devices.
	Claims claim.Dir
	// KnownPools is empty for a plugin that, at its start, cannot tell a missing pool from a new one.
	KnownPools pooldir.Registry
	Log        logrus.FieldLogger
}

// Plugin serves one pool.
type Plugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedGroupControllerServer
	csi.UnimplementedNodeServer

	config       Config
	dir          pooldir.Dir
	presence     presence
	turns        turns
	errands      errands
	volumeGroups volumeGroups
	// persist runs each durable write of a record or of the store. Tests cut it off at each in turn.
	persist func(write func() error) error
	// reflink is blockdev.Reflink. Tests make it slow.
	reflink func(ctx context.Context, to, from *os.File) error
	// broken receives the first failed commit, after which memory and the store may differ.
	broken chan error
	// unswept asks for a sweep.
	unswept chan struct{}

	// These change only while no call is running.
	locked    *os.File
	store     *checkpoint.Store
	storeFile os.FileInfo
	mark      pooldir.Mark

	noting sync.Mutex
	// known is nil for a pool that the host has never opened.
	known *pooldir.Known

	mu      sync.Mutex
	volumes map[string]volume
	// taken is the bytes that volumes take from each pool, by account.
	taken map[string]int64
	// surveys is by account.
	surveys map[string]*survey
	// tallies is by the ID of a directory volume.
	tallies map[string]*tally
}

// Open locks a pool, and makes it if it is new. A pool that is missing is no error: the plugin says so until it is
// back.
func Open(config Config) (_ *Plugin, err error) {
	if config.Pool, err = filepath.Abs(config.Pool); err != nil {
		return nil, err
	}
	p := &Plugin{
		config: config, dir: pooldir.Dir(config.Pool), broken: make(chan error, 1), unswept: make(chan struct{}, 1),
		persist: func(write func() error) error { return write() }, tallies: map[string]*tally{},
		reflink: blockdev.Reflink, errands: errands{byID: map[string]*errand{}},
	}
	p.reopen()
	if err := p.presence.absence; err != nil && !errors.Is(err, pooldir.ErrMissing) {
		return nil, err
	}
	return p, nil
}

// Serve answers calls until ctx ends or a commit fails.
func (p *Plugin) Serve(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(grpc.UnaryInterceptor(p.intercept), grpc.WaitForHandlers(true))
	csi.RegisterIdentityServer(server, p)
	csi.RegisterControllerServer(server, p)
	csi.RegisterGroupControllerServer(server, p)
	csi.RegisterNodeServer(server, p)
	maintenancepb.Register(server, p)
	if warning := cmp.Or(p.presence.absence, p.warning()); warning != nil {
		p.config.Log.Warn(warning)
	}
	p.config.Log.WithFields(logrus.Fields{"pool": p.config.Pool, "capacity": p.mark.Capacity, "endpoint": listener.Addr()}).
		Info("serving")

	var background sync.WaitGroup
	defer background.Wait()
	defer server.Stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { p.keepSweeping(ctx) })
	background.Go(func() { p.keepWatching(ctx) })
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

func (p *Plugin) intercept(
	ctx context.Context,
	request any,
	info *grpc.UnaryServerInfo,
	handle grpc.UnaryHandler,
) (any, error) {
	if _, err := p.enter(); err != nil {
		if info.FullMethod == csi.Identity_Probe_FullMethodName {
			return nil, status.Error(codes.FailedPrecondition, err.Error())
		}
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	defer p.leave()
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
		// DATA_LOSS is the only code on which the provider lets a volume be destroyed without a wipe.
		code = codes.DataLoss
	case errors.Is(err, claim.ErrNotLabelled), errors.Is(err, claim.ErrAdopted):
		code = codes.FailedPrecondition
	}
	return status.Error(code, err.Error())
}

func (p *Plugin) warning() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.config.Directories {
		return errors.New(notEnforced)
	}
	for _, v := range p.volumes {
		if v.Kind == directoryKind {
			return errors.New("sizes are not enforced for the volumes that were made as plain directories")
		}
	}
	return nil
}

func (p *Plugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	manifest := map[string]string{
		csiclient.KeepsIdentityKey: csiclient.Promised,
		csiclient.DeleteErasesKey:  csiclient.Promised,
		csiclient.MaintainsKey:     csiclient.Promised,
	}
	if warning := p.warning(); warning != nil {
		manifest["warning"] = warning.Error()
	}
	return &csi.GetPluginInfoResponse{Name: Name, VendorVersion: version.Version, Manifest: manifest}, nil
}

func (*Plugin) GetPluginCapabilities(
	context.Context,
	*csi.GetPluginCapabilitiesRequest,
) (*csi.GetPluginCapabilitiesResponse, error) {
	service := func(kind csi.PluginCapability_Service_Type) *csi.PluginCapability {
		return &csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: kind}}}
	}
	online := &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE}
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{
		service(csi.PluginCapability_Service_CONTROLLER_SERVICE),
		service(csi.PluginCapability_Service_GROUP_CONTROLLER_SERVICE),
		{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: online}},
	}}, nil
}

func (*Plugin) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}
