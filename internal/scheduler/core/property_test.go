package core

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

var (
	histories = flag.Int("histories", 60, "how many random histories to run")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
	tracing   = flag.Bool("trace-history", false, "print the faults, and what the scheduler does")
)

// history draws faults and commands. The world checks the guarantees at each call, and finish checks the end.
type history struct {
	*world
	*rand.Rand
	sets []*drawnSet
	// amnesia is true once the state has been lost, and with it the knowledge of what to finish or delete.
	amnesia bool
	backups []backup
}

type drawnSet struct {
	name, fixed, command string
	replicas             int
	removed              bool
}

func (s *drawnSet) text() string {
	return fmt.Sprintf("kind: StatefulSet\nname: %s\nreplicas: %d\ncommand: %s\n%s", s.name, s.replicas, s.command, s.fixed)
}

type seedReporter struct {
	*testing.T
	seed uint64
}

func (r seedReporter) Fatalf(format string, args ...any) {
	r.Helper()
	r.T.Fatalf("repeat with -seed %d -histories 1: %s", r.seed, fmt.Sprintf(format, args...))
}

func TestGuaranteesHoldInRandomHistories(t *testing.T) {
	launches := 0
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := &history{Rand: rand.New(rand.NewPCG(seed, 0))}
			h.world = newWorld(seedReporter{t, seed}, 1+h.IntN(3), 4, 4096)
			h.forgetful = h.IntN(2) == 0
			for _, name := range []string{"a", "b"} {
				h.sets = append(h.sets, h.drawSet(name))
			}
			for range 400 {
				h.step()
			}
			h.finish()
			launches += len(h.log)
		})
	}
	t.Logf("%d histories, with %d launches and kills", *histories, launches)
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (h *history) drawSet(name string) *drawnSet {
	s := &drawnSet{name: name, command: "serve", replicas: 1 + h.IntN(4)}
	s.fixed = pick(h.Rand, "",
		"podManagementPolicy: Parallel\n") +
		pick(h.Rand, "", "ports: [sql]\n", "peers: true\n", "peers: true\nports: [sql]\nreadinessCheck: {tcp: {port: sql}}\n") +
		pick(h.Rand, "", "healthCheck: {command: check}\n") +
		pick(h.Rand, "", "volumeClaimTemplates: [{name: data, size: 64MiB}]\n",
			"volumeClaimTemplates: [{name: data, size: 64MiB}, {name: log, size: 64MiB}]\n") +
		fmt.Sprintf("persistentVolumeClaimRetentionPolicy: {whenScaled: %s, whenDeleted: %s}\n",
			pick(h.Rand, "Retain", "Delete"), pick(h.Rand, "Retain", "Delete"))
	h.apply(s.text())
	return s
}

func (h *history) step() {
	host, tasks := pick(h.Rand, h.hosts...), h.liveTasks()
	switch n := h.IntN(100); {
	case n < 22:
		h.deliverAndFlush()
	case n < 28:
		h.deliver()
		h.crash(h.IntN(4) - 1)
		h.advanceSurvey()
		h.advanceSurvey()
	case n < 30:
		h.answerHolds()
		h.flush()
	case n < 38:
		h.allocate()
	case n < 48:
		h.advanceSurvey()
	case n < 58:
		h.finishOperation(
			host,
			pick(h.Rand, mesos.OperationState_OPERATION_FINISHED, mesos.OperationState_OPERATION_FINISHED,
				mesos.OperationState_OPERATION_DROPPED, mesos.OperationState_OPERATION_FAILED),
		)
	case n < 65 && len(tasks) > 0:
		h.advanceTask(pick(h.Rand, tasks...))
	case n < 72:
		h.pass(pick(h.Rand, 100*time.Millisecond, time.Second, 6*time.Second))
	case n < 75:
		// Time passes while the master still shows what a provider has dropped.
		h.now = h.now.Add(600 * time.Millisecond)
		h.core.Tick()
		h.flush()
	case n < 78:
		h.slowSurvey(host)
	case n < 86:
		h.round()
	case n < 94:
		h.fault(host, tasks)
	default:
		h.request(pick(h.Rand, h.sets...))
	}
}

