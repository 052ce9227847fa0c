package keeper

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

func TestAPublishThatNoProviderAnswersFailsWithinAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, id := newHold(), &mesos.ResourceProviderID{Value: new("provider-1")}
		go func() { _ = h.failOverduePublishes(t.Context(), 1, id) }()
		var count uint64
		deliver := func(event *resourceprovider.Event) {
			encoded, err := proto.Marshal(event)
			if err != nil {
				t.Fatal(err)
			}
			count++
			h.deliver(count, encoded)
		}
		publish := func(uuid *mesos.UUID) *mesos.UUID {
			deliver(&resourceprovider.Event{
				Type:             resourceprovider.Event_PUBLISH_RESOURCES.Enum(),
				PublishResources: &resourceprovider.Event_PublishResources{Uuid: uuid},
			})
			return uuid
		}
		expectFailure := func(uuid *mesos.UUID, asked time.Time) {
			t.Helper()
			calls, err := h.calls.take(t.Context())
			var call resourceprovider.Call
			if err != nil || len(calls) != 1 || proto.Unmarshal(calls[0].GetMessage(), &call) != nil {
				t.Fatalf("got %d calls, and %v", len(calls), err)
			}
			answer := call.GetUpdatePublishResourcesStatus()
			if !proto.Equal(answer.GetUuid(), uuid) ||
				answer.GetStatus() != resourceprovider.Call_UpdatePublishResourcesStatus_FAILED ||
				!proto.Equal(call.GetResourceProviderId(), id) {
				t.Errorf("the call is %v", &call)
			}
			if waited := time.Since(asked); waited <= 50*time.Second || waited >= time.Minute {
				t.Errorf("it came after %v", waited)
			}
		}

		deliver(&resourceprovider.Event{Type: resourceprovider.Event_APPLY_OPERATION.Enum()})
		publish(&mesos.UUID{Value: []byte("short")})
		publish(mesos.NewUUID())
		h.accept(&Frame{Type: Frame_SEND, Relayed: []*Relayed{{Number: 3}}})
		_, _ = h.calls.take(t.Context())
		first, firstAsked := publish(mesos.NewUUID()), time.Now()
		time.Sleep(30 * time.Second)
		second, secondAsked := publish(mesos.NewUUID()), time.Now()

		expectFailure(first, firstAsked)
		expectFailure(second, secondAsked)
		h.mu.Lock()
		defer h.mu.Unlock()
		if kept := slices.Sorted(maps.Keys(h.unsettled)); !slices.Equal(kept, []uint64{1, 2}) {
			t.Errorf("the next worker would get the events %v", kept)
		}
	})
}
