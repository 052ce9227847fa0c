package engine

import (
	"net/http"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

func TestMessagesThatWouldAbortMesosAreRefused(t *testing.T) {
	type update = resourceprovider.Call_UpdateOperationStatus
	status := func(spoil func(c *creating, u *update)) func(*creating) error {
		return func(c *creating) error {
			u := c.p.outcome(c.apply, finished, c.made)
			spoil(c, u)
			return c.p.update(u)
		}
	}
	listing := func(spoil func(c *creating, op *mesos.Operation)) func(*creating) error {
		return func(c *creating) error {
			op := c.p.listed(c.apply)
			spoil(c, op)
			return c.p.state(list(c.p.pool(1024)), op)
		}
	}
	publishing := func(spoil func(volume *mesos.Resource)) func(*creating) error {
		return func(c *creating) error {
			volume := c.p.volume("v")
			spoil(volume)
			must(c.t, c.p.state(list(volume)))
			c.s.launch(c.s.offer(), command("task", "true", volume))
			_, err := c.p.answerPublish(resourceprovider.Call_UpdatePublishResourcesStatus_OK)
			c.s.taskStatus(mesos.TaskState_TASK_FAILED)
			return err
		}
	}
	for name, test := range map[string]struct {
		kind hazard
		send func(*creating) error
	}{
		"role in the total": {oldReservationFormat, func(c *creating) error { return c.p.state(list(withBothFormats(c.p.pool(1024)))) }},
		"role * in the total": {oldReservationFormat, func(c *creating) error {
			return c.p.state(list(withBothFormats(unreserved(c.p.pool(1024)))))
		}},
		"role in a result":                {oldReservationFormat, status(func(c *creating, u *update) { u.Status.ConvertedResources[0] = withOldFormat(c.made) })},
		"role in an operation":            {oldReservationFormat, listing(func(_ *creating, op *mesos.Operation) { op.Info.CreateDisk.Source.Role = new(role) })},
		"latest status without provider":  {foreignLatestStatus, status(func(_ *creating, u *update) { u.LatestStatus.ResourceProviderId = nil })},
		"latest status of other provider": {foreignLatestStatus, status(func(c *creating, u *update) { u.LatestStatus.ResourceProviderId = c.provider().info.Id })},
		"empty operation UUID":            {invalidUUID, status(func(_ *creating, u *update) { u.OperationUuid = &mesos.UUID{Value: []byte{}} })},
		"all-zero listed UUID":            {invalidUUID, listing(func(_ *creating, op *mesos.Operation) { op.Uuid.Value = make([]byte, 16) })},
		"listed launch":                   {unusableOperation, listing(func(_ *creating, op *mesos.Operation) { op.Info.Type = mesos.Offer_Operation_LAUNCH.Enum() })},
		"listed without resources":        {unusableOperation, listing(func(_ *creating, op *mesos.Operation) { op.Info.CreateDisk = nil })},
		"listed for an absent provider": {unusableOperation, listing(func(_ *creating, op *mesos.Operation) {
			op.Info.CreateDisk.Source.ProviderId.Value = new("absent")
		})},
		"second stream":       {secondSubscription, func(c *creating) error { _, err := c.dialProvider(c.p.info); return err }},
		"status before state": {statusBeforeState, status(func(c *creating, _ *update) { c.resubscribe() })},
		"source left out":     {finishedWithoutSource, status(func(c *creating, _ *update) { must(c.t, c.p.state(nil)) })},
		"ended without statuses": {terminalWithoutStatuses, listing(func(_ *creating, op *mesos.Operation) {
			op.LatestStatus.State = mesos.OperationState_OPERATION_DROPPED.Enum()
		})},
		"published BLOCK":           {unusableVolume, publishing(func(r *mesos.Resource) { r.Source().Type = mesos.Resource_DiskInfo_Source_BLOCK.Enum() })},
		"published RAW":             {unusableVolume, publishing(func(r *mesos.Resource) { r.Source().Type = mesos.Resource_DiskInfo_Source_RAW.Enum() })},
		"published unreserved":      {unusableVolume, publishing(func(r *mesos.Resource) { r.Reservations = nil })},
		"published with a bad name": {unusableVolume, publishing(func(r *mesos.Resource) { r.Disk.Persistence.Id = new("..") })},
		"published without root":    {unusableVolume, publishing(func(r *mesos.Resource) { r.Source().Mount = nil })},
		"stale snapshot": {unknownPendingOperation, listing(func(c *creating, _ *mesos.Operation) {
			must(c.t, c.p.update(c.p.outcome(c.apply, finished, c.made)))
			must(c.t, c.s.acknowledge(c.s.operationStatus(finished)))
		})},
		"no agent":      {wrongAgent, listing(func(_ *creating, op *mesos.Operation) { op.AgentId = nil })},
		"other agent":   {wrongAgent, listing(func(_ *creating, op *mesos.Operation) { op.AgentId.Value = new("other") })},
		"no framework":  {pendingWithoutFramework, listing(func(_ *creating, op *mesos.Operation) { op.FrameworkId = nil })},
		"no allocation": {pendingWithoutAllocation, listing(func(_ *creating, op *mesos.Operation) { op.Info.CreateDisk.Source.AllocationInfo = nil })},
		"unallocated result": {conversionWithoutAllocation, status(func(c *creating, u *update) {
			u.LatestStatus.ConvertedResources = list(c.made.Unallocated())
		})},
		"results for two roles": {conversionWithoutAllocation, status(func(c *creating, u *update) {
			u.LatestStatus.ConvertedResources = list(c.p.disk("a", 32).AllocatedTo(role), c.p.disk("b", 32).AllocatedTo("other"))
		})},
		"smaller result": {conversionOfOtherSize, status(func(c *creating, u *update) {
			u.LatestStatus.ConvertedResources = list(c.p.disk("v", 63).AllocatedTo(role))
		})},
		"total without source": {totalWithoutPendingSource, func(c *creating) error { return c.p.state(list(c.p.pool(63)), c.p.listed(c.apply)) }},
		"source converted while pending": {totalWithoutPendingSource, func(c *creating) error {
			return c.p.state(list(c.made.Unallocated()), c.p.listed(c.apply))
		}},
		"one UUID, two providers": {operationOfOtherProvider, func(c *creating) error {
			other, op := c.provider(), c.p.listed(c.apply)
			op.Info.CreateDisk.Source.ProviderId = other.info.Id
			return other.state(list(other.pool(1024)), op)
		}},
		"first total counted already": {resourcesCountedTwice, func(c *creating) error { return c.provider().state(list(c.p.pool(1024))) }},
		"acknowledgement without provider": {acknowledgementWithoutProvider, func(c *creating) error {
			must(c.t, c.p.update(c.p.outcome(c.apply, finished, c.made)))
			status := c.s.operationStatus(finished)
			status.ResourceProviderId = nil
			return c.s.acknowledge(status)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, r *rig) {
				c := r.creating()
				wantStatus(t, test.send(&c), http.StatusBadRequest)
				if metrics := r.Metrics(); metrics[RefusedMetric] != 1 ||
					metrics[RefusedMetric+"/"+string(test.kind)] != 1 {
					t.Errorf("want one %s, got %v", test.kind, metrics)
				}
				if entry := r.logs.LastEntry(); entry.Level != logrus.ErrorLevel || entry.Data["kind"] != test.kind {
					t.Errorf("the last log entry is %s %q", entry.Level, entry.Message)
				}
			})
		})
	}
}
