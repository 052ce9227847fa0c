package provider

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

const (
	// publishPatience ends before the minute that an agent gives an executor to register.
	publishPatience = 50 * time.Second
	// bystanderPatience is how long a launch waits for volumes before the provider asks whether it needs them.
	bystanderPatience = 2 * time.Second
)

// publication is one PUBLISH_RESOURCES. It lists the volumes of all tasks on the host, those of the
// launching container first, and gets one answer.
type publication struct {
	deadline time.Time
	// outcomes has each tried volume's error, which is nil if the volume is ready. A volume that is still to be tried
	// has no entry.
	outcomes map[string]error
	waiting  int
	failed   bool
	answered bool
	progress turn.Signal
}

func (pub *publication) done(r *mesos.Resource, err error) {
	pub.outcomes[r.VolumeID()] = cmp.Or(pub.outcomes[r.VolumeID()], err)
	pub.waiting, pub.failed = pub.waiting-1, pub.failed || err != nil
	pub.progress.Broadcast()
}

func (p *Provider) publish(s *session, event *resourceprovider.Event_PublishResources, number uint64) {
	if !event.GetUuid().Valid() {
		p.send(s, nil, number)
		return
	}
	pub := &publication{
		deadline: p.run.Now().Add(publishPatience),
		outcomes: map[string]error{},
		waiting:  len(event.GetResources()),
	}
	for _, r := range event.GetResources() {
		p.lanes.enter(&ticket{
			lanes:  lanesOf(r),
			start:  func(t *ticket) { p.run.Go(func() { p.publishOne(pub, r, t) }) },
			cancel: func(cause error) { pub.done(r, cause) },
		})
	}
	p.run.Go(func() {
		err := p.awaitPublication(pub, event.GetResources())
		pub.answered = true
		if err == nil {
			err = p.openGates(event.GetResources())
		}
		status := resourceprovider.Call_UpdatePublishResourcesStatus_OK
		if err != nil {
			status = resourceprovider.Call_UpdatePublishResourcesStatus_FAILED
			p.log.WithError(err).Error("Cannot publish volumes; the agent will fail the launch")
		}
		p.send(s, &resourceprovider.Call{
			Type: resourceprovider.Call_UPDATE_PUBLISH_RESOURCES_STATUS.Enum(),
			UpdatePublishResourcesStatus: &resourceprovider.Call_UpdatePublishResourcesStatus{
				Uuid:   event.GetUuid(),
				Status: &status,
			},
		}, number)
	})
}

// awaitPublication returns nil once every volume that the launch may need is ready.
func (p *Provider) awaitPublication(pub *publication, listed []*mesos.Resource) error {
	pub.progress.Await(p.run, p.run.Now().Add(bystanderPatience), func() bool { return pub.waiting == 0 || pub.failed })
	if pub.waiting == 0 && !pub.failed {
		return nil
	}
	needed := p.neededOf(listed)
	for {
		var unready *mesos.Resource
		for _, r := range needed {
			if err, tried := pub.outcomes[r.VolumeID()]; err != nil {
				return fmt.Errorf("%s: %w", r.Describe(), err)
			} else if !tried {
				unready = r
			}
		}
		if unready == nil {
			return nil
		}
		if !p.run.Now().Before(pub.deadline) {
			return fmt.Errorf("%s was not ready in time", unready.Describe())
		}
		pub.progress.Wait(p.run, pub.deadline)
	}
}

// neededOf leaves out the volumes that only other containers use. Nothing marks where the launching
// container's resources end, so it asks the agent. Without an answer, the launch needs them all.
func (p *Provider) neededOf(listed []*mesos.Resource) []*mesos.Resource {
	if len(listed) == 1 {
		return listed
	}
	launches, err := turn.Call(p.run, p.config.Agent.Launches)
	if err != nil {
		p.log.WithError(err).Warn("Cannot ask the agent which volumes a launch needs")
		return listed
	}
	among := func(resources []*mesos.Resource, wanted *mesos.Resource) bool {
		return slices.ContainsFunc(resources, func(r *mesos.Resource) bool {
			return r.VolumeID() == wanted.VolumeID() && r.GetProviderId().GetValue() == wanted.GetProviderId().GetValue()
		})
	}
	candidates := slices.DeleteFunc(launches, func(l Launch) bool {
		return !among(l.Needed, listed[0]) && !among(l.Running, listed[0])
	})
	if len(candidates) == 0 {
		return listed
	}
	return slices.DeleteFunc(slices.Clone(listed), func(r *mesos.Resource) bool {
		return !slices.ContainsFunc(candidates, func(l Launch) bool { return among(l.Needed, r) })
	})
}

func (p *Provider) publishOne(pub *publication, r *mesos.Resource, t *ticket) {
	var err error
	p.evict(errLaunched, r.VolumeID())
	switch id := r.VolumeID(); {
	case pub.answered:
	case p.retired:
		err = errors.New("the provider's config was removed")
	case r.Source().GetType() == mesos.Resource_DiskInfo_Source_RAW:
		err = fmt.Errorf("a task cannot use %s: apply CREATE_DISK first", r.Describe())
	case naming.Held(r):
		err = fmt.Errorf("no task may use %s, which is held as %s", r.Describe(), naming.HoldOf(r).Reason)
	case p.withheldFrom(r):
		// Leave it alone. A withheld volume is not on offer, so it is listed for a task that had it before, and not for
		// the one that is launching.
	case !p.ledger.Holds(r) || p.ledger.Doubtful(id):
		err = fmt.Errorf("the provider does not have %s", r.Describe())
	default:
		err = p.volumes.Publish(r, pub.deadline)
	}
	pub.done(r, err)
	p.lanes.leave(t)
}
