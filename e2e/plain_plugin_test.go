package e2e

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// plainPlugin has only the calls that CSI requires, and makes and deletes volumes. Each is a directory, linked to its target.
type plainPlugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer
	dir string
}

func (*plainPlugin) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (*plainPlugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: "plain", VendorVersion: "1"}, nil
}

func (*plainPlugin) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	controller := &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}
	return &csi.GetPluginCapabilitiesResponse{
		Capabilities: []*csi.PluginCapability{{Type: &csi.PluginCapability_Service_{Service: controller}}},
	}, nil
}

func (*plainPlugin) ControllerGetCapabilities(
	context.Context,
	*csi.ControllerGetCapabilitiesRequest,
) (*csi.ControllerGetCapabilitiesResponse, error) {
	creates := &csi.ControllerServiceCapability_RPC{Type: csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME}
	return &csi.ControllerGetCapabilitiesResponse{
		Capabilities: []*csi.ControllerServiceCapability{{Type: &csi.ControllerServiceCapability_Rpc{Rpc: creates}}},
	}, nil
}

func (*plainPlugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (p *plainPlugin) CreateVolume(_ context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: r.GetName()}}, os.MkdirAll(filepath.Join(p.dir, r.GetName()), 0o755)
}

func (p *plainPlugin) DeleteVolume(_ context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, os.RemoveAll(filepath.Join(p.dir, r.GetVolumeId()))
}

func (p *plainPlugin) ValidateVolumeCapabilities(
	_ context.Context,
	r *csi.ValidateVolumeCapabilitiesRequest,
) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if _, err := os.Stat(filepath.Join(p.dir, r.GetVolumeId())); err != nil {
		return nil, status.Error(codes.NotFound, "no such directory")
	}
	confirmed := &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.GetVolumeCapabilities()}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: confirmed}, nil
}

func (p *plainPlugin) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	_ = os.Remove(r.GetTargetPath())
	return &csi.NodePublishVolumeResponse{}, os.Symlink(filepath.Join(p.dir, r.GetVolumeId()), r.GetTargetPath())
}

func (*plainPlugin) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := os.Remove(r.GetTargetPath()); !errors.Is(err, fs.ErrNotExist) && err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func TestAPluginThatNeitherListsNorMeasuresCanBeUsed(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Capacity: "16MiB"})
	plugin, socket := &plainPlugin{dir: filepath.Join(c.Dir, "plain")}, filepath.Join(c.Dir, "plain.sock")
	testenv.Must(t, os.MkdirAll(filepath.Join(plugin.dir, "old"), 0o755))
	testenv.Must(t, os.WriteFile(filepath.Join(plugin.dir, "old", "f"), []byte("from before\n"), 0o644))
	listener, err := unixsock.Listen(socket)
	testenv.Must(t, err)
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, plugin)
	csi.RegisterControllerServer(server, plugin)
	csi.RegisterNodeServer(server, plugin)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	configure := func(extra string) {
		config := fmt.Sprintf(`{%s "type": "org.apache.mesos.rp.local.storage", "name": "plain", "storage": {"plugin": {
			"type": "io.stowage.local", "name": "plain", "endpoints": [
				{"csi_service": "CONTROLLER_SERVICE", "endpoint": "unix://%s"},
				{"csi_service": "NODE_SERVICE", "endpoint": "unix://%[2]s"}]}}}`, extra, socket)
		testenv.Must(t, os.WriteFile(filepath.Join(c.Nodes[0].ConfigDir, "plain.json"), []byte(config), 0o644))
	}
	configure("")
	c.Eventually("the hint", func() bool { return strings.Contains(c.Try("status").Stdout, "give one with capacity") })
	configure(`"capacity": "100MiB",`)
	c.awaitFree(100 * mib)
	c.Stowage("volume", "create", "made", "--size", "40MiB")
	c.fails("20MiB is missing", "volume", "create", "more", "--size", "80MiB")
	c.fails("its CSI plugin cannot take snapshots", "snapshot", "create", "made", "--provider", "plain")
	c.fails("its CSI plugin cannot grow volumes", "volume", "resize", "made", "41MiB")

	c.fails("no such directory", "volume", "import", "found", "typo")
	c.Stowage("volume", "import", "found", "old")
	c.wantHolding("found", "from before")
	c.fails(`is called "found" already`, "volume", "import", "again", "old")
	c.Stowage("volume", "rm", "--purge", "made")
	c.awaitFree(100 * mib)
}
