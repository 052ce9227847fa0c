package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world runs the real Core against the model, on a clock of its own, and checks the guarantees as calls arrive.
type world struct {
	t     failer
	now   time.Time
	ids   int
	core  *Core
	store memoryStore
	hosts []*simHost
	// orphans are the tasks that the master has lost, and history those that it takes to have ended.
	orphans, history []*simTask
	// frameworks counts teardowns, and subscribedAs is that count when the store last had its framework ID.
	frameworks, subscribedAs  int
	agentsRefuse, historyLost bool

	events, unacknowledged []*schedulerpb.Event
	suppressed             bool
	// forgetful has the master know nothing of the tasks of an unreachable agent, as after its own restart.
	forgetful bool
	// surveying is true from a request for a survey until its delivery, and taken is that survey once it has been read.
	surveying bool
	taken     *Survey
	asked     Questions
	holds     []Hold
	pushes    []Push
	pushError error
	peerLists []PeerList
	// handle is how an event reaches the core; a benchmark times it.
	handle func(*schedulerpb.Event)

	// What the user has asked for, and what the scheduler has been told.
	specs  map[string]spec.Service
	told   map[string]*mesos.TaskStatus
	upset  map[string]bool
	forced map[string]bool
	// deletable holds the volumes that a spec has given leave to delete, and volumeIDs what each member has been launched with.
	deletable map[string]bool
	volumeIDs map[string]string
	// replaceable holds the volumes that the user has given up, and former the IDs of those that have since had a successor.
	replaceable, former map[string]bool
	undeleted           map[string]bool
	// frozen holds the services whose spec has not been applied since a restore.
	frozen    map[string]bool
	log       []string
	unchecked bool
}

type memoryStore map[checkpoint.Bucket]map[string][]byte

func (s memoryStore) Scan(bucket checkpoint.Bucket, visit func(string, []byte) error) error {
	for _, key := range slices.Sorted(maps.Keys(s[bucket])) {
		if err := visit(key, s[bucket][key]); err != nil {
			return err
		}
	}
	return nil
}

func (s memoryStore) commit(writes []checkpoint.Write) {
	for _, write := range writes {
		if s[write.Bucket] == nil {
			s[write.Bucket] = map[string][]byte{}
		}
		if s[write.Bucket][write.Key] = write.Value; write.Value == nil {
			delete(s[write.Bucket], write.Key)
		}
	}
}

func newWorld(t failer, hosts int, cpus, poolMB float64) *world {
	w := &world{
		t:           t,
		now:         time.Unix(1e9, 0),
		store:       memoryStore{},
		specs:       map[string]spec.Service{},
		told:        map[string]*mesos.TaskStatus{},
		upset:       map[string]bool{},
		forced:      map[string]bool{},
		deletable:   map[string]bool{},
		volumeIDs:   map[string]string{},
		replaceable: map[string]bool{},
		former:      map[string]bool{},
		frozen:      map[string]bool{},
		undeleted:   map[string]bool{},
	}
	w.handle = func(event *schedulerpb.Event) { w.core.Handle(event) }
	for range hosts {
		w.addHost(cpus, poolMB)
	}
	w.restartScheduler()
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("%v", err)
	}
}

func (w *world) trace(lines ...string) {
	for _, line := range lines {
		if *tracing {
			fmt.Println(w.now.Format(time.TimeOnly), line)
		}
	}
}

func (w *world) newID() string {
	w.ids++
	return fmt.Sprint(w.ids)
}

func (w *world) restartScheduler() {
	w.load()
	w.resubscribe()
}

func (w *world) load() {
	var err error
	w.core, err = Load(
		Config{Owner: testOwner, Now: func() time.Time { return w.now }, NewID: w.newID, Binary: "/bin/stowage"},
		w.store)
	w.must(err)
	w.pushes, w.holds, w.peerLists = nil, nil, nil
}

func (w *world) resubscribe() {
	for _, h := range w.hosts {
		h.offer = nil
	}
	w.events, w.suppressed, w.surveying, w.taken = slices.Clone(w.unacknowledged), true, false, nil
	if w.core.Disconnected(); w.subscribedAs != w.frameworks {
		w.core.FrameworkChanged()
		w.subscribedAs = w.frameworks
	}
	w.store.commit(w.core.Drain().Writes)
	w.core.Subscribed()
	w.flush()
}

