package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
)

// markLimit keeps the host of an earlier volume from holding up a command on the later one.
const markLimit = 10 * time.Second

func (c *Client) outranked(hosts []*cluster.Host, name string) []cluster.Disk {
	return slices.DeleteFunc(formerlyNamed(c.Cluster.Owner, hosts, name, Where{}), func(d cluster.Disk) bool {
		return !d.Outranked()
	})
}

// supersede gives the earlier volumes of a name the hold that keeps them superseded when the latest goes.
func (c *Client) supersede(ctx context.Context, hosts []*cluster.Host, name string) error {
	var failures []error
	for _, d := range c.outranked(hosts, name) {
		if err := c.markSuperseded(ctx, d); err != nil {
			failures = append(failures, fmt.Errorf("cannot set aside the earlier %s on %s: %w", Title(d), d.Host.Name, err))
		}
	}
	return errors.Join(failures...)
}

func (c *Client) markSuperseded(ctx context.Context, d cluster.Disk) error {
	switch why := unfit(d.Host); {
	case why != "":
		return errors.New("the host " + why)
	case !d.Provider.Advertises():
		return errors.New("its provider is not run by stowage serve")
	}
	ctx, cancel := context.WithTimeout(ctx, markLimit)
	defer cancel()
	_, err := c.request(ctx, d, naming.Hold{Reason: naming.Superseded})
	return err
}

// findUsable is Find for a command that is going to use the volume.
func (c *Client) findUsable(ctx context.Context, hosts []*cluster.Host, name string, where Where) (cluster.Disk, error) {
	d, err := Find(c.Cluster.Owner, hosts, name, where)
	if err == nil {
		// The later volume is the right one whether or not the earlier can be marked now.
		_ = c.supersede(ctx, hosts, name)
	}
	return d, err
}
