package engine

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

func TestReservationsReachTheirRoleAndItsDescendants(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		p := r.provider()
		pool, refined := p.pool(100), reserved(p.pool(50), role+"/a")
		must(t, p.state(list(pool, refined)))
		for name, want := range map[string][2]bool{
			role: {true, false}, role + "/a": {true, true}, role + "/a/b": {true, true}, role + "/ab": {true, false}, role + "2": {}, "*": {},
		} {
			s := r.scheduler(frameworkInfo(name))
			if o := s.offer(); [2]bool{has(o, pool), has(o, refined)} != want ||
				o.Resources[0].GetAllocationInfo().GetRole() != name {
				t.Errorf("role %s was offered %v", name, o)
			}
			s.stream.Close()
		}
		old := r.scheduler(&mesos.FrameworkInfo{User: new(""), Name: new("old"), Role: new(role + "/a")}).offer()
		for _, offered := range old.Resources {
			if len(offered.Reservations) > 0 ||
				offered.ProviderId != nil &&
					(offered.GetRole() != role || offered.Reservation == nil || offered.Quantity() != pool.Quantity()) {
				t.Errorf("a framework without refinement was offered %v", offered)
			}
		}
	})
}

func TestFiltersReviveAndSuppress(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		s := r.scheduler(frameworkInfo(role))
		s.decline(s.offer(), nil)
		s.none(schedulerpb.Event_OFFERS, 4900*time.Millisecond)
		hour := &mesos.Filters{RefuseSeconds: new(3600.0)}
		s.decline(s.offer(), hour)
		s.none(schedulerpb.Event_OFFERS, time.Minute)
		s.call(schedulerpb.Call_REVIVE, &schedulerpb.Call{})
		s.decline(s.offer(), hour)

		p := r.provider()
		must(t, p.state(list(p.pool(1))))
		more := s.offer()
		if !has(more, p.pool(1), mesos.Scalar("cpus", 4)) {
			t.Errorf("a filter held back some of a larger offer: %v", more)
		}
		s.call(schedulerpb.Call_SUPPRESS, &schedulerpb.Call{})
		s.decline(more, nil)
		s.none(schedulerpb.Event_OFFERS, 2*time.Hour)
		s.call(schedulerpb.Call_REVIVE, &schedulerpb.Call{Revive: &schedulerpb.Call_Revive{Roles: []string{role}}})
		s.offer()
	})
}

func TestFrameworksOwnMinimum(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		info := frameworkInfo(role)
		info.OfferFilters = map[string]*mesos.OfferFilters{
			role: {MinAllocatableResources: &mesos.OfferFilters_MinAllocatableResources{
				Quantities: []*mesos.OfferFilters_ResourceQuantities{
					{Quantities: map[string]*mesos.Value_Scalar{"disk": {Value: new(10.0)}}},
				},
			}},
		}
		s, p := r.scheduler(info), r.provider()
		must(t, p.state(list(p.pool(9))))
		s.none(schedulerpb.Event_OFFERS, time.Minute)
		must(t, p.state(list(p.pool(10))))
		s.offer()
	})
}

func TestOffersGoToWhoeverHoldsLeast(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		rich := r.scheduler(frameworkInfo(role))
		rich.offer()
		a, b, p := r.scheduler(frameworkInfo(role)), r.scheduler(frameworkInfo(role)), r.provider()
		must(t, p.state(list(p.pool(1))))
		for range 3 {
			a.accept(a.offer(), reserve())
			b.accept(b.offer(), reserve())
		}
		rich.none(schedulerpb.Event_OFFERS, time.Minute)
	})
}

func TestRescindedOfferCannotBeUsed(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		p := r.provider()
		must(t, p.state(list(p.pool(100))))
		s := r.scheduler(frameworkInfo(role))
		stale := s.offer()
		must(t, p.state(list(p.pool(50))))
		s.next(schedulerpb.Event_RESCIND)
		s.accept(stale, createDisk("op", p.pool(1)))
		s.operationStatus(mesos.OperationState_OPERATION_ERROR)
		s.launch(stale, command("task", "true"))
		s.taskStatus(mesos.TaskState_TASK_DROPPED)
	})
}

func TestDeactivationOutlastsARestart(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		reactivate := func() error {
			_, _, err := r.MasterCall(
				&masterpb.Call{
					Type:            masterpb.Call_REACTIVATE_AGENT.Enum(),
					ReactivateAgent: &masterpb.Call_ReactivateAgent{AgentId: r.agentID},
				},
			)
			return err
		}
		wantStatus(t, reactivate(), http.StatusBadRequest)
		s := r.scheduler(frameworkInfo(role))
		s.offer()
		_, _, err := r.MasterCall(
			&masterpb.Call{
				Type:            masterpb.Call_DEACTIVATE_AGENT.Enum(),
				DeactivateAgent: &masterpb.Call_DeactivateAgent{AgentId: r.agentID},
			},
		)
		must(t, err)
		s.next(schedulerpb.Event_RESCIND)
		r.restart()
		s = r.scheduler(frameworkInfo(role))
		s.none(schedulerpb.Event_OFFERS, time.Minute)
		if !r.view(masterpb.Call_GET_AGENTS).GetAgents.Agents[0].GetDeactivated() {
			t.Error("GET_AGENTS does not show the deactivation")
		}
		must(t, reactivate())
		s.offer()
	})
}

func TestFrameworkFailover(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		info := frameworkInfo(role)
		info.FailoverTimeout = new(60.0)
		first := r.scheduler(info)
		first.offer()
		second := r.scheduler(first.info)
		first.next(schedulerpb.Event_ERROR)
		wantStatus(t, first.try(schedulerpb.Call_REVIVE, &schedulerpb.Call{}), http.StatusBadRequest)
		first.stream.Close()
		second.offer()

		second.stream.Close()
		wantStatus(t, second.try(schedulerpb.Call_REVIVE, &schedulerpb.Call{}), http.StatusForbidden)
		time.Sleep(59 * time.Second)
		third := r.scheduler(first.info)
		third.none(schedulerpb.Event_ERROR, time.Hour)
		third.stream.Close()
		time.Sleep(61 * time.Second)
		if message := r.dial(first.info).
			next(schedulerpb.Event_ERROR).
			Error.GetMessage(); !strings.Contains(
			message,
			"removed",
		) {
			t.Errorf("after the timeout: %q", message)
		}
		if all := r.view(masterpb.Call_GET_FRAMEWORKS).GetFrameworks; len(all.Frameworks) != 0 ||
			len(all.CompletedFrameworks) != 1 {
			t.Errorf("the frameworks are %v", all)
		}
	})
}

func TestPortsAddAndSubtractLikeASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b bag
		model := map[uint64]bool{}
		for range 20 {
			first := rapid.Uint64Range(0, 130).Draw(t, "first")
			last, adding := first+rapid.Uint64Range(0, 20).Draw(t, "more"), rapid.Bool().Draw(t, "adding")
			all := true
			for port := first; port <= last; port++ {
				all = all && model[port]
			}
			if adding {
				b.add(ports(first, last))
			} else if err := b.subtract(ports(first, last)); (err == nil) != all {
				t.Fatalf("subtracting %d-%d from %v: %v", first, last, b.list(), err)
			}
			for port := first; port <= last && (adding || all); port++ {
				model[port] = adding
			}
		}
		listed := bagOf(b.list())
		for port := range uint64(152) {
			if listed.contains(ports(port, port)) != model[port] {
				t.Fatalf("port %d in %v", port, b.list())
			}
		}
	})
}