func (w *world) flush() []*schedulerpb.Call {
	out := w.core.Drain()
	w.store.commit(out.Writes)
	w.trace(out.News...)
	w.pushes, w.holds = append(w.pushes, out.Pushes...), append(w.holds, out.Holds...)
	w.peerLists = append(w.peerLists, out.PeerLists...)
	if out.Survey != nil {
		w.surveying, w.asked = true, *out.Survey
	}
	for _, call := range out.Calls {
		w.receive(call)
	}
	return out.Calls
}

// crash kills the scheduler before its commit, if calls is negative, or else after so many calls.
func (w *world) crash(calls int) {
	if out := w.core.Drain(); calls >= 0 {
		w.store.commit(out.Writes)
		for w.holds = append(w.holds, out.Holds...); calls > 0 && len(w.holds) > 0; {
			w.receiveHold()
		}
		for _, call := range out.Calls[:min(calls, len(out.Calls))] {
			w.receive(call)
		}
	}
	w.restartScheduler()
}

// deliver hands the core its next event, and leaves the flush to the caller.
func (w *world) deliver() (offers []*mesos.Offer) {
	if len(w.events) == 0 {
		return nil
	}
	event := w.events[0]
	w.events = w.events[1:]
	if status := event.GetUpdate().GetStatus(); status != nil {
		w.told[status.GetTaskId().GetValue()] = status
	}
	w.handle(event)
	return event.GetOffers().GetOffers()
}

func (w *world) deliverAndFlush() {
	offers := w.deliver()
	w.flush()
	for _, offer := range offers {
		if h := w.host(offer.GetAgentId()); h != nil && h.offer == offer {
			w.t.Fatalf("the scheduler sits on an offer of %s", offer.GetHostname())
		}
	}
}

// advanceSurvey reads a requested survey, or delivers one that has been read.
func (w *world) advanceSurvey() {
	switch survey := w.taken; {
	case survey != nil:
		w.surveying, w.taken = false, nil
		w.core.Surveyed(survey)
		w.flush()
	case w.surveying:
		w.taken = w.survey()
	}
}

// freshSurvey is what the API does before each command.
func (w *world) freshSurvey() {
	for wanted := w.core.WantSurvey(); w.core.begun < wanted || w.core.underWay && w.core.begun == wanted; {
		w.flush()
		w.advanceSurvey()
	}
}

func (w *world) pass(d time.Duration) {
	for _, h := range w.hosts {
		if h.misled {
			w.updateState(h)
		}
	}
	w.now = w.now.Add(d)
	w.core.Tick()
	w.flush()
}

// round lets everything that can happen without a fault happen once.
func (w *world) round() {
	w.advanceSurvey()
	w.advanceSurvey()
	w.roundWithoutSurvey()
}

func (w *world) roundWithoutSurvey() {
	w.answerHolds()
	w.allocate()
	for len(w.events) > 0 {
		w.deliverAndFlush()
	}
	for _, h := range w.hosts {
		for range h.operations {
			w.finishOperation(h, mesos.OperationState_OPERATION_FINISHED)
		}
		w.carryOutHolds(h)
	}
	for _, task := range w.liveTasks() {
		w.advanceTask(task)
	}
	for _, push := range w.pushes {
		w.core.Pushed(push.Update, w.pushError)
	}
	w.pushes = nil
	w.writePeerLists()
	for len(w.events) > 0 {
		w.deliverAndFlush()
	}
	w.pass(500 * time.Millisecond)
}

func (w *world) run(rounds int) {
	for range rounds {
		w.round()
	}
}

func (w *world) settle() {
	w.t.Helper()
	for range 1000 {
		w.round()
		dying := slices.ContainsFunc(w.liveTasks(), func(task *simTask) bool {
			return !task.host.unreachable && w.core.abandoned[task.GetTaskId().GetValue()] != nil
		})
		if w.core.Idle() && len(w.events) == 0 && !dying && !w.core.holding {
			return
		}
	}
	w.t.Fatalf("it never settles: %+v", w.core.Services())
}

