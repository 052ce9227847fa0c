package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/devicecgroup"
	"github.com/stowage/stowage/internal/storage/plugin"
	"github.com/stowage/stowage/internal/storage/pooldir"
)

type pluginFlags struct {
	pool, endpoint, claims, knownPools, volumeGroup string
	capacity                                        size.Bytes
	directories                                     bool
	log                                             logFlags
}

func newPluginCommand() *cobra.Command {
	var flags pluginFlags
	cmd := &cobra.Command{
		Use:     "plugin --pool DIR",
		GroupID: groupDaemons,
		Short:   "Run the built-in CSI plugin for local storage",
		Long: `Run the built-in CSI plugin, io.stowage.local. Each volume is a preallocated image in the pool's
directory, on a loop device, so its size is enforced. With --volume-group it is a logical volume
instead. Without root, volumes are plain directories and sizes are not enforced.`,
		Example: "  stowage plugin --pool /var/lib/stowage/pool --capacity 100GiB --endpoint unix:///run/stowage/csi.sock",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return flags.run(cmd) },
	}
	cmd.Flags().StringVar(&flags.pool, "pool", "", "directory for the volumes and their records")
	cmd.Flags().
		Var(&flags.capacity, "capacity", "how much the volumes may take in all; it is remembered (default: four fifths of the space that is free at the first start)")
	cmd.Flags().
		StringVar(&flags.volumeGroup, "volume-group", "", "existing LVM volume group to make new volumes in, up to --capacity; it is remembered")
	cmd.Flags().StringVar(&flags.endpoint, "endpoint", "", "socket to serve on, as unix://PATH (default: $CSI_ENDPOINT)")
	cmd.Flags().
		StringVar(&flags.claims, "claims", "", "directory of the device claims to serve (default: $"+plugin.ClaimsVariable+", which stowage serve sets)")
	cmd.Flags().
		StringVar(&flags.knownPools, "known-pools", "", "directory, on another disk than the pool, in which to note that the pool exists (default: $"+plugin.KnownPoolsVariable+", which stowage serve sets)")
	cmd.Flags().
		BoolVar(&flags.directories, "directories", false, "make plain directories even as root, where loop devices are unusable; sizes are not enforced")
	flags.log.bind(cmd)
	return cmd
}

func (f *pluginFlags) run(cmd *cobra.Command) error {
	endpoint := cmp.Or(f.endpoint, os.Getenv("CSI_ENDPOINT"))
	socket := strings.TrimPrefix(endpoint, "unix://")
	switch {
	case f.pool == "":
		return errors.New("--pool is missing: name a directory for the volumes")
	case endpoint == "":
		return errors.New("no endpoint: pass --endpoint unix://PATH, or set CSI_ENDPOINT")
	case socket == "" || socket == endpoint && !strings.HasPrefix(socket, "/"):
		return fmt.Errorf("endpoint %q: use unix://PATH", endpoint)
	case cmd.Flags().Changed("volume-group") && f.volumeGroup == "":
		return errors.New("--volume-group is empty: vgs lists the names")
	case cmd.Flags().Changed("capacity") && f.capacity < 1<<20:
		return errors.New("--capacity is less than 1MiB")
	}
	log, err := f.log.logger(cmd)
	if err != nil {
		return err
	}
	// Without root the plugin makes plain directories, and needs no device.
	if os.Geteuid() == 0 {
		if cgroup, err := devicecgroup.Leave(); err != nil && !f.directories {
			return err
		} else if cgroup != "" {
			log.WithField("cgroup", cgroup).Info("Left the container's device cgroup, to use loop devices and disks")
		}
	}
	return plugin.Run(cmd.Context(), socket, plugin.Config{
		Pool:        f.pool,
		Capacity:    int64(f.capacity),
		Directories: f.directories,
		VolumeGroup: f.volumeGroup,
		Claims:      claim.Dir(cmp.Or(f.claims, os.Getenv(plugin.ClaimsVariable))),
		KnownPools:  pooldir.Registry(cmp.Or(f.knownPools, os.Getenv(plugin.KnownPoolsVariable))),
		Log:         log,
	})
}
