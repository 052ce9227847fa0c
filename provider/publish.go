package provider

import (
	"errors"
	"fmt"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// publishPatience ends before the minute that an agent gives an executor to register.
const publishPatience = 50 * time.Second

// publication is one PUBLISH_RESOURCES, which gets one answer for all of its volumes.
type publication struct {
	deadline time.Time
	waiting  int
	err      error
	progress turn.Signal
}

func (pub *publication) done(err error) {
	if pub.err == nil {
		pub.err = err
	}
	if pub.waiting--; pub.decided() {
		pub.progress.Broadcast()
	}
}

func (pub *publication) decided() bool { return pub.waiting == 0 || pub.err != nil }

func (p *Provider) publish(s *session, event *resourceprovider.Event_PublishResources, number uint64) {
	if !event.GetUuid().Valid() {
		p.send(s, nil, number)
		return
	}
	pub := &publication{deadline: p.run.Now().Add(publishPatience), waiting: len(event.GetResources())}
	for _, r := range event.GetResources() {
		p.lanes.enter(&ticket{
			lanes:  lanesOf(r),
			start:  func(t *ticket) { p.run.Go(func() { p.publishOne(pub, r, t) }) },
			cancel: pub.done,
		})
	}
	p.run.Go(func() {
		if !pub.progress.Await(p.run, pub.deadline, pub.decided) {
			pub.err = errors.New("the volumes were not ready in time")
		}
		status := resourceprovider.Call_UpdatePublishResourcesStatus_OK
		if pub.err != nil {
			status = resourceprovider.Call_UpdatePublishResourcesStatus_FAILED
			p.log.WithError(pub.err).Error("Cannot publish volumes; the agent will fail the launch")
		}
		p.send(s, &resourceprovider.Call{
			Type:                         resourceprovider.Call_UPDATE_PUBLISH_RESOURCES_STATUS.Enum(),
			UpdatePublishResourcesStatus: &resourceprovider.Call_UpdatePublishResourcesStatus{Uuid: event.GetUuid(), Status: &status},
		}, number)
	})
}

func (p *Provider) publishOne(pub *publication, r *mesos.Resource, t *ticket) {
	var err error
	switch id := r.VolumeID(); {
	case pub.err != nil:
	case p.retired:
		err = errors.New("the provider's config was removed")
	case r.Source().GetType() == mesos.Resource_DiskInfo_Source_RAW:
		err = fmt.Errorf("a task cannot use %s: apply CREATE_DISK first", r.Describe())
	case naming.Held(r):
		err = fmt.Errorf("no task may use %s, which is held as %s", r.Describe(), naming.HoldOf(r).Reason)
	case p.withheldFrom(r):
		// It is not on offer, so this is a task that had it before, and is listed along with a new one.
	case !p.ledger.Holds(r) || p.ledger.Doubtful(id):
		err = fmt.Errorf("the provider does not have %s", r.Describe())
	default:
		err = p.volumes.Publish(r, pub.deadline)
	}
	pub.done(err)
	p.lanes.leave(t)
}
