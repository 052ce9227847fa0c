package framework

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

// HoldRetry is how long to wait before sending a hold again that the master accepted but does not
// show. It may have crossed an update from the provider. The agent then has it applied until the
// provider's next update, and would abort on a second one.
const HoldRetry = 5 * time.Second

// Hold returns the operator call that adds a hold to a volume. The master takes the volume out of
// any offer. It answers 409 while a task uses the volume, unless that is shared.
func (o Owner) Hold(agent *mesos.AgentID, volume *mesos.Resource, hold naming.Hold) *masterpb.Call {
	source := volume.Unallocated()
	held := hold.On(source, rand.Uint64()) //nolint:gosec // The role must be unused, not secret.
	held.LastReservation().Principal = o.principal()
	return &masterpb.Call{
		Type: masterpb.Call_RESERVE_RESOURCES.Enum(),
		ReserveResources: &masterpb.Call_ReserveResources{
			AgentId: agent, Source: []*mesos.Resource{source}, Resources: []*mesos.Resource{held},
		},
	}
}

// Superseded reports whether one of the volume's namesakes is complete and got the name later.
// The volume must then never be chosen, and should be given a hold that says so.
func Superseded(volume *mesos.Resource, namesakes []*mesos.Resource) bool {
	return slices.ContainsFunc(namesakes, func(other *mesos.Resource) bool {
		return StageOf(other) == Complete && naming.HoldOf(other).Reason != naming.Filling &&
			naming.NamedAt(other).After(naming.NamedAt(volume))
	})
}
