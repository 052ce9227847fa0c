package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

const (
	settlePatience = 45 * time.Minute
	// settlePause is longer than an update is held back when all is quiet.
	settlePause = time.Second
)

func (w *world) creatorOf(name string) *operation {
	for _, op := range w.mesos.operations {
		if op.info.GetType() == mesos.Offer_Operation_CREATE_DISK && op.uuid.Text() == name {
			return op
		}
	}
	return nil
}

func (w *world) checkCreate(name string, bytes int64) {
	if strings.Contains(name, "-fill-") {
		return
	}
	op := w.creatorOf(name)
	if w.require(op != nil, "CreateVolume under the name %s, which is no operation's", name) {
		w.require(op.status == nil, "CreateVolume for %s, which has ended", op)
		w.require(bytes == op.info.GetCreateDisk().GetSource().Bytes(), "CreateVolume for %s with the wrong size", op)
	}
}

func (w *world) destroying(id string) bool {
	return slices.ContainsFunc(w.mesos.operations, func(op *operation) bool {
		return op.status == nil && op.info.GetType() == mesos.Offer_Operation_DESTROY_DISK && op.on(id)
	})
}

func (w *world) checkDelete(id string) {
	if v := w.plugin.volumes[id]; v != nil && v.lost {
		w.checkWipe(v)
		return
	}
	if v := w.plugin.volumes[id]; v == nil && w.can.Snapshot || v != nil && (v.byJob && !v.offered || v.disposable()) {
		return
	}
	w.require(w.destroying(id) || w.askedToRemove(id), "DeleteVolume on %s, which nobody asked to remove", id)
	w.require(!w.mesos.orphans[id], "DeleteVolume on %s, which a process has open", id)
	if v := w.plugin.volumes[id]; v != nil {
		for _, file := range v.data {
			w.require(file.inherited && w.destroying(id) || w.mayPurge(file) && (w.can.DeleteErases || w.faulty),
				"DeleteVolume on %s, which still holds data of %s", id, file.persistenceID)
		}
	}
}

func (w *world) checkWipe(v *pluginVolume) {
	if v.byJob && !v.offered || v.disposable() {
		return
	}
	w.require(!w.mesos.orphans[v.id], "a wipe of %s, which a process has open", v.id)
	for _, file := range v.data {
		asked := slices.ContainsFunc(w.mesos.operations, func(op *operation) bool {
			return op.status == nil && slices.Contains(op.doomed, file)
		})
		w.require(asked || w.mayPurge(file) || file.inherited && w.destroying(v.id),
			"a wipe of %s erases data of %s, which no pending operation destroys", v.id, file.persistenceID)
	}
}

// checkLaunch returns the volume that the task finds.
func (w *world) checkLaunch(l *launch) *pluginVolume {
	id := l.volume.VolumeID()
	v := w.plugin.volumes[id]
	if !w.require(v != nil && v.atTarget, "a task was started on the bare mount point of %s", id) {
		return nil
	}
	v.used = true
	w.require(!v.failed, "a task was started on the failed filesystem of %s", id)
	w.require(!w.mesos.orphans[id], "a task was started on %s, to which an older one still writes", id)
	for _, file := range v.data {
		own := file.persistenceID == l.volume.GetDisk().GetPersistence().GetId() ||
			slices.Contains(file.names, naming.Of(l.volume))
		w.require(file.inherited || own, "a task on %s sees the data of %s", id, file.persistenceID)
	}
	return v
}

// checkOutcome runs when Mesos first learns how an operation ended.
func (w *world) checkOutcome(op *operation) {
	finished := op.state() == mesos.OperationState_OPERATION_FINISHED
	switch op.info.GetType() {
	case mesos.Offer_Operation_DESTROY:
		for _, v := range w.plugin.volumes {
			left := slices.ContainsFunc(v.data, func(file *write) bool { return slices.Contains(op.doomed, file) })
			w.require(!finished || !left, "%s finished, but left data on %s", op, v.id)
		}
	case mesos.Offer_Operation_DESTROY_DISK:
		id := op.info.GetDestroyDisk().GetSource().VolumeID()
		v := w.plugin.volumes[id]
		w.require(!finished || !w.can.CreateDelete || v == nil || w.plugin.unborn(v),
			"%s finished, but the plugin still has %s", op, id)
	case mesos.Offer_Operation_CREATE_DISK:
		dropped := op.state() == mesos.OperationState_OPERATION_DROPPED
		w.require(!dropped || w.plugin.madeAs[op.uuid.Text()] == 0,
			"%s was dropped, but its volume was made and is leaked", op)
		for _, r := range op.status.GetConvertedResources() {
			if !slices.ContainsFunc(w.mesos.operations, func(later *operation) bool {
				return later.info.GetDestroyDisk().GetSource().VolumeID() == r.VolumeID() &&
					later.uuid.Text() > op.uuid.Text()
			}) {
				w.mesos.owned[r.VolumeID()] = !w.askedToRemove(r.VolumeID())
			}
		}
	}
}

