package core

import (
	"errors"
	"maps"
	"slices"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// This file adds to the model the events after which the master is wrong about a task: new IDs, holds, teardowns, and lost stores.

// newAgentID leaves the host's tasks running as orphans. The master declares them gone if it still had
// the old agent, and otherwise keeps them unreachable for ever.
func (w *world) newAgentID(h *simHost, replacesOld bool) {
	w.trace("the agent ID " + h.agent + " is gone")
	h.operations, h.unreachable = nil, false
	for _, task := range w.orphans {
		task.orphan = task.orphan || task.host == h
	}
	for _, task := range h.tasks {
		task.orphan, w.orphans = true, append(w.orphans, task)
		if replacesOld {
			// Only a volume could show that such a task lives.
			task.forced = task.forced || len(task.volumeIDs()) == 0
			w.recordEnd(task, mesos.TaskState_TASK_GONE)
		}
		w.sendTaskStatus(task.GetTaskId(), task.reported(), false)
	}
	h.tasks, h.agent = nil, h.name+"-"+w.newID()
	w.newProviderID(h)
}

// newProviderID announces each volume as it was, and withholds those that a process has open.
func (w *world) newProviderID(h *simHost) {
	h.operations = nil
	id := &mesos.ResourceProviderID{Value: new("provider-" + w.newID())}
	w.rewrite(h, func(disk *mesos.Resource) *mesos.Resource {
		if disk.ProviderId = id; !naming.Held(disk) && w.writer(disk.VolumeID()) != nil {
			return naming.Hold{Reason: naming.Withheld}.On(disk, 1)
		}
		return disk
	})
}

// movePool takes the pool of a host that has died to a new one.
func (w *world) movePool(h *simHost) {
	for _, task := range w.processes() {
		task.dead = task.dead || task.host == h
	}
	h.name = "moved" + w.newID()
	w.newAgentID(h, false)
}

func (w *world) rewrite(h *simHost, change func(*mesos.Resource) *mesos.Resource) {
	w.finishSpeculative(h)
	disks := h.disks.List()
	h.disks = mesos.ResourceSet{}
	for _, disk := range disks {
		if disk = change(disk.Clone()); disk != nil {
			h.disks.Add(disk)
		}
	}
	w.updateState(h)
}

// carryOutHolds is the provider's own work: it fills the trash, and frees what is no longer open.
func (w *world) carryOutHolds(h *simHost) {
	due := func(disk *mesos.Resource) bool {
		reason := naming.HoldOf(disk).Reason
		return reason == naming.Delete || reason == naming.Withheld && w.writer(disk.VolumeID()) == nil
	}
	if h.unreachable || h.providerDown || !slices.ContainsFunc(h.disks.List(), due) {
		return
	}
	w.rewrite(h, func(disk *mesos.Resource) *mesos.Resource {
		switch {
		case !due(disk):
			return disk
		case naming.HoldOf(disk).Reason == naming.Delete:
			return naming.Hold{Reason: naming.Trash}.On(naming.Unheld(disk), 1)
		default:
			return naming.Unheld(disk)
		}
	})
}

// receiveHold has the master answer the oldest hold, and returns that answer.
func (w *world) receiveHold() (hold Hold, busy bool) {
	hold, w.holds = w.holds[0], w.holds[1:]
	h := w.host(hold.Disk.Host.ID)
	if h == nil || h.unreachable {
		return hold, true
	}
	if free, _ := h.free(); !free.Contains(hold.Disk.Resource) {
		return hold, true
	}
	w.trace(string(hold.Reason) + " " + hold.Disk.Describe())
	w.checkHold(h, hold)
	held := naming.Hold{Reason: hold.Reason}.On(hold.Disk.Resource, 1)
	for _, set := range []*mesos.ResourceSet{&h.disks, &h.shown} {
		w.must(set.Subtract(hold.Disk.Resource))
		set.Add(held)
	}
	h.offer = nil
	return hold, false
}

func (w *world) answerHolds() {
	for len(w.holds) > 0 {
		hold, busy := w.receiveHold()
		w.core.Held(hold, busy, nil)
	}
}

func (w *world) checkHold(h *simHost, hold Hold) {
	name, id := naming.Of(hold.Disk.Resource), hold.Disk.VolumeID()
	switch {
	case naming.Held(hold.Disk.Resource) || !h.disks.Contains(hold.Disk.Resource):
		w.t.Fatalf("a hold on %s crosses a change by its provider, and would abort the agent", name)
	case hold.Reason == naming.Delete && (!w.deletable[name] || w.frozen[w.setOf(w.memberOwning(name))]):
		w.t.Fatalf("%s is deleted, and no spec has given it up", name)
	case hold.Reason == naming.Superseded && w.volumeIDs[name] == id && !w.replaceable[name]:
		w.t.Fatalf("%s is superseded, and is its member's current volume", name)
	case hold.Reason != naming.Delete && hold.Reason != naming.Superseded:
		w.t.Fatalf("the scheduler asks for %s of %s", hold.Reason, name)
	}
}

// heldFor lists the names of the volumes that have a hold for the reason.
func (w *world) heldFor(reason naming.Reason) (names []string) {
	for _, h := range w.hosts {
		for _, disk := range h.disks.List() {
			if naming.HoldOf(disk).Reason == reason {
				names = append(names, naming.Of(disk))
			}
		}
	}
	slices.Sort(names)
	return names
}

// changeVolume is what a user's command does to the volumes that have, or had, a name. Nil erases.
func (w *world) changeVolume(name string, change func(*mesos.Resource) *mesos.Resource) {
	for _, h := range w.hosts {
		w.rewrite(h, func(disk *mesos.Resource) *mesos.Resource {
			if naming.Of(disk) != name {
				return disk
			}
			return change(disk)
		})
	}
}

func (w *world) trash(name string) {
	w.changeVolume(name, func(disk *mesos.Resource) *mesos.Resource {
		return naming.Hold{Reason: naming.Trash}.On(disk, 1)
	})
}

// undelete brings back the last volume that a member had, if it is in the trash and nothing has its name.
func (w *world) undelete(name string) {
	for _, h := range w.hosts {
		if h.unreachable || h.providerDown || len(h.operations) > 0 ||
			slices.ContainsFunc(h.shown.List(), func(disk *mesos.Resource) bool { return framework.NameOf(disk) == name }) {
			return
		}
	}
	w.trace("undelete " + name)
	w.changeVolume(name, func(disk *mesos.Resource) *mesos.Resource {
		if naming.HoldOf(disk).Reason != naming.Trash || disk.VolumeID() != w.volumeIDs[name] {
			return disk
		}
		w.undeleted[name] = true
		return naming.Renamed(disk, name, w.now)
	})
}

// tearDown frees every task's resources at once. The tasks run on until each is ended.
func (w *world) tearDown() {
	w.trace("teardown")
	for _, h := range w.hosts {
		w.orphans, h.tasks = append(w.orphans, h.tasks...), nil
	}
	for _, task := range w.orphans {
		task.tornDown, task.state = true, mesos.TaskState_TASK_KILLED
	}
	// Mesos 1.12 lists no task of a removed framework, ended or not.
	w.history, w.unacknowledged = nil, nil
	w.frameworks++
	w.resubscribe()
}

func (w *world) recordEnd(task *simTask, state mesos.TaskState) {
	task.state, w.history = state, append(w.history, task)
}

// processes are the tasks that really run, whatever the master says.
func (w *world) processes() []*simTask {
	return slices.DeleteFunc(slices.Concat(w.liveTasks(), w.orphans), func(task *simTask) bool { return task.dead })
}

func (w *world) endOrphans() {
	for _, task := range w.orphans {
		task.dead = true
	}
}

func (w *world) writer(volumeID string) *simTask {
	for _, task := range w.processes() {
		if slices.Contains(task.volumeIDs(), volumeID) {
			return task
		}
	}
	return nil
}

func (t *simTask) volumeIDs() (ids []string) {
	for _, r := range t.GetResources() {
		if r.IsPersistent() {
			ids = append(ids, r.VolumeID())
		}
	}
	return ids
}

// answer adds to a survey what was asked besides.
func (w *world) answer(survey *Survey, asked Questions) {
	survey.OnAgent, survey.Teardown = map[string]AgentTasks{}, w.frameworks > 0
	for _, h := range w.hosts {
		switch {
		case !asked.Absences:
		case h.unreachable:
			survey.Absences = append(survey.Absences, cluster.Absence{AgentID: h.agent, Reason: "is unreachable"})
		case h.providerDown:
			survey.Absences = append(survey.Absences,
				cluster.Absence{Host: h.name, AgentID: h.agent, Provider: "local", Reason: "is down"})
		}
		if h.unreachable || !asked.History && !slices.Contains(asked.Agents, h.agent) {
			continue
		}
		var answer AgentTasks
		for _, task := range w.processes() {
			if task.GetAgentId().GetValue() != h.agent {
				continue
			}
			if answer.IDs = append(answer.IDs, task.GetTaskId().GetValue()); task.tornDown {
				answer.TornDown = append(answer.TornDown, task.listed())
			}
		}
		if w.agentsRefuse {
			answer = AgentTasks{Err: errors.New("401 Unauthorized")}
		}
		survey.OnAgent[h.agent] = answer
	}
	for _, task := range w.orphans {
		// Its tasks' volumes show that an unreachable agent has come back. Otherwise an operator says so, once they have ended.
		if asked.Absences && task.orphan && !task.dead && (task.tornDown || !task.state.Terminal() && w.forgetful) {
			survey.Absences = append(survey.Absences,
				cluster.Absence{AgentID: task.GetAgentId().GetValue(), Reason: "is unreachable"})
		}
	}
	for _, task := range w.history {
		if asked.History && !w.historyLost {
			survey.Ended = append(survey.Ended, task.listed())
		}
	}
}

// backup is a copy of the scheduler's store, with the framework ID that goes with it.
type backup struct {
	store     memoryStore
	framework int
}

func (w *world) backUp() backup { return backup{w.store.clone(), w.subscribedAs} }

func (s memoryStore) clone() memoryStore {
	copied := memoryStore{}
	for bucket, records := range s {
		copied[bucket] = maps.Clone(records)
	}
	return copied
}

func (w *world) restore(from backup) {
	w.trace("the store is restored")
	w.store, w.subscribedAs = from.store.clone(), from.framework
	w.load()
	w.core.Restored()
	for name := range w.specs {
		w.frozen[name] = true
	}
	w.resubscribe()
}

func (w *world) loseStore() {
	w.trace("the store is lost")
	w.store = memoryStore{}
	w.restartScheduler()
}
