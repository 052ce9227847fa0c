package csiclient

import (
	"context"

	"github.com/stowage/stowage/csiclient/maintenancepb"
)

// MaintainsKey is the key of the manifest by which a plugin promises the calls of package maintenancepb.
const MaintainsKey = "stowage.io/maintains"

// Repair runs the checker of an unpublished volume's filesystem, for as long as that takes.
func (c *Client) Repair(ctx context.Context, id string, discardLog bool) (*maintenancepb.RepairResponse, error) {
	p, err := c.plugin(ctx)
	if err != nil {
		return nil, err
	}
	reply := &maintenancepb.RepairResponse{}
	repair := call{method: maintenancepb.RepairMethod, lane: maintaining, volume: id}
	return reply, c.send(ctx, p.node, repair, &maintenancepb.RepairRequest{VolumeId: id, DiscardLog: discardLog}, reply)
}

// Erase empties an unpublished volume, whatever the state of its filesystem.
func (c *Client) Erase(ctx context.Context, id string) error {
	p, err := c.plugin(ctx)
	if err != nil {
		return err
	}
	erase := call{method: maintenancepb.EraseMethod, lane: maintaining, volume: id}
	return c.send(ctx, p.node, erase, &maintenancepb.EraseRequest{VolumeId: id}, &maintenancepb.EraseResponse{})
}
