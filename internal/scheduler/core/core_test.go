package core

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

const db = "kind: StatefulSet\nname: db\nreplicas: 3\ncommand: serve\nvolumeClaimTemplates: [{name: data, size: 64MiB}]\n"

func edit(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }

func settled(t *testing.T, hosts int, specs ...string) *world {
	t.Helper()
	w := newWorld(t, hosts, 4, 1024)
	w.apply(specs...)
	w.settle()
	w.log = nil
	return w
}

// wantLog checks the launches and kills since its last call.
func (w *world) wantLog(want string) {
	w.t.Helper()
	if got := strings.Join(w.log, ", "); got != want {
		w.t.Fatalf("got: %s\nwant: %s", got, want)
	}
	w.log = nil
}

func (w *world) wantReason(member, status, reason string) {
	w.t.Helper()
	if got := w.member(member); got.Status != status || !strings.Contains(got.Reason, reason) {
		w.t.Fatalf("got %+v, want %s with %q", got, status, reason)
	}
}

func (w *world) wantRefusal(refusal string, specs ...string) {
	w.t.Helper()
	if err := w.tryApply(specs...); err == nil || !strings.Contains(err.Error(), refusal) {
		w.t.Fatalf("got %v, want a refusal with %q", err, refusal)
	}
}

func (w *world) hostOf(member string) *simHost {
	return w.hosts[slices.IndexFunc(w.hosts, func(h *simHost) bool { return h.name == w.member(member).Host })]
}

func TestOrderOfStartsStopsAndUpdates(t *testing.T) {
	w := newWorld(t, 3, 4, 1024)
	w.apply(db)
	w.wantReason("db-2", schedulerapi.Waiting, "once db-0 is ready")
	w.settle()
	w.wantLog("launch db-0, launch db-1, launch db-2")
	for _, h := range w.hosts {
		if len(h.tasks) != 1 {
			t.Errorf("%s has %d of 3 members", h.name, len(h.tasks))
		}
	}
	w.apply(edit(db, "serve", "serve2"))
	w.settle()
	w.wantLog("kill db-2, launch db-2, kill db-1, launch db-1, kill db-0, launch db-0")
	_, err := w.command(w.core.Restart, schedulerapi.Target{Name: "db"})
	w.must(err)
	w.restartScheduler()
	w.settle()
	w.wantLog("kill db-2, launch db-2, kill db-1, launch db-1, kill db-0, launch db-0")
	w.remove("db")
	w.settle()
	w.wantLog("kill db-2, kill db-1, kill db-0")
	if disks := w.namedDisks(); len(disks) != 3 || len(w.core.Services()) > 0 {
		t.Errorf("rm left the disks %v and the services %v", disks, w.core.Services())
	}
}

func TestParallelMembersDoNotWaitForEachOther(t *testing.T) {
	w := newWorld(t, 1, 4, 1024)
	w.apply(db + "podManagementPolicy: Parallel\nhealthCheck: {command: fail}\n")
	w.run(10)
	w.wantLog("launch db-0, launch db-1, launch db-2")
	w.wantReason("db-0", schedulerapi.Unhealthy, "health check")
	w.remove("db")
	w.wantLog("kill db-0, kill db-1, kill db-2")
}

func TestARevertUnblocksEveryKindOfBadRevision(t *testing.T) {
	for name, bad := range map[string]string{
		"exits at once":   edit(db, "serve", "fail"),
		"never healthy":   db + "healthCheck: {command: fail}\n",
		"fits nowhere":    db + "cpus: 100\n",
		"lacks a volume":  edit(db, "}]", "}, {name: log, size: 64MiB, profile: fast}]"),
		"lacks its ports": db + "ports: [80]\n",
	} {
		t.Run(name, func(t *testing.T) {
			w := settled(t, 2, db)
			w.apply(bad)
			w.run(300)
			w.apply(db)
			w.run(28)
			touched := slices.ContainsFunc(w.log, func(line string) bool { return !strings.HasSuffix(line, "db-2") })
			if touched || !slices.Contains(w.log, "kill db-2") || !w.core.Idle() {
				t.Errorf("after %v, the members are %+v", w.log, w.core.Services())
			}
		})
	}
}

func TestRestartsBackOff(t *testing.T) {
	w := newWorld(t, 1, 4, 1024)
	w.apply("kind: StatefulSet\nname: db\ncommand: fail\n")
	w.run(1200)
	// Ten minutes hold eight doublings up to a minute, and then a launch a minute.
	if launches := len(w.log); launches < 14 || launches > 19 {
		t.Errorf("%d launches in ten minutes", launches)
	}
	w.wantReason("db-0", schedulerapi.Waiting, "its task failed")
}