func (w *world) decode(text string) spec.Service {
	w.t.Helper()
	doc, err := document.ParseOne("test.yaml", []byte(text))
	w.must(err)
	service, err := spec.Decode(doc)
	w.must(err)
	return service
}

func (w *world) tryApply(texts ...string) error {
	w.t.Helper()
	return w.tryRequest(schedulerapi.Apply{}, texts...)
}

func (w *world) tryRequest(request schedulerapi.Apply, texts ...string) error {
	w.t.Helper()
	for _, text := range texts {
		request.Specs = append(request.Specs, w.decode(text))
	}
	w.freshSurvey()
	applied := w.core.Apply(request)
	if applied.Refusal != nil {
		return errors.New(applied.Refusal.Error())
	}
	for _, service := range request.Specs {
		if old, ok := w.specs[service.Name()]; !ok || old.Revision() != service.Revision() || w.frozen[service.Name()] {
			w.excuse()
		}
		w.specs[service.Name()], w.frozen[service.Name()] = service, false
		if shape := service.Shape(); shape.DeleteWhenScaled {
			w.allowDeleting(service, shape.Replicas)
		}
	}
	w.flush()
	return nil
}

func (w *world) apply(texts ...string) {
	w.t.Helper()
	w.must(w.tryApply(texts...))
}

func (w *world) command(
	run func(schedulerapi.Target) (schedulerapi.Outcome, error),
	target schedulerapi.Target,
) (schedulerapi.Outcome, error) {
	w.freshSurvey()
	w.excuse()
	outcome, err := run(target)
	w.trace(fmt.Sprint("command: ", outcome.Message, " ", err))
	w.flush()
	return outcome, err
}

func (w *world) remove(name string) {
	service, frozen := w.specs[name], w.frozen[name]
	w.frozen[name] = false
	switch _, err := w.command(w.core.Remove, schedulerapi.Target{Name: name}); {
	case err != nil:
		w.frozen[name] = frozen
	case service.Shape().DeleteWhenRemoved && !frozen:
		w.allowDeleting(service, 0)
	}
}

func (w *world) replace(member string) (schedulerapi.Outcome, error) {
	outcome, err := w.command(w.core.Replace, schedulerapi.Target{Name: member, Force: true})
	if err != nil {
		return outcome, err
	}
	for _, task := range w.processes() {
		task.forced = task.forced || task.GetName() == member && (task.host.unreachable || task.orphan || w.agentsRefuse)
	}
	set, ordinal, _ := spec.SplitMember(member)
	for _, volume := range w.specs[set].Volumes(ordinal) {
		w.forced[member], w.replaceable[volume.Name] = true, true
	}
	return outcome, nil
}

func (w *world) setOf(member string) string {
	set, _, _ := spec.SplitMember(member)
	return set
}

func (w *world) memberOwning(volume string) string {
	for name, service := range w.specs {
		if ordinal, owned := service.Owner(volume); owned {
			return spec.MemberName(name, ordinal)
		}
	}
	return ""
}

// excuse notes that the tasks which now live may have to stop for another reason than a scale-down.
func (w *world) excuse() {
	for _, task := range w.liveTasks() {
		w.upset[task.GetTaskId().GetValue()] = true
	}
}

func (w *world) allowDeleting(service spec.Service, from int) {
	for ordinal := from; ordinal < 8; ordinal++ {
		for _, volume := range service.Volumes(ordinal) {
			w.deletable[volume.Name] = true
		}
	}
}