// slowSurvey delivers a survey that events have overtaken, and then offers from all hosts but one.
func (h *history) slowSurvey(withheld *simHost) {
	h.core.WantSurvey()
	h.flush()
	h.advanceSurvey()
	h.roundWithoutSurvey()
	h.advanceSurvey()
	withheld.refusedTil = h.now.Add(time.Second)
	h.roundWithoutSurvey()
}

func (h *history) fault(host *simHost, tasks []*simTask) {
	switch h.IntN(16) {
	case 0:
		h.setReachable(host, false)
	case 1:
		h.setProviderUp(host, false)
	case 2, 3, 4:
		h.heal()
	case 5:
		host.offer = nil
	case 6:
		h.resubscribe()
	case 7:
		if len(tasks) > 0 {
			h.endTask(pick(h.Rand, tasks...), mesos.TaskState_TASK_FAILED)
		}
	case 8:
		h.changeID(host)
	case 9, 10:
		h.endOrphans()
	case 11:
		h.backups = append(h.backups, h.backUp())
	case 12:
		h.undelete(spec.VolumeName("data", pick(h.Rand, h.sets...).name, h.IntN(4)))
	default:
		h.upsetScheduler()
	}
}

func (h *history) changeID(host *simHost) {
	h.excuse()
	switch h.IntN(4) {
	case 0:
		h.movePool(host)
	case 1:
		// Mesos ends the operations of a provider that is marked gone.
		if len(host.operations) == 0 && !host.unreachable {
			h.newProviderID(host)
		}
	default:
		h.newAgentID(host, !host.unreachable && h.IntN(2) == 0)
	}
}

func (h *history) upsetScheduler() {
	switch h.IntN(8) {
	case 0:
		h.loseState()
	case 1:
		h.restoreState()
	case 2:
		if !slices.ContainsFunc(h.hosts, func(host *simHost) bool { return len(host.operations) > 0 }) {
			h.tearDown()
		}
	}
}

func (h *history) heal() {
	for _, host := range h.hosts {
		if host.unreachable {
			h.setReachable(host, true)
		}
		if host.providerDown {
			h.setProviderUp(host, true)
		}
	}
}

// mayForget is false once a member has been replaced by force, or a set removed: the history keeps no account of those.
func (h *history) mayForget() bool {
	return len(h.forced) == 0 && !slices.ContainsFunc(h.sets, func(s *drawnSet) bool { return s.removed })
}

// loseState has the specs applied again at once, whatever is out of reach.
func (h *history) loseState() {
	if !h.mayForget() {
		return
	}
	h.forget()
	h.loseStore()
	h.applyAgain()
}

// restoreState lets the restored scheduler run for a while before the specs are applied again.
func (h *history) restoreState() {
	if len(h.backups) == 0 || !h.mayForget() {
		return
	}
	h.forget()
	h.restore(pick(h.Rand, h.backups...))
	h.run(h.IntN(30))
	h.applyAgain()
}

// forget first lets the work end that the old scheduler had begun.
func (h *history) forget() {
	for _, host := range h.hosts {
		if len(host.operations) > 0 || slices.ContainsFunc(host.tasks, func(task *simTask) bool { return task.killed }) {
			h.setReachable(host, true)
			h.setProviderUp(host, true)
		}
		h.updateState(host)
	}
	h.amnesia = true
	h.excuse()
}

func (h *history) applyAgain() {
	for _, s := range h.sets {
		h.apply(s.text())
	}
}

func (h *history) request(s *drawnSet) {
	member := spec.MemberName(s.name, h.IntN(4))
	switch h.IntN(12) {
	case 10:
		_, _ = h.command(h.core.Stop, schedulerapi.Target{Name: pick(h.Rand, s.name, member, member)})
	case 11:
		_, _ = h.command(h.core.Start, schedulerapi.Target{Name: pick(h.Rand, s.name, member)})
	case 0:
		_, _ = h.command(h.core.Restart, schedulerapi.Target{Name: pick(h.Rand, s.name, member)})
	case 1:
		if h.IntN(3) == 0 && !h.amnesia {
			_, _ = h.replace(member)
		}
	case 2:
		h.remove(s.name)
		s.removed = true
	default:
		next := *s
		if next.removed = false; h.IntN(3) == 0 {
			next.command = pick(h.Rand, "serve", "serve2", "fail", "sick")
		} else {
			next.replicas = h.IntN(5)
		}
		if h.tryApply(next.text()) == nil {
			*s = next
		}
	}
}