func TestAClaimOnALostHostIsVisibleAndCanBeReleased(t *testing.T) {
	w := settled(t, 2, edit(db, "replicas: 3", "replicas: 1"))
	lost := w.hostOf("db-0")
	w.setReachable(lost, false)
	w.run(50)
	w.restartScheduler()
	w.run(500)
	w.wantLog("")
	w.wantReason("db-0", schedulerapi.Unreachable, "only if it is lost for good")
	if _, err := w.command(w.core.Replace, schedulerapi.Target{Name: "db-0"}); err == nil {
		t.Fatal("replaced without force")
	}
	outcome, err := w.replace("db-0")
	if err != nil || !strings.Contains(outcome.Message, "data-db-0 stays on "+lost.name) {
		t.Fatalf("got %+v and %v", outcome, err)
	}
	w.run(20)
	w.wantLog("launch db-0")
	w.restartScheduler()
	w.setReachable(lost, true)
	w.settle()
	w.wantLog("kill db-0")
	if len(lost.tasks) > 0 || w.hostOf("db-0") == lost ||
		!slices.Equal(w.heldFor(naming.Superseded), []string{"data-db-0"}) {
		t.Errorf("the returned host has the tasks %v and the disks %v", lost.tasks, lost.disks.List())
	}
}

func TestALaunchIsStoredBeforeItIsSent(t *testing.T) {
	w := newWorld(t, 2, 4, 1024)
	w.forgetful = true
	w.apply("kind: StatefulSet\nname: db\ncommand: serve\n")
	w.freshSurvey()
	w.allocate()
	w.deliverAndFlush()
	w.wantLog("launch db-0")
	w.setReachable(w.hostOf("db-0"), false)
	w.restartScheduler()
	w.run(100)
	w.wantLog("")
}

func TestAnOutageDoesNotMakeAnUnfinishedStepTrusted(t *testing.T) {
	w := newWorld(t, 1, 4, 1024)
	h := w.hosts[0]
	w.apply(db)
	w.run(2)
	w.allocate()
	w.deliverAndFlush()
	if len(h.operations) != 1 || h.operations[0].GetCreate() == nil {
		t.Fatalf("the operations are %v, want one CREATE", h.operations)
	}
	w.setProviderUp(h, false)
	w.run(200)
	w.setProviderUp(h, true)
	w.freshSurvey()
	w.pass(time.Minute)
	w.allocate()
	w.deliverAndFlush()
	w.wantLog("")
	w.settle()
}

func TestNothingIsMadeWhileAHostMayYetReturnWithIt(t *testing.T) {
	w := newWorld(t, 1, 4, 1024)
	w.apply(db)
	survey := w.survey()
	survey.Hosts = append(survey.Hosts, &cluster.Host{ID: agentID("away"), Name: "away"})
	survey.Absences = []cluster.Absence{
		{Host: "away", AgentID: "away", Reason: "has not come back since the master restarted"},
	}
	w.core.Surveyed(survey)
	w.roundWithoutSurvey()
	if w.wantReason("db-0", schedulerapi.Waiting, "away has not come back"); len(w.namedDisks()) > 0 {
		t.Errorf("made %v", w.namedDisks())
	}
}

func TestForcedRemovalDoesNotWaitForALostHost(t *testing.T) {
	w := settled(t, 1, db+"persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}\n")
	w.setReachable(w.hosts[0], false)
	w.remove("db")
	w.run(50)
	w.wantReason("db-2", schedulerapi.Unreachable, "")
	_, err := w.command(w.core.Remove, schedulerapi.Target{Name: "db", Force: true})
	if services := w.core.Services(); err != nil || len(services) > 0 {
		t.Fatalf("got %+v and %v", services, err)
	}
}

func TestAMemberWaitsForTheHostOfItsVolumeAfterTheStateWasLost(t *testing.T) {
	w := settled(t, 3, db)
	home, two := w.hostOf("db-2"), edit(db, "replicas: 3", "replicas: 2")
	w.apply(two)
	w.settle()
	w.log, w.store = nil, memoryStore{}
	w.restartScheduler()
	w.run(20)
	w.wantReason("db-0", schedulerapi.Running, "spec is lost")
	w.apply(two)
	w.setProviderUp(home, false)
	w.apply(db)
	w.run(100)
	w.wantLog("")
	w.wantReason("db-2", schedulerapi.Waiting, "whose provider is down")
	w.setProviderUp(home, true)
	w.settle()
	w.wantLog("launch db-2")
}

