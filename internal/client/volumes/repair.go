package volumes

import (
	"context"
	"fmt"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
)

// RepairRequest asks for the repair of the volume with a name or an ID.
type RepairRequest struct {
	Word string
	Where
	DiscardLog bool
}

// Repair has a volume's host check its filesystem, and waits for the report.
func (c *Client) Repair(ctx context.Context, request RepairRequest) (d cluster.Disk, repair node.Repair, err error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return d, repair, err
	}
	if d, err = Lookup(c.Cluster.Owner, hosts, request.Word, request.Where); err != nil {
		return d, repair, err
	}
	admin, err := c.Cluster.Admin(ctx, d.Host)
	if err != nil {
		return d, repair, fmt.Errorf("a repair needs the admin API of %s: %w", d.Host.Name, err)
	}
	// The host refuses a volume that a process has open. Only the master knows of a task whose processes it cannot see.
	if d.Hold().Reason == "" {
		if err := c.refuseInUse(ctx, d); err != nil {
			return d, repair, err
		}
	}
	c.say("repairing %s, which goes on if this command ends", Title(d))
	repair, err = admin.Repair(ctx,
		node.RepairRequest{ProviderID: d.GetProviderId().GetValue(), ID: d.VolumeID(), DiscardLog: request.DiscardLog})
	if err != nil {
		err = fmt.Errorf("cannot repair %s: %w", Title(d), err)
	}
	return d, repair, err
}
