package keeper

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

const (
	// publishPatience is longer than a running provider's own, so that the keeper answers only for one that cannot.
	publishPatience = 55 * time.Second
	overdueCheck    = 4 * time.Second
)

// failOverduePublishes answers for a provider that is down. The agent waits for the
// answer without limit, and holds back every launch on the host that needs it.
func (h *hold) failOverduePublishes(ctx context.Context, next uint64, id *mesos.ResourceProviderID) error {
	for {
		if err := backoff.Sleep(ctx, overdueCheck); err != nil {
			return err
		}
		var err error
		if next, err = h.failPublishesFrom(next, id); err != nil {
			return err
		}
	}
}

// failPublishesFrom returns the number of the first event that is not yet overdue.
func (h *hold) failPublishesFrom(number uint64, id *mesos.ResourceProviderID) (uint64, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for ; number <= h.lastNumber; number++ {
		held, open := h.unsettled[number]
		if !open {
			continue
		}
		if time.Since(held.arrived) < publishPatience {
			break
		}
		var event resourceprovider.Event
		if proto.Unmarshal(held.event, &event) != nil || !event.GetPublishResources().GetUuid().Valid() {
			continue
		}
		// Should the provider answer after all, the agent ignores that.
		call, err := proto.Marshal(&resourceprovider.Call{
			Type: resourceprovider.Call_UPDATE_PUBLISH_RESOURCES_STATUS.Enum(), ResourceProviderId: id,
			UpdatePublishResourcesStatus: &resourceprovider.Call_UpdatePublishResourcesStatus{
				Uuid: event.GetPublishResources().
					GetUuid(),
				Status: resourceprovider.Call_UpdatePublishResourcesStatus_FAILED.Enum(),
			},
		})
		if err != nil {
			return number, err
		}
		delete(h.unsettled, number)
		h.calls.push(&Relayed{Number: number, Message: call})
	}
	return number, nil
}
