package e2e

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
	"github.com/stowage/stowage/provider"
)

// The test's own process takes over from stowage serve, with only what another module can import.
func TestAnotherProgramRunsAProvider(t *testing.T) {
	t.Parallel()
	h := hostOf(t, testcluster.Start(t, testcluster.Options{OwnServe: true}))
	node := h.Nodes[0]
	h.Stowage("volume", "create", "old", "--size", "16MiB")
	h.write("old", "precious")
	info := node.Providers()[0].GetResourceProviderInfo()
	info.Id, info.Attributes = nil, nil
	node.StopProvider()

	sockets, err := filepath.Glob(
		filepath.Join(h.dir.Plugin(info.GetStorage().GetPlugin()), "containers", "*", "endpoint", "endpoint.sock"))
	if err != nil || len(sockets) != 1 {
		t.Fatalf("the plugin's sockets are %q, %v", sockets, err)
	}
	socket, err := filepath.EvalSymlinks(sockets[0])
	h.check(err)
	plugin := csiclient.New(
		csiclient.Options{Endpoints: csiclient.Endpoints{Controller: "unix://" + socket, Node: "unix://" + socket}})
	defer plugin.Close()
	agent, err := mesos.NewClient(node.URL, nil)
	h.check(err)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		ended <- provider.Run(ctx, provider.Config{
			Info: info, Agent: agent, WorkDir: node.WorkDir, Plugin: plugin, Log: &logrus.Logger{Out: io.Discard},
			Profiles: map[string]profiles.Profile{"default": {Capability: &mesos.VolumeCapability{
				AccessType: &mesos.VolumeCapability_Mount{Mount: &mesos.VolumeCapability_MountVolume{}},
				AccessMode: &mesos.VolumeCapability_AccessMode{Mode: mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER.Enum()},
			}}},
		})
	}()
	h.Eventually("the provider", func() bool { return len(node.Providers()) == 1 })
	h.Stowage("volume", "create", "new", "--size", "16MiB")
	if got := h.Stowage("run",
		"-v", "old:old", "-v", "new:new", "--", "sh", "-c", "cp old/f new/ && cat new/f"); got != "precious\n" {
		t.Errorf("the task read %q", got)
	}
	if stop(); !errors.Is(<-ended, context.Canceled) {
		t.Error("Run did not return its context's error")
	}
}
