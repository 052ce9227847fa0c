package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/stowage/stowage/internal/base/unixsock"
)

// plugin keeps its volumes in memory, and can mount none.
type plugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer

	mu      sync.Mutex
	free    int64
	volumes map[string]*csi.ListVolumesResponse_Entry
}

func servePlugin(endpoint string) error {
	listener, err := unixsock.Listen(strings.TrimPrefix(endpoint, "unix://"))
	if err != nil {
		return err
	}
	server, p := grpc.NewServer(), &plugin{free: capacityBytes, volumes: map[string]*csi.ListVolumesResponse_Entry{}}
	csi.RegisterIdentityServer(server, p)
	csi.RegisterControllerServer(server, p)
	csi.RegisterNodeServer(server, p)
	return server.Serve(listener)
}

func (*plugin) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (*plugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: "standin", VendorVersion: "1"}, nil
}

func (*plugin) GetPluginCapabilities(
	context.Context,
	*csi.GetPluginCapabilitiesRequest,
) (*csi.GetPluginCapabilitiesResponse, error) {
	controller := &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}
	return &csi.GetPluginCapabilitiesResponse{
		Capabilities: []*csi.PluginCapability{{Type: &csi.PluginCapability_Service_{Service: controller}}},
	}, nil
}

func (*plugin) ControllerGetCapabilities(
	context.Context,
	*csi.ControllerGetCapabilitiesRequest,
) (*csi.ControllerGetCapabilitiesResponse, error) {
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, csi.ControllerServiceCapability_RPC_LIST_VOLUMES, csi.ControllerServiceCapability_RPC_GET_CAPACITY,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return reply, nil
}

func (*plugin) NodeGetCapabilities(
	context.Context,
	*csi.NodeGetCapabilitiesRequest,
) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (*plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: "node"}, nil
}

func (p *plugin) GetCapacity(context.Context, *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &csi.GetCapacityResponse{AvailableCapacity: p.free}, nil
}

func (p *plugin) CreateVolume(_ context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	name, size := request.GetName(), request.GetCapacityRange().GetRequiredBytes()
	if p.volumes[name] == nil {
		p.free -= size
		p.volumes[name] = &csi.ListVolumesResponse_Entry{
			Volume: &csi.Volume{VolumeId: name, CapacityBytes: size, VolumeContext: contextOf(name)},
		}
	}
	return &csi.CreateVolumeResponse{Volume: p.volumes[name].GetVolume()}, nil
}

func contextOf(id string) map[string]string { return map[string]string{"slot": id} }

func (p *plugin) ListVolumes(context.Context, *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &csi.ListVolumesResponse{Entries: slices.Collect(maps.Values(p.volumes))}, nil
}