// checkTotal runs whenever the provider has changed Mesos' total.
func (w *world) checkTotal() {
	var sum int64
	disks := map[string]bool{}
	for _, r := range w.mesos.total.List() {
		// The space of a volume that is being purged may be back in the pool already.
		if naming.HoldOf(r).Reason != naming.Purge {
			sum += r.Bytes()
		}
		raw := r.Source().GetType() == mesos.Resource_DiskInfo_Source_RAW
		disks[r.VolumeID()] = !raw
		if v := w.plugin.volumes[r.VolumeID()]; v != nil && raw {
			creator := w.creatorOf(v.name)
			w.require(creator == nil || creator.status != nil || creator.providerID != w.mesos.providerID,
				"%s is offered as pre-existing while %s is making it", v.id, creator)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(w.mesos.owned)) {
		w.require(disks[id] || !w.mesos.owned[id], "the disk %s is lost from the total", id)
	}
	w.require(w.murky || sum <= w.capacityMB*megabyte, "%d MB are offered, of %d that exist", sum/megabyte, w.capacityMB)
}

// unfinished says what keeps the world from being at rest, or "".
func (w *world) unfinished() string {
	c := w.mesos
	if !c.connected() || len(c.stream.unsettled)+len(c.stream.calls) > 0 {
		return "the provider is not subscribed, or has not dealt with every event"
	}
	for _, op := range c.operations {
		if op.providerID == c.providerID && !op.acknowledged {
			return fmt.Sprintf("%s has no acknowledged status", op)
		}
	}
	if slices.ContainsFunc(c.tasks, func(l *launch) bool { return !l.running }) {
		return "a publish has no answer"
	}
	if len(w.plugin.running) > 0 {
		return "a call to the plugin is running"
	}
	for _, r := range c.total.List() {
		if hold := naming.HoldOf(r); naming.Held(r) && !hold.Reason.SetAside() && !c.inUse(r.VolumeID()) &&
			!c.orphans[r.VolumeID()] {
			return fmt.Sprintf("%s has a hold for %s", r.VolumeID(), hold.Reason)
		}
	}
	return cmp.Or(w.discrepancy(), w.unfinishedJobs())
}

// discrepancy compares Mesos' total with what the plugin really has.
func (w *world) discrepancy() string {
	pools, reserved := map[string]int64{}, map[string]int64{}
	for _, r := range w.mesos.total.List() {
		switch profile := r.Source().GetProfile(); {
		case r.IsPool() && len(r.GetReservations()) > 1:
			reserved[profile] += r.Bytes()
		case r.IsPool():
			pools[profile] += r.Bytes()
		case w.plugin.volumes[r.VolumeID()] == nil && w.can.ListVolumes && len(r.GetReservations()) == 1 && r.Source().GetProfile() == "":
			return fmt.Sprintf("%s is offered, but the plugin does not have it", r.VolumeID())
		}
	}
	for _, v := range w.plugin.sorted() {
		// Without a listing, a volume whose creation failed after its effect cannot be found.
		creator := w.creatorOf(v.name)
		findable := w.can.ListVolumes || creator != nil && creator.state() == mesos.OperationState_OPERATION_FINISHED
		if findable && w.mesos.offered(v.id) == nil {
			return fmt.Sprintf("the plugin's volume %s is leaked", v.id)
		}
	}
	if w.interval == 0 && w.murky {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(w.profiles)) {
		if want := max(w.plugin.free-reserved[name], 0); pools[name] != want {
			return fmt.Sprintf("pool %s has %d MB, and the plugin %d MB", name, pools[name]/megabyte, want/megabyte)
		}
		delete(pools, name)
	}
	if len(pools) > 0 {
		return "a withdrawn profile still has a pool"
	}
	return ""
}

// settle runs until all is finished, and stays so. If that never comes, it is a violation.
func (w *world) settle() {
	w.start()
	deadline := w.now.Add(settlePatience)
	for pause := settlePause; w.violation == ""; pause += pause / 4 {
		was, updates := w.unfinished(), w.mesos.updates
		w.wait(pause)
		reason := w.unfinished()
		if was == "" && reason == "" && updates == w.mesos.updates {
			return
		}
		w.require(w.now.Before(deadline), "without further faults, still %s", reason)
	}
}

// heal ends all faults, and checks that the provider then comes to rest with nothing lost.
func (w *world) heal() {
	c := w.mesos
	w.note("the faults stop")
	w.plugin.faults, w.store.failNext, w.crashIn = nil, false, 0
	c.down, c.loseStatuses, c.loseAcknowledgements = false, 0, 0
	clear(c.orphans)
	w.settle()
	for w.violation == "" && slices.ContainsFunc(c.total.List(), func(r *mesos.Resource) bool { return naming.HoldOf(r).Reason == naming.Trash }) {
		w.wait(keepTrash + 2*time.Minute)
		w.settle()
		w.require(!slices.ContainsFunc(c.total.List(), w.overdue), "the trash is not emptied")
	}

	// What Mesos has pieced together from statuses must be what the provider has on disk.
	before := c.total.List()
	w.crash(errPowerCut)
	w.settle()
	for _, r := range before {
		after := c.total.Get(r.Kind())
		if now := c.offered(r.VolumeID()); now != nil && !r.IsPool() && !r.IsPersistent() {
			// The listing after the restart may have brought a newer context.
			after = now.Clone()
			after.Source().Metadata = r.Source().GetMetadata()
		}
		plain := r.Source().GetType() == mesos.Resource_DiskInfo_Source_RAW && len(r.GetReservations()) == 1
		w.require(after.Same(r) || naming.HoldOf(r).Reason == naming.Purge || plain && (w.interval == 0 || !r.IsPool()),
			"Mesos had %s, which the provider has not", r.Describe())
	}

	c.tasks = nil
	for _, r := range c.offer() {
		if r.IsPersistent() && w.plugin.volumes[r.VolumeID()] != nil && w.violation == "" {
			l := c.launch(r)
			w.settle()
			w.require(l.running, "no task can use %s", r.Describe())
		}
	}
}
