// Package devices does what the device, host and drive group commands ask for, through the hosts' admin APIs.
package devices

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/client/cluster"
)

// ask returns what each host has, or why it did not say.
func ask(
	ctx context.Context,
	c *cluster.Cluster,
	hosts []*cluster.Host,
	refresh bool,
) []cluster.Answer[[]deviceapi.Device] {
	return cluster.Ask(
		ctx,
		c,
		hosts,
		func(ctx context.Context, client *node.Client) (devices []deviceapi.Device, err error) {
			if refresh {
				err = client.Do(ctx, http.MethodPost, deviceapi.RefreshRoute, nil, &devices)
			} else {
				err = client.Get(ctx, deviceapi.DevicesRoute, &devices)
			}
			return devices, err
		},
	)
}

// List returns the devices of the named host, which must answer, or else of all hosts that do.
func List(
	ctx context.Context,
	c *cluster.Cluster,
	host string,
	refresh bool,
	warn cluster.Warn,
) ([]deviceapi.Device, error) {
	hosts, err := c.HostsNamed(ctx, host)
	if err != nil {
		return nil, err
	}
	var devices []deviceapi.Device
	for _, answer := range ask(ctx, c, hosts, refresh) {
		if answer.Err != nil && host != "" {
			return nil, fmt.Errorf("%s: %w", answer.Host.Name, answer.Err)
		} else if answer.Err != nil {
			warn("%s did not answer: %v", answer.Host.Name, answer.Err)
		}
		for _, d := range answer.Value {
			d.Host = answer.Host.Name
			devices = append(devices, d)
		}
	}
	return devices, nil
}

// HostOf returns the named host or, with no name, the one host that has the device.
func HostOf(ctx context.Context, c *cluster.Cluster, name, device string) (*cluster.Host, error) {
	hosts, err := c.HostsNamed(ctx, name)
	if err != nil {
		return nil, err
	} else if len(hosts) == 1 {
		return hosts[0], nil
	}
	var holder *cluster.Host
	for _, answer := range ask(ctx, c, hosts, false) {
		// Do not guess while a host is silent, since it may also have a device with a name like sdb.
		if answer.Err != nil && len(answer.Host.Providers) > 0 {
			return nil, fmt.Errorf("name the device's host, since %s did not answer: %w", answer.Host.Name, answer.Err)
		}
		if !slices.ContainsFunc(answer.Value, func(d deviceapi.Device) bool { return d.Facts().Named(device) }) {
			continue
		} else if holder != nil {
			return nil, fmt.Errorf("both %s and %s have a device %s: name the host", holder.Name, answer.Host.Name, device)
		}
		holder = answer.Host
	}
	if holder == nil {
		return nil, fmt.Errorf("no host has a device %q; see stowage device ls", device)
	}
	return holder, nil
}

// Request is what a host can be asked to do with a device.
type Request interface {
	deviceapi.Target | deviceapi.Adoption | deviceapi.Light
}

// Send makes a request to one of deviceapi's routes.
func Send[R Request](
	ctx context.Context,
	c *cluster.Cluster,
	host *cluster.Host,
	route string,
	request R,
) (deviceapi.Outcome, error) {
	var outcome deviceapi.Outcome
	err := post(ctx, c, host, route, request, &outcome)
	return outcome, err
}

// post sends a request to one host. If the host refuses, the error is its message without the HTTP status.
func post[Body, Reply any](
	ctx context.Context,
	c *cluster.Cluster,
	host *cluster.Host,
	route string,
	request Body,
	reply *Reply,
) error {
	client, err := c.Admin(ctx, host)
	if err == nil {
		err = client.Do(ctx, http.MethodPost, route, request, reply)
	}
	if refusal, ok := errors.AsType[*node.StatusError](err); ok && !cluster.Denied(err) {
		err = errors.New(refusal.Message)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", host.Name, err)
	}
	return nil
}
