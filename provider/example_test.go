package provider_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
	"github.com/stowage/stowage/provider"
)

// This offers the storage of a CSI plugin that is already running to the agent on the same host.
func ExampleRun() {
	agent, err := mesos.NewClient("127.0.0.1:5051", nil)
	if err != nil {
		log.Fatal(err)
	}
	const socket = "unix:///run/csi/plugin.sock"
	plugin := csiclient.New(csiclient.Options{Endpoints: csiclient.Endpoints{Controller: socket, Node: socket}})
	defer plugin.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	err = provider.Run(ctx, provider.Config{
		Agent:   agent,
		WorkDir: "/var/lib/mesos",
		Plugin:  plugin,
		Info: &mesos.ResourceProviderInfo{
			Type: new("org.apache.mesos.rp.local.storage"),
			Name: new("example"),
			Storage: &mesos.ResourceProviderInfo_Storage{
				Plugin: &mesos.CSIPluginInfo{Type: new("com.example.csi"), Name: new("default")},
			},
		},
		Profiles: map[string]profiles.Profile{"default": {Capability: &mesos.VolumeCapability{
			AccessType: &mesos.VolumeCapability_Mount{Mount: &mesos.VolumeCapability_MountVolume{}},
			AccessMode: &mesos.VolumeCapability_AccessMode{
				Mode: mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER.Enum(),
			},
		}}},
	})
	log.Print("the provider stopped: ", err)
}