// finish stops the faults and reverts bad commands. Everything must then come right.
func (h *history) finish() {
	h.heal()
	for _, s := range h.sets {
		_, _ = h.command(h.core.Start, schedulerapi.Target{Name: s.name})
		if (s.command == "fail" || s.command == "sick") && !s.removed {
			s.command = "serve"
			h.apply(s.text())
		}
	}
	h.endOrphans()
	h.replaceTheHopeless()
	if len(h.forced) > 0 {
		h.finishForced()
		return
	}
	h.settle()
	h.run(3)
	disks := h.namedDisks()
	var want, got []string
	for _, s := range h.sets {
		service := h.specs[s.name]
		for ordinal := range 5 {
			name, wanted := spec.MemberName(s.name, ordinal), ordinal < s.replicas && !s.removed
			if wanted {
				want = append(want, name+" "+spec.Hash(name, service.Revision()))
			}
			for _, volume := range service.Volumes(ordinal) {
				h.checkFate(volume.Name, disks[volume.Name], wanted, s.removed && service.Shape().DeleteWhenRemoved)
			}
		}
	}
	for _, task := range h.liveTasks() {
		got = append(got, task.GetName()+" "+task.GetLabels().Get(spec.HashLabel))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		h.t.Fatalf("the tasks are %v, want %v", got, want)
	}
	h.wantCurrentPeers()
	if !h.suppressed || len(h.unacknowledged) > 0 {
		h.t.Fatalf("at rest, suppressed is %v and %d statuses lack an acknowledgement", h.suppressed, len(h.unacknowledged))
	}
}

// replaceTheHopeless does what only a person can: it vouches for a task that has no volume to show that it has ended, and gives up
// a volume whose deletion was lost with the store. A member that has data must never need this.
func (h *history) replaceTheHopeless() {
	for range 20 {
		h.run(150)
		hopeless := false
		for _, service := range h.core.Services() {
			if service.Spec == nil {
				// Its host was out of sight from the loss of the store until after the removal.
				h.remove(service.Name)
				hopeless = true
				continue
			}
			for _, m := range service.Members {
				stateless := len(m.Volumes) == 0 && strings.Contains(m.Reason, "may still be running")
				deleted := h.amnesia && strings.Contains(m.Reason, "is in the trash")
				if stateless || deleted {
					_, err := h.command(h.core.Replace, schedulerapi.Target{Name: m.Name, Force: true})
					h.must(err)
					hopeless = true
				}
			}
		}
		if !hopeless && h.core.Idle() {
			return
		}
	}
}

// finishForced allows for what only a person can mend: two copies of a volume, or a member's volumes on two hosts.
func (h *history) finishForced() {
	h.run(400)
	for _, task := range h.liveTasks() {
		if task.forced {
			h.t.Fatalf("%s was replaced, and still runs", task.GetTaskId().GetValue())
		}
	}
	var stuck []schedulerapi.Member
	for _, service := range h.core.Services() {
		if slices.ContainsFunc(service.Members, func(m schedulerapi.Member) bool {
			return h.forced[m.Name] &&
				(strings.Contains(m.Reason, "several volumes") || strings.Contains(m.Reason, "different hosts"))
		}) {
			continue
		}
		stuck = append(stuck, slices.DeleteFunc(service.Members, func(m schedulerapi.Member) bool { return m.Settled })...)
	}
	if len(stuck) > 0 {
		h.t.Fatalf("these never settle: %+v", stuck)
	}
}

func (h *history) checkFate(name string, disks []*mesos.Resource, wanted, mustBeGone bool) {
	switch {
	case len(disks) == 0 && (wanted || h.volumeIDs[name] != "" && !h.deletable[name]):
		h.t.Fatalf("%s is lost", name)
	case len(disks) == 0 || h.amnesia && !wanted:
	case !disks[0].IsPersistent():
		h.t.Fatalf("%s has leaked, half made or half deleted: %s", name, disks[0].Describe())
	case mustBeGone && !h.undeleted[name]:
		h.t.Fatalf("%s has not been deleted", name)
	}
}