func TestAHostIsNotGivenMoreMembersThanItCanRun(t *testing.T) {
	w := newWorld(t, 1, 1, 4096)
	w.apply(edit(db, "replicas: 3", "replicas: 4") + "podManagementPolicy: Parallel\ncpus: 0.5\n")
	w.run(30)
	w.freshSurvey()
	w.wantReason("db-3", schedulerapi.Waiting, "no host has 0.5 CPUs free")
	w.addHost(1, 4096)
	w.settle()
}

func TestWhatAMemberWaitsFor(t *testing.T) {
	for reason, text := range map[string]string{
		"no host has 64 MiB of profile fast; the profiles on offer are default": edit(db, "64MiB", "64MiB, profile: fast"),
		"no host has 2 GiB of profile default":                                  edit(db, "64MiB", "2GiB"),
		"no host has 2 TiB of memory free":                                      db + "mem: 2TiB\n",
		"no available host matches the placement label:ssd":                     db + "placement: {label: ssd}\n",
		"--resources='ports:[2049-2049,31000-32000]'":                           edit(shared, "shared", "db") + "port: 2049\n",
	} {
		w := newWorld(t, 2, 4, 1024)
		w.apply(text)
		w.run(5)
		w.wantReason("db-0", schedulerapi.Waiting, reason)
		if disks := w.namedDisks(); len(disks) > 0 {
			t.Errorf("a member that cannot start holds %v", disks)
		}
	}
}

func TestAReservationThatIsNoLongerNeededIsGivenBack(t *testing.T) {
	w := newWorld(t, 1, 4, 1024)
	w.apply(db)
	for range 2 {
		w.round()
		w.allocate()
		w.deliverAndFlush()
		w.finishOperation(w.hosts[0], mesos.OperationState_OPERATION_FAILED)
		w.deliverAndFlush()
		if strings.Contains(w.member("db-0").Reason, "CREATE_DISK") {
			break
		}
	}
	w.wantReason("db-0", schedulerapi.Waiting, "CREATE_DISK failed: the model says no")
	w.remove("db")
	w.settle()
	if disks := w.hosts[0].disks.List(); len(disks) != 1 || len(disks[0].Reservations) > 0 {
		t.Errorf("the pool is now %v", disks)
	}
}

func TestRefusalsAgainstWhatExists(t *testing.T) {
	ab := edit(db, "name: db", "name: a-b", "name: data", "name: c")
	b := edit(db, "name: db", "name: b", "name: data", "name: c-a")
	w := settled(t, 1, ab)
	w.wantRefusal("c-a-b-0 would collide", b)
	w.wantRefusal("earlier document", db, db)
	w.wantRefusal("cannot go from 64MiB down to 32MiB", db, edit(ab, "64MiB", "32MiB"))
	w.wantRefusal("run stowage rm a-b and apply again", edit(ab, "64MiB", "64MiB, profile: fast"))
	w.wantRefusal("taken by the stateful set a-b", edit(shared, "shared", "a-b"))
	w.remove("a-b")
	w.wantRefusal("is being removed", ab)
	w.settle()
	w.wantRefusal("kept from a-b-0", b)
	w.wantRefusal("is missing to grow", edit(ab, "64MiB", "1PiB"))
	w.wantRefusal("exists with the profile default", edit(ab, "64MiB", "64MiB, profile: fast"))
	if services := w.core.Services(); len(services) > 0 {
		t.Errorf("a refusal left %+v", services)
	}
}

func TestADamagedRecordIsNotTakenForNone(t *testing.T) {
	w := settled(t, 1, db)
	w.store[claimBucket]["data-db-1"] = []byte("{")
	if _, err := Load(w.core.Config, w.store); err == nil || !strings.Contains(err.Error(), "claims/data-db-1") {
		t.Errorf("got %v", err)
	}
}

const shared = `kind: NFS
name: shared
exports:
  - {volume: media, size: 64MiB, clients: [{addresses: [10.0.0.1], access: rw}]}
`

func TestNewClientRulesArePushedAndNewVolumesRestart(t *testing.T) {
	w := settled(t, 2, shared)
	port := w.member("shared-0").Ports
	w.apply(edit(shared, "rw", "ro"))
	w.wantReason("shared-0", schedulerapi.Running, "not in force yet")
	w.restartScheduler()
	w.deliverAndFlush()
	if len(w.pushes) != 1 || w.pushes[0].Update.Exports[0].Clients[0].Access != "ro" {
		t.Fatalf("after a restart, the pushes are %+v", w.pushes)
	}
	w.settle()
	w.wantLog("")

	w.pushError = errors.New("no route")
	w.apply(shared)
	w.settle()
	w.wantLog("kill shared-0, launch shared-0")

	w.apply(shared+"  - {volume: more, size: 64MiB}\n",
		db+"ports: [a, b]\nplacement: {hosts: ["+w.member("shared-0").Host+"]}\n")
	w.settle()
	if now := w.member("shared-0"); !slices.Equal(now.Ports, port) || len(now.Volumes) != 2 {
		t.Errorf("the server had the port %v, and is now %+v", port, now)
	}
}

