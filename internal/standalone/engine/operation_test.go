package engine

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

func (s *scheduler) reconcileOperation(id string) {
	s.call(
		schedulerpb.Call_RECONCILE_OPERATIONS,
		&schedulerpb.Call{ReconcileOperations: &schedulerpb.Call_ReconcileOperations{
			Operations: []*schedulerpb.Call_ReconcileOperations_Operation{{OperationId: &mesos.OperationID{Value: &id}}},
		}},
	)
}

func reserve(resources ...*mesos.Resource) *mesos.Offer_Operation {
	return &mesos.Offer_Operation{
		Type:    mesos.Offer_Operation_RESERVE.Enum(),
		Reserve: &mesos.Offer_Operation_Reserve{Resources: resources},
	}
}

func TestDiskOperationFromAcceptToAcknowledgement(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		c := r.creating()
		if rest := c.s.offer(); !has(rest, c.p.pool(960)) || has(rest, c.p.pool(961)) {
			t.Fatalf("while it is pending, the offer is %v", rest)
		}
		c.s.reconcileOperation("op")
		c.s.operationStatus(pending)
		outcome := c.p.outcome(c.apply, finished, c.made)
		for range 2 {
			must(t, c.p.update(outcome))
		}
		status := c.s.operationStatus(finished)
		if !proto.Equal(c.s.operationStatus(finished), status) || status.GetOperationId().GetValue() != "op" ||
			!proto.Equal(status.AgentId, r.agentID) {
			t.Errorf("the status is %v", status)
		}
		if made := c.s.offer(); len(made.Resources) != 1 || !has(made, c.made) {
			t.Errorf("the next offer is %v", made)
		}
		c.s.reconcileOperation("op")
		if c.s.operationStatus(finished).Uuid != nil {
			t.Error("a reconciled status asks for an acknowledgement")
		}
		must(t, c.s.acknowledge(status))
		if ack := c.p.next(resourceprovider.Event_ACKNOWLEDGE_OPERATION_STATUS).AcknowledgeOperationStatus; !proto.Equal(ack.StatusUuid, outcome.Status.Uuid) {
			t.Errorf("the provider got %v", ack)
		}
		c.s.reconcileOperation("op")
		c.s.operationStatus(mesos.OperationState_OPERATION_UNKNOWN)
		c.s.none(schedulerpb.Event_OFFERS, time.Minute)
	})
}

func TestFailedDiskOperationFreesItsSource(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		c := r.creating()
		c.s.offer()
		must(t, c.p.update(c.p.outcome(c.apply, mesos.OperationState_OPERATION_FAILED)))
		if o := c.s.offer(); !has(o, c.p.pool(64)) {
			t.Errorf("the offer is %v", o)
		}
	})
}

func TestPendingOperationOutlastsItsProvidersRestart(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		c := r.creating()
		held := c.s.offer()
		c.resubscribe()
		if id := c.s.next(schedulerpb.Event_RESCIND).Rescind.OfferId; !proto.Equal(id, held.Id) {
			t.Errorf("rescinded %v", id)
		}
		must(t, c.p.state(list(c.p.pool(1024)), c.p.listed(c.apply)))
		if o := c.s.offer(); !has(o, c.p.pool(960)) || has(o, c.p.pool(961)) {
			t.Fatalf("the offer is %v", o)
		}
		must(t, c.p.update(c.p.outcome(c.apply, finished, c.made)))
		c.s.operationStatus(finished)
	})
}

func TestOperationListedAsFinishedIsNotAppliedAgain(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		c := r.creating()
		outcome, op := c.p.outcome(c.apply, finished, c.made), c.p.listed(c.apply)
		op.LatestStatus, op.Statuses = outcome.Status, []*mesos.OperationStatus{outcome.Status}
		must(t, c.p.state(list(c.p.pool(960), c.made.Unallocated()), op))
		must(t, c.p.update(outcome))
		if o := c.s.offer(); !has(o, c.p.pool(960), c.made) {
			t.Errorf("the offer is %v", o)
		}
	})
}

