package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/devices"
)

func newDeviceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "device",
		Aliases: []string{"devices"},
		Short:   "List, adopt, release, wipe and locate the hosts' disks",
		GroupID: groupHosts,
	}
	cmd.AddCommand(newDeviceListCommand(), newDeviceAdoptCommand(), newDeviceReleaseCommand(), newDeviceZapCommand(),
		newDeviceLightCommand())
	return cmd
}

func newDeviceListCommand() *cobra.Command {
	var flags clientFlags
	var host string
	var wide, refresh bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List block devices, who has claimed each, and why one is not available",
		Example: "  stowage device ls --host node1 --refresh --wide",
		Args:    argsLike(0, 0),
	}
	flags.bindHost(cmd, &host, "list only this host's devices")
	cmd.Flags().BoolVar(&wide, "wide", false, "add the transport, speed, health and lights")
	cmd.Flags().BoolVar(&refresh, "refresh", false, "scan the devices first")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		found, err := devices.List(ctx, call.cluster, host, refresh, call.warn)
		if err != nil {
			return err
		}
		columns := func(left, extra, right []string) []string {
			if wide {
				return slices.Concat(left, extra, right)
			}
			return slices.Concat(left, right)
		}
		header := columns(
			[]string{"HOST", "PATH", "TYPE", "DEVICE ID", "SIZE"},
			[]string{"TRANSPORT", "RPM", "HEALTH", "IDENT", "FAULT"},
			[]string{"AVAILABLE", "CLAIMED BY", "REFRESHED", "REJECT REASONS"})
		return printList(call.printer, found, header, func(d deviceapi.Device) []string {
			available, claimedBy, rpm := "No", "", ""
			if d.Available {
				available = "Yes"
			}
			if d.Claim != nil {
				claimedBy = fmt.Sprintf("%s (%s)", d.ClaimedBy, d.Claim.Use)
			}
			if d.RPM > 0 {
				rpm = strconv.Itoa(d.RPM)
			}
			reasons := strings.Join(d.RejectedReasons, ", ")
			if d.Adoptable {
				reasons += fmt.Sprintf(" (to take it in: stowage device adopt %s %s)", d.Host, d.Path)
			}
			return columns(
				[]string{d.Host, d.Path, deviceType(d), d.ID, size.Format(d.Size)},
				[]string{d.Transport, rpm, d.Health, d.Ident, d.Fault},
				[]string{available, claimedBy, age(d.Refreshed), reasons})
		})
	})
}

// deviceType is in Ceph's words.
func deviceType(d deviceapi.Device) string {
	switch {
	case d.Type != "disk":
		return d.Type
	case d.Rotational:
		return "hdd"
	}
	return "ssd"
}

// commandDevice sends a request to a device's host, and prints the outcome.
func commandDevice[Request devices.Request](
	ctx context.Context,
	call *clientCall,
	hostName, device, route string,
	request Request,
) error {
	host, err := devices.HostOf(ctx, call.cluster, hostName, device)
	if err != nil {
		return err
	}
	outcome, err := devices.Send(ctx, call.cluster, host, route, request)
	if err != nil {
		return err
	}
	return call.printResult(outcome, "%s: %s", host.Name, oneLine(outcome.Message))
}

func newDeviceAdoptCommand() *cobra.Command {
	var flags clientFlags
	var request deviceapi.Adoption
	cmd := &cobra.Command{
		Use:   "adopt HOST DEVICE",
		Short: "Take in a disk that another host claimed, or whose claim was lost, with its volumes",
		Long: `Take in a disk that carries Stowage's label. Its data does not change, and its volumes come
back with their IDs, names and owners. The drive group need not exist any more. Stop any other
machine that can reach the disk first. DEVICE is a kernel name, a path, a link or an ID.`,
		Example: "  stowage device adopt node2 /dev/sdb",
		Args:    argsLike(2, 2),
	}
	cmd.Flags().
		StringVar(&request.Group, "group", "", "the drive group to count it in, which is also a pool's profile (default: the one in its label)")
	cmd.Flags().
		StringVar(&request.Provider, "provider", "", "the provider to offer it (default: the one in its label, else the first with the built-in plugin)")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		host := call.args[0]
		if host == "" {
			return errors.New("HOST is empty")
		}
		request.Device = call.args[1]
		return commandDevice(ctx, call, host, request.Device, deviceapi.AdoptRoute, request)
	})
}

func newDeviceReleaseCommand() *cobra.Command {
	var flags clientFlags
	var host string
	var force bool
	cmd := &cobra.Command{
		Use:   "release [HOST] DEVICE",
		Short: "End the claim on a device that has no volumes",
		Long: `End the claim on a device that has no volumes, and leave it blank. Drive groups leave it
alone until one is applied again. DEVICE is a kernel name, a path, a link or an ID.
Volumes in the trash count: stowage volume rm --purge erases them.`,
		Example: "  stowage device release node1 /dev/sdb",
		Args:    argsLike(1, 2),
	}
	flags.bindHost(cmd, &host, "the device's host")
	cmd.Flags().
		BoolVar(&force, "force", false, "give up the volumes of a device that is missing or cannot serve; nothing is written to it")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		device := call.args[len(call.args)-1]
		if len(call.args) == 2 {
			host = call.args[0]
		}
		return commandDevice(ctx, call, host, device, deviceapi.ReleaseRoute,
			deviceapi.Target{Device: device, Force: force})
	})
}

func newDeviceZapCommand() *cobra.Command {
	var flags clientFlags
	var yes bool
	cmd := &cobra.Command{
		Use:   "zap HOST DEVICE --yes",
		Short: "Wipe a device's signatures and its first and last MiB, so that it can be claimed",
		Long: `Wipe a device's signatures and its first and last MiB. Its data is lost, and a drive group
that selects it claims it at once. A device that is mounted, held, claimed or behind a
volume is refused. DEVICE is a kernel name, a path, a link or, safest, an ID.`,
		Example: "  stowage device zap node1 naa.5000c500a1b2c3d4 --yes",
		Args:    argsLike(2, 2),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "confirm that the device's data may be destroyed")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		host, device := call.args[0], call.args[1]
		if host == "" {
			return errors.New("HOST is empty")
		} else if !yes {
			return fmt.Errorf("this destroys the data on %s of %s: add --yes to go ahead", device, host)
		}
		return commandDevice(ctx, call, host, device, deviceapi.ZapRoute, deviceapi.Target{Device: device})
	})
}

func newDeviceLightCommand() *cobra.Command {
	var flags clientFlags
	var host string
	cmd := &cobra.Command{
		Use:     "light on|off DEVICE [ident|fault]",
		Short:   "Switch the locate or fault light of a device's slot",
		Example: "  stowage device light on naa.5000c500a1b2c3d4\n  stowage device light off sdb fault --host node1",
		Args:    argsLike(2, 3),
	}
	flags.bindHost(cmd, &host, "the device's host, if several have a device of that name")
	return flags.attach(cmd, func(ctx context.Context, call *clientCall) error {
		state, request := call.args[0], deviceapi.Light{Device: call.args[1], Light: deviceapi.Ident}
		if len(call.args) == 3 {
			request.Light = call.args[2]
		}
		if request.On = state == "on"; !request.On && state != "off" {
			return fmt.Errorf("%q is neither on nor off", state)
		}
		return commandDevice(ctx, call, host, request.Device, deviceapi.LightRoute, request)
	})
}
