package engine

import (
	"net/http"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// held is a disk under one more reservation, to a child role that no framework has.
func held(disk *mesos.Resource) *mesos.Resource {
	c := reserved(disk, role+"/held-1")
	c.LastReservation().Labels = &mesos.Labels{Labels: []*mesos.Label{{Key: new("reason"), Value: new("trash")}}}
	return c
}

func (r *rig) reserveFrom(source, target *mesos.Resource) error {
	_, _, err := r.MasterCall(proto.CloneOf(&masterpb.Call{
		Type: masterpb.Call_RESERVE_RESOURCES.Enum(),
		ReserveResources: &masterpb.Call_ReserveResources{
			AgentId:   r.agentID,
			Source:    list(source),
			Resources: list(target),
		},
	}))
	return err
}

func (r *rig) inTotal(disk *mesos.Resource) bool {
	total := r.view(masterpb.Call_GET_AGENTS).GetGetAgents().GetAgents()[0].GetTotalResources()
	return bagOf(each(total, (*mesos.Resource).Upgraded)).contains(disk)
}

func TestOperatorHoldsADiskThatIsOnOffer(t *testing.T) {
	for name, diskOf := range map[string]func(*testProvider) *mesos.Resource{
		"persistent volume": func(p *testProvider) *mesos.Resource { return p.volume("v") },
		"block disk": func(p *testProvider) *mesos.Resource {
			disk := p.disk("v", 64)
			disk.Source().Type, disk.Source().Mount = mesos.Resource_DiskInfo_Source_BLOCK.Enum(), nil
			return disk
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, r *rig) {
				p := r.provider()
				disk := diskOf(p)
				must(t, p.state(list(disk)))
				s := r.scheduler(frameworkInfo(role))
				hoarded := s.offer()
				must(t, r.reserveFrom(withBothFormats(disk), held(disk)))
				if id := s.next(schedulerpb.Event_RESCIND).Rescind.OfferId; !proto.Equal(id, hoarded.Id) {
					t.Errorf("rescinded %v", id)
				}
				apply := p.applied()
				if got := apply.Info.GetReserve(); apply.FrameworkId != nil ||
					!proto.Equal(got, &mesos.Offer_Operation_Reserve{Source: list(disk), Resources: list(held(disk))}) {
					t.Errorf("the provider got %v", apply)
				}
				wantStatus(t, r.reserveFrom(disk, held(disk)), http.StatusConflict)
				must(t, p.update(p.outcome(apply, finished, held(disk))))
				p.next(resourceprovider.Event_ACKNOWLEDGE_OPERATION_STATUS)
				if o := s.offer(); has(o, disk) || has(o, held(disk)) || !r.inTotal(held(disk)) {
					t.Errorf("under the hold, the offer is %v", o)
				}
				s.none(schedulerpb.Event_OFFERS, time.Minute)

				must(t, r.reserveFrom(held(disk), reserved(held(disk), role+"/held-1/again")))
				must(t, p.update(p.outcome(p.applied(), finished)))
				must(t, p.state(list(disk)))
				if o := s.offer(); !has(o, disk) {
					t.Errorf("after the hold, the offer is %v", o)
				}
			})
		})
	}
}

func TestOperatorCannotHoldAVolumeInUse(t *testing.T) {
	r := newRig(t)
	p, s, volume, _ := r.withVolume()
	s.launch(s.offer(), command("user", "exec sleep 600", volume))
	wantStatus(t, r.reserveFrom(volume, held(volume)), http.StatusConflict)
	_, err := p.answerPublish(publishOK)
	must(t, err)
	s.taskStatus(mesos.TaskState_TASK_RUNNING)
	must(t, p.state(list(volume)))
	wantStatus(t, r.reserveFrom(volume, held(volume)), http.StatusConflict)
	s.kill("user", 0)
	s.taskStatus(mesos.TaskState_TASK_KILLED)
	must(t, r.reserveFrom(volume, held(volume)))
}

func TestProviderAnnouncesVolumesOfRolesThatNoFrameworkHas(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		p := r.provider()
		trashed, foreign := held(p.volume("old")), reserved(unreserved(p.volume("theirs")), "other")
		must(t, p.state(list(p.volume("new"), trashed, foreign)))
		if !r.inTotal(trashed) || !r.inTotal(foreign) {
			t.Errorf("the master has %v", r.view(masterpb.Call_GET_AGENTS))
		}
		if o := r.scheduler(frameworkInfo(role)).offer(); !has(o, p.volume("new")) || has(o, trashed) || has(o, foreign) {
			t.Errorf("the offer is %v", o)
		}
		if o := r.scheduler(frameworkInfo("other")).offer(); !has(o, foreign) {
			t.Errorf("the offer to the volume's own role is %v", o)
		}
	})
}