func TestOperationMissingFromStateIsReconciled(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		c := r.creating()
		must(t, c.p.state(list(c.p.pool(10))))
		if asked := c.p.next(resourceprovider.Event_RECONCILE_OPERATIONS).ReconcileOperations.OperationUuids; !proto.Equal(asked[0], c.apply.OperationUuid) {
			t.Fatalf("asked about %v", asked)
		}
		dropped := c.p.outcome(c.apply, mesos.OperationState_OPERATION_DROPPED)
		dropped.FrameworkId, dropped.LatestStatus, dropped.Status.Uuid = nil, nil, nil
		must(t, c.p.update(dropped))
		c.s.operationStatus(mesos.OperationState_OPERATION_DROPPED)
		if o, left := c.s.offer(), r.describeOperations(); has(o, c.p.pool(11)) || len(left) > 0 {
			t.Errorf("the offer is %v, and the operations %v", o, left)
		}
	})
}

func TestMasterAcknowledgesForAFrameworkThatIsGone(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		c := r.creating()
		c.s.call(schedulerpb.Call_TEARDOWN, &schedulerpb.Call{})
		must(t, c.p.update(c.p.outcome(c.apply, finished, c.made)))
		c.p.next(resourceprovider.Event_ACKNOWLEDGE_OPERATION_STATUS)
	})
}

func TestUnknownFrameworkHasTenMinutesToComeBack(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		c := r.creating()
		r.restart()
		p := r.provider(c.p.info)
		must(t, p.state(list(p.pool(1024)), p.listed(c.apply)))
		outcome := p.outcome(c.apply, finished, c.made)
		must(t, p.update(outcome))
		if event, ok := p.within(orphanWait+time.Second, func(*resourceprovider.Event) bool { return true }); ok {
			t.Fatalf("the provider got %v", event)
		}
		must(t, p.update(outcome))
		p.next(resourceprovider.Event_ACKNOWLEDGE_OPERATION_STATUS)
	})
}

func TestInvalidOperations(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		p := r.provider()
		must(t, p.state(list(p.pool(1024), p.volume("v"))))
		s := r.scheduler(frameworkInfo(role))
		cpus := reserved(mesos.Scalar("cpus", 1), role)
		withSource, withProfile, nameless := reserve(cpus), createDisk("", p.pool(1)), p.volume("v")
		withSource.Reserve.Source, withProfile.CreateDisk.TargetProfile, nameless.Disk.Persistence.Id = list(
			mesos.Scalar("cpus", 1)), new("other"), new("a/b")
		for want, op := range map[string]*mesos.Offer_Operation{
			"is not available":       createDisk("", p.pool(1025)),
			"is no quantity":         createDisk("", p.pool(-1)),
			"not a provider's RAW":   createDisk("", p.disk("v", 64)),
			"exactly one of":         withProfile,
			"is allocated to":        createDisk("", p.pool(1).AllocatedTo("other")),
			"cannot be reserved for": reserve(reserved(p.pool(1), role+"/child")),
			"not a refinement":       reserve(reserved(p.pool(1), "other")),
			"several providers":      reserve(cpus, p.pool(1)),
			"takes no source":        withSource,
			"names no resources":     reserve(),
			"has a slash":            {Type: mesos.Offer_Operation_CREATE.Enum(), Create: &mesos.Offer_Operation_Create{Volumes: list(nameless)}},
			"cannot be unreserved":   {Type: mesos.Offer_Operation_UNRESERVE.Enum(), Unreserve: &mesos.Offer_Operation_Unreserve{Resources: list(p.volume("v"))}},
			"cannot be destroyed":    {Type: mesos.Offer_Operation_DESTROY_DISK.Enum(), DestroyDisk: &mesos.Offer_Operation_DestroyDisk{Source: p.volume("v")}},
		} {
			op.Id = &mesos.OperationID{Value: &want}
			o := s.offer()
			if !has(o, p.pool(1024), p.volume("v"), mesos.Scalar("cpus", 4)) {
				t.Fatalf("the offer is %v", o)
			}
			s.accept(o, op)
			if message := s.operationStatus(mesos.OperationState_OPERATION_ERROR).
				GetMessage(); !strings.Contains(
				message,
				want,
			) {
				t.Errorf("got %q, want %q", message, want)
			}
		}
	})
}