func TestAHostWithoutGaneshaIsExplained(t *testing.T) {
	w := settled(t, 1, shared)
	w.endTask(w.liveTasks()[0], mesos.TaskState_TASK_FAILED)
	w.events[0].Update.Status.Message = new("Command exited with status 69")
	w.deliverAndFlush()
	w.wantReason("shared-0", schedulerapi.Waiting, "install the packages nfs-ganesha, nfs-ganesha-vfs and dbus")
}

func TestExportsMustExistAndShareAHost(t *testing.T) {
	w := settled(t, 2, db)
	const both = "kind: NFS\nname: shared\nexports: [{volume: data-db-0}, {volume: data-db-1}]\n"
	w.wantRefusal("collide with a volume of the stateful set db", both)
	w.remove("db")
	w.settle()
	w.wantRefusal("data-db-0 is on host0 and data-db-1 is on host1", both)
	w.wantRefusal("there is no volume media", edit(shared, "size: 64MiB, ", ""))
	w.apply(edit(both, "db-1", "db-2"))
	w.settle()
}

func scaled(replicas int, policy string) string {
	return edit(db, "replicas: 3", fmt.Sprintf("replicas: %d\npodManagementPolicy: %s", replicas, policy))
}

// BenchmarkThousandMembers reports the core's median time for an offer while the first, and then the last, hundred of
// 1,000 members start on 20 hosts. In order, a batch of offers serves one member; in parallel, it serves a hundred.
func BenchmarkThousandMembers(b *testing.B) {
	for _, policy := range []string{"OrderedReady", "Parallel"} {
		b.Run(policy, func(b *testing.B) {
			var first, between, last []float64
			for b.Loop() {
				w := newWorld(b, 20, 100, 1<<20)
				w.unchecked = true
				for _, stage := range []struct {
					spec  string
					costs *[]float64
				}{{scaled(100, policy), &first}, {scaled(900, "Parallel"), &between}, {scaled(1000, policy), &last}} {
					w.handle = func(event *schedulerpb.Event) {
						began := time.Now()
						if w.core.Handle(event); event.GetOffers() != nil {
							*stage.costs = append(*stage.costs,
								float64(time.Since(began))/float64(len(event.GetOffers().GetOffers())))
						}
					}
					w.apply(stage.spec)
					w.settle()
				}
				if tasks := len(w.liveTasks()); tasks != 1000 {
					b.Fatalf("%d members run", tasks)
				}
			}
			for name, costs := range map[string][]float64{"first": first, "last": last} {
				b.ReportMetric(slices.Sorted(slices.Values(costs))[len(costs)/2], "ns/offer-"+name+"-100")
			}
		})
	}
}

// BenchmarkOffer times an offer, its records and its status, with none of the model's work in between to cool the caches.
// Each offer has the volume of a member that has just failed, and so ends in a launch.
func BenchmarkOffer(b *testing.B) {
	for _, placed := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(placed, "-placed"), func(b *testing.B) {
			w := newWorld(b, 20, 100, 1<<20)
			w.unchecked = true
			w.apply(scaled(placed, "Parallel"))
			w.settle()
			victim := w.liveTasks()[0]
			w.endTask(victim, mesos.TaskState_TASK_FAILED)
			w.deliverAndFlush()
			w.pass(time.Minute)
			w.allocate()
			offer := &schedulerpb.Event{
				Type:   schedulerpb.Event_OFFERS.Enum(),
				Offers: &schedulerpb.Event_Offers{Offers: []*mesos.Offer{victim.host.offer}},
			}
			b.ReportAllocs()
			for b.Loop() {
				w.core.Handle(offer)
				launch := w.core.Drain().Calls[0].GetAccept().GetOperations()[0].GetLaunch().GetTaskInfos()[0]
				status := &mesos.TaskStatus{TaskId: launch.TaskId, State: mesos.TaskState_TASK_FAILED.Enum()}
				w.core.Handle(
					&schedulerpb.Event{
						Type:   schedulerpb.Event_UPDATE.Enum(),
						Update: &schedulerpb.Event_Update{Status: status},
					},
				)
				w.core.Drain()
				w.now = w.now.Add(time.Minute)
			}
		})
	}
}
