package volumes

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// step is one operation on a disk, which must be offered to role.
type step struct {
	disk  cluster.Disk
	role  string
	build func(offered *mesos.Resource) *mesos.Offer_Operation
	// prepare, if set, runs first, in the command's turn. A step without build is only that, and needs no disk.
	prepare func(context.Context) error
	// contested is set for a disk that is not yet the command's own.
	contested bool
	// unshared keeps another command from taking the step, since an order cannot describe it.
	unshared bool
	// goal is what a contested part of a pool is to become.
	goal framework.Goal
}

func (c *Client) naming(d cluster.Disk, name string) *step {
	owner := c.Cluster.Owner
	return &step{
		disk:      d,
		role:      owner.NamingRole(d.Resource),
		contested: true,
		build: func(r *mesos.Resource) *mesos.Offer_Operation {
			return owner.Name(r, name, time.Now())
		},
	}
}

func (c *Client) advancing(d cluster.Disk, goal framework.Goal) *step {
	return &step{
		disk:  d,
		role:  d.LastReservation().GetRole(),
		build: func(r *mesos.Resource) *mesos.Offer_Operation { return c.Cluster.Owner.Advance(r, goal) },
	}
}

func retreating(d cluster.Disk) *step {
	return &step{disk: d, role: d.LastReservation().GetRole(), build: framework.Retreat}
}

// OperationError is the refusal of an operation by the provider, its plugin or the master.
type OperationError struct {
	Type    mesos.Offer_Operation_Type
	Host    string
	Message string
}

func (e *OperationError) Error() string {
	return fmt.Sprintf("%s failed on %s: %s", e.Type, e.Host, e.Message)
}

var activities = map[mesos.Offer_Operation_Type]string{
	mesos.Offer_Operation_RESERVE:      "reserving the name",
	mesos.Offer_Operation_CREATE_DISK:  "creating the disk",
	mesos.Offer_Operation_CREATE:       "making the volume persistent",
	mesos.Offer_Operation_DESTROY:      "erasing the volume",
	mesos.Offer_Operation_DESTROY_DISK: "deleting the disk",
	mesos.Offer_Operation_UNRESERVE:    "releasing the name",
}

// take carries out a step. It returns errReplan if the step is worth another try.
func (e *errand) take(ctx context.Context, b *bidder, s *step) error {
	if s.contested {
		return e.contest(ctx, b, s)
	}
	offers, err := e.offersFor(ctx, b, s)
	if err != nil {
		return err
	}
	op := s.operation()
	result, err := e.operate(ctx, b, s.disk.Host, offers, []*mesos.Offer_Operation{op}, math.MaxInt)
	if err != nil {
		return err
	}
	return result.verdict(op)
}

func (s *step) operation() *mesos.Offer_Operation {
	return commandOperation(s.build(s.disk.AllocatedTo(s.role)))
}

func (e *errand) offersFor(ctx context.Context, b *bidder, s *step) (holding, error) {
	e.say("waiting for an offer of %s on %s", s.disk.Describe(), s.disk.Host.Name)
	return b.acquire(ctx, s.disk.Host, s.role, s.disk.Resource)
}