func TestOperatorChangesAReservationUnderAHoarder(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		p := r.provider()
		must(t, p.state(list(p.pool(1024))))
		hoarder := r.scheduler(frameworkInfo(role))
		hoarder.offer()
		change := func(mb float64) (int, error) {
			_, status, err := r.MasterCall(
				&masterpb.Call{
					Type: masterpb.Call_RESERVE_RESOURCES.Enum(),
					ReserveResources: &masterpb.Call_ReserveResources{
						AgentId:   r.agentID,
						Source:    list(withBothFormats(p.pool(mb))),
						Resources: list(reserved(unreserved(p.pool(mb)), "other")),
					},
				},
			)
			return status, err
		}
		if status, err := change(24); status != http.StatusAccepted || err != nil {
			t.Fatal(status, err)
		}
		hoarder.next(schedulerpb.Event_RESCIND)
		apply := p.applied()
		must(t, p.update(p.outcome(apply, finished)))
		p.next(resourceprovider.Event_ACKNOWLEDGE_OPERATION_STATUS)
		if o := r.scheduler(frameworkInfo("other")).
			offer(); apply.FrameworkId != nil ||
			!has(o, reserved(unreserved(p.pool(24)), "other")) {
			t.Errorf("the offer is %v after %v", o, apply)
		}
		_, err := change(1001)
		wantStatus(t, err, http.StatusConflict)
	})
}

func TestAgentAndItsReservationsOutlastARestart(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		s, mine := r.scheduler(
			frameworkInfo(role)), list(reserved(mesos.Scalar("cpus", 1), role), reserved(ports(31005, 31007), role))
		op := reserve(mine...)
		op.Id = &mesos.OperationID{Value: new("op")}
		before := s.offer()
		s.accept(before, op)
		s.operationStatus(finished)
		must(t, s.acknowledge(s.operationStatus(finished)))
		s.none(schedulerpb.Event_UPDATE_OPERATION_STATUS, time.Hour)
		r.restart()
		after := r.scheduler(frameworkInfo(role)).offer()
		if !proto.Equal(after.AgentId, before.AgentId) || !has(after, mine...) || has(after, ports(31005, 31005)) ||
			!has(after, ports(31008, 32000)) {
			t.Errorf("the offer is %v", after)
		}
	})
}

func TestProviderRegistry(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		closedOn := func(info *mesos.ResourceProviderInfo) {
			p, err := r.dialProvider(info)
			must(t, err)
			if events := p.stream.Next(t.Context()); len(events) > 0 {
				t.Errorf("%v was answered with %v", info, events)
			}
		}
		info := r.provider().info
		r.restart()
		closedOn(&mesos.ResourceProviderInfo{Id: info.Id, Type: info.Type, Name: new("renamed")})
		p := r.provider(info)
		markGone := func() error {
			_, _, err := r.AgentCall(context.Background(), &agentpb.Call{
				Type:                     agentpb.Call_MARK_RESOURCE_PROVIDER_GONE.Enum(),
				MarkResourceProviderGone: &agentpb.Call_MarkResourceProviderGone{ResourceProviderId: info.Id},
			})
			return err
		}
		must(t, p.state(list(p.pool(1))))
		wantStatus(t, markGone(), http.StatusInternalServerError)
		must(t, p.state(nil))
		must(t, markGone())
		p.next(resourceprovider.Event_TEARDOWN)
		r.restart()
		closedOn(info)
	})
}

// BenchmarkBurst takes one ACCEPT of many CREATE_DISKs through to their acknowledgements.
func BenchmarkBurst(b *testing.B) {
	for _, n := range []int{1000, 10000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				r := newRig(b)
				p := r.provider()
				must(b, p.state(list(p.pool(float64(n)))))
				s := r.scheduler(frameworkInfo(role))
				ops := make([]*mesos.Offer_Operation, n)
				for i := range ops {
					ops[i] = createDisk(fmt.Sprint(i), p.pool(1))
				}
				s.accept(s.offer(), ops...)
				for i := range ops {
					must(b, p.update(p.outcome(p.applied(), finished, p.disk(fmt.Sprint(i), 1).AllocatedTo(role))))
					must(b, s.acknowledge(s.operationStatus(finished)))
					s.kept = nil
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/disk")
		})
	}
}
