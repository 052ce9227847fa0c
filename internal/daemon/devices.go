package daemon

import (
	"net/http"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/config"
)

// DeviceOptions are the flags of device discovery.
type DeviceOptions struct{}

// Bind adds the flags.
func (o *DeviceOptions) Bind(*cobra.Command) {}

// Check refuses bad flags before anything starts.
func (o *DeviceOptions) Check() error { return nil }

type devices struct{}

func (d *daemon) startDevices(*http.ServeMux) error { return nil }

func (d *daemon) deviceProblems() []string { return nil }

func (d *daemon) pluginEnv(config.Config) map[string]string { return nil }
