package worker

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/internal/spec/drivegroup"
	"github.com/stowage/stowage/internal/spec/placement"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/device"
	"github.com/stowage/stowage/internal/storage/plugin"
	"github.com/stowage/stowage/internal/storage/pooldir"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
	"github.com/stowage/stowage/provider"
)

// DeviceOptions are the flags of device discovery.
type DeviceOptions struct {
	Scope    string
	Interval time.Duration
}

// Bind adds the flags.
func (o *DeviceOptions) Bind(cmd *cobra.Command) {
	cmd.Flags().
		StringVar(&o.Scope, "device-scope", "", "see only the block devices whose kernel names match this `regexp` (default: all but loop devices)")
	cmd.Flags().
		DurationVar(&o.Interval, "discover-interval", time.Hour, "time between scans of the block devices; 0 leaves them to kernel events and --refresh")
}

// Check refuses bad flags before anything starts.
func (o *DeviceOptions) Check() error {
	if err := drivegroup.VetNameFilter(o.Scope); err != nil {
		return fmt.Errorf("--device-scope: %w", err)
	}
	if o.Interval < 0 {
		return fmt.Errorf("--discover-interval %s is negative; 0 turns periodic scans off", o.Interval)
	}
	return nil
}

type devices struct{ *device.Manager }

func (d *daemon) deviceDir() string { return filepath.Join(d.WorkDir.State(), "devices") }

func (d *daemon) startDevices(mux *http.ServeMux) (err error) {
	closeStore := func() {}
	settings := device.Config{
		Dir:      d.deviceDir(),
		MountDir: d.WorkDir.Pools(),
		Interval: d.Devices.Interval,
		Host:     deviceHost{d},
		Log:      d.Log,
	}
	settings.OpenStore = func() (*checkpoint.Store, error) {
		if err := durable.MkdirAll(d.deviceDir(), 0o700); err != nil {
			return nil, err
		}
		store, closer, err := d.openStore(d.lifetime, filepath.Join(d.deviceDir(), "state.db"))
		if err == nil {
			closeStore = closer
		}
		return store, err
	}
	if d.Devices.Scope != "" {
		if settings.Scope, err = regexp.Compile(d.Devices.Scope); err != nil {
			return err
		}
	}
	d.devices.Manager = device.New(d.lifetime, settings)
	d.devices.Routes(mux)
	d.tasks.Go(func() {
		defer closeStore()
		d.devices.Run()
	})
	return nil
}

// deviceProblems tells of the host's devices, and of the profiles that the built-in plugin cannot honour.
func (d *daemon) deviceProblems() []string {
	var problems []string
	for _, i := range d.running() {
		selected, _ := d.catalog.For(i.config.Info)
		for name, profile := range selected {
			if err := plugin.CheckProfile(profile); err != nil && hasLocalPlugin(i.config) {
				problems = append(problems, fmt.Sprintf("profile %q: %v", name, err))
			}
		}
	}
	slices.Sort(problems)
	return append(slices.Compact(problems), d.devices.Problems()...)
}

func hasLocalPlugin(c providerconfig.Config) bool {
	return c.Info.GetStorage().GetPlugin().GetType() == plugin.Name
}

func (d *daemon) pluginEnv(c providerconfig.Config) map[string]string {
	if !hasLocalPlugin(c) {
		return nil
	}
	return map[string]string{
		plugin.ClaimsVariable:     string(device.ClaimsDir(d.deviceDir(), c.Key())),
		plugin.KnownPoolsVariable: string(pooldir.RegistryIn(d.WorkDir.State())),
	}
}

// deviceHost is the daemon as the device manager sees it.
type deviceHost struct{ d *daemon }

func (h deviceHost) Identity(ctx context.Context) (names, labels []string, err error) {
	client, err := h.d.operatorClient()
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	info, err := provider.AgentAPI{Client: client}.Info(ctx)
	names = []string{info.GetHostname(), fmt.Sprintf("%s:%d", info.GetHostname(), info.GetPort())}
	return names, placement.AttributeLabels(info.GetAttributes()), err
}

func (h deviceHost) Providers() (providers []device.Provider) {
	// While the configs are being read, the list would be short.
	h.d.scanning.Lock()
	defer h.d.scanning.Unlock()
	for _, i := range h.d.running() {
		if hasLocalPlugin(i.config) && !i.isLeaving() {
			providers = append(providers, device.Provider{Key: i.config.Key(), Name: i.config.Info.GetName()})
		}
	}
	return providers
}

func groupProfile(group string) profiles.Profile {
	return profiles.Profile{
		Capability: &mesos.VolumeCapability{
			AccessType: &mesos.VolumeCapability_Mount{Mount: &mesos.VolumeCapability_MountVolume{}},
			AccessMode: &mesos.VolumeCapability_AccessMode{
				Mode: mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER.Enum(),
			},
		},
		Parameters: map[string]string{claim.GroupParameter: group},
	}
}

func (h deviceHost) CheckProfile(group string) error {
	if other, taken := h.d.catalog.All()[group]; taken && !other.Equal(groupProfile(group)) {
		return fmt.Errorf(
			"a pool group adds a profile of its own name, and there is already a profile %q: choose another name",
			group)
	}
	return nil
}

func (h deviceHost) DefineProfiles(groups []string) error {
	matrix := profiles.Matrix{}
	for _, group := range groups {
		matrix[group] = profiles.Definition{Profile: groupProfile(group), PluginType: plugin.Name}
	}
	return h.d.catalog.Define("drive groups", matrix)
}

func (h deviceHost) Reconcile() { h.d.reconcile() }