func (w *world) checkLaunch(h *simHost, info *mesos.TaskInfo) {
	if w.unchecked {
		return
	}
	name := info.GetName()
	w.log = append(w.log, "launch "+name)
	w.trace(fmt.Sprint("launch ", info.GetTaskId().GetValue(), " on ", h.agent))
	set, ordinal, _ := spec.SplitMember(name)
	if info.GetLabels().Get(spec.HashLabel) != spec.Hash(name, w.specs[set].Revision()) {
		w.upset[info.GetTaskId().GetValue()] = true // it keeps an earlier revision, and will stop in its turn
	}
	ready := map[string]bool{}
	for id, status := range w.told {
		member, _, _ := strings.Cut(id, ".")
		ready[member] = ready[member] ||
			status.GetState() == mesos.TaskState_TASK_RUNNING && (status.Healthy == nil || status.GetHealthy())
	}
	for _, other := range w.processes() {
		if other.GetName() == name && !other.forced {
			w.t.Fatalf("%s is launched while %s lives", info.GetTaskId().GetValue(), other.GetTaskId().GetValue())
		}
	}
	for lower := 0; lower < ordinal && !w.specs[set].Shape().Parallel; lower++ {
		if name := spec.MemberName(set, lower); !ready[name] && !w.core.memberNamed(name).Stopped {
			w.t.Fatalf("%s is launched before %s is ready", name, spec.MemberName(set, lower))
		}
	}
	for _, volume := range w.specs[set].Volumes(ordinal) {
		i := slices.IndexFunc(info.GetResources(), func(r *mesos.Resource) bool {
			return r.GetDisk().GetPersistence().GetId() == volume.Name
		})
		if i < 0 || info.Resources[i].GetDisk().GetVolume().GetContainerPath() != volume.Path ||
			!h.disks.Contains(info.Resources[i]) {
			w.t.Fatalf("%s is launched without a real %s at %s", name, volume.Name, volume.Path)
		}
		id := info.Resources[i].VolumeID()
		if before := w.volumeIDs[volume.Name]; before != "" && before != id {
			if w.former[before] = true; w.former[id] || !w.deletable[volume.Name] && !w.replaceable[volume.Name] {
				w.t.Fatalf("%s had the disk %s as %s, and now gets %s", name, before, volume.Name, id)
			}
		}
		if other := w.writer(id); other != nil {
			w.t.Fatalf("%s gets %s while %s writes to it", name, volume.Name, other.GetTaskId().GetValue())
		}
		w.volumeIDs[volume.Name], w.deletable[volume.Name], w.replaceable[volume.Name] = id, false, false
	}
}

func (w *world) checkKill(task *simTask) {
	if task.killed {
		return
	}
	w.log = append(w.log, "kill "+task.GetName())
	set, ordinal, _ := spec.SplitMember(task.GetName())
	twice := slices.ContainsFunc(w.processes(), func(other *simTask) bool {
		return other != task && other.GetName() == task.GetName()
	})
	if w.frozen[set] && !task.forced && !twice {
		w.t.Fatalf("%s is stopped on the word of a restored store", task.GetName())
	}
	if task.forced || w.upset[task.GetTaskId().GetValue()] || w.specs[set].Shape().Parallel || w.specs[set].NFS != nil {
		return
	}
	for _, other := range w.liveTasks() {
		if otherSet, higher, _ := spec.SplitMember(other.GetName()); otherSet == set && higher > ordinal && !other.forced {
			w.t.Fatalf("%s is stopped before %s", task.GetName(), other.GetName())
		}
	}
}

func (w *world) checkOperation(op *mesos.Offer_Operation) {
	disk := op.Consumed()[0]
	if name := framework.NameOf(disk); op.GetDestroy() != nil ||
		op.GetDestroyDisk() != nil && (!w.deletable[name] || w.volumeIDs[name] == disk.VolumeID()) {
		w.t.Fatalf("%s of %s, which is kept or should go to the trash", op.GetType(), name)
	}
}

// namedDisks are the providers' disks that have a name, less those of members that were replaced by force.
func (w *world) namedDisks() map[string][]*mesos.Resource {
	named := map[string][]*mesos.Resource{}
	for _, h := range w.hosts {
		for _, disk := range h.disks.List() {
			name := framework.NameOf(disk)
			if _, member, _ := strings.Cut(name, "-"); name != "" && !w.forced[member] {
				named[name] = append(named[name], disk)
			}
		}
	}
	return named
}

func (w *world) checkDisks() {
	if w.unchecked {
		return
	}
	for name, disks := range w.namedDisks() {
		if len(disks) > 1 || disks[0].Bytes() != 64<<20 {
			w.t.Fatalf("%s was made twice: %v", name, disks)
		}
	}
}

func (w *world) member(name string) schedulerapi.Member {
	w.t.Helper()
	for _, service := range w.core.Services() {
		for _, member := range service.Members {
			if member.Name == name {
				return member
			}
		}
	}
	w.t.Fatalf("there is no member %s", name)
	return schedulerapi.Member{}
}
