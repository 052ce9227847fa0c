package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

// jobActions join the others in the histories whose plugin grows and copies volumes.
var jobActions = []action{
	{10, (*world).endSomeTask},
	{16, (*world).startSomeJob},
	{24, (*world).reshapeSomeVolume},
	{12, (*world).copySomeVolume},
	{10, (*world).readSomeVolumes},
	{6, (*world).fillSomeVolumes},
	{8, (*world).moveSomeVolumes},
	{3, (*world).cancelSomeJob},
}

// furnish gives jobs something to work on from the start: named volumes, with data and a snapshot.
func (w *world) furnish() {
	for n := range 3 {
		for _, pool := range w.some(1, (*mesos.Resource).IsPool) {
			named := w.mesos.name(pool.WithQuantity(mesos.QuantityOf(16))).info.Converted()[0]
			made := w.mesos.createDisk(named, mesos.Resource_DiskInfo_Source_MOUNT, "")
			w.wait(time.Second)
			for _, disk := range made.status.GetConvertedResources() {
				task := w.mesos.launch(w.mesos.persist(disk).info.Converted()[0])
				w.wait(2 * time.Second)
				w.mesos.endTask(task)
				w.startJob(&record.Job{
					Id: fmt.Sprintf("%08x-job", n), Kind: record.Job_SNAPSHOT, VolumeIds: []string{disk.VolumeID()}, SnapshotName: "a",
				})
				w.wait(2 * time.Second)
			}
		}
	}
}

func (w *world) someSnapshotName() string { return oneOf(w, "a", "a", "b") }

func (w *world) persistentVolumes() []*mesos.Resource {
	return slices.DeleteFunc(w.mesos.total.List(), func(r *mesos.Resource) bool { return !r.IsPersistent() })
}

func (w *world) startSomeJob() {
	volumes := w.persistentVolumes()
	if len(volumes) == 0 {
		return
	}
	r := oneOf(w, volumes...)
	order := &record.Job{
		Id: fmt.Sprintf("%08x-job", w.rand.Uint32()), VolumeIds: []string{r.VolumeID()}, SnapshotName: w.someSnapshotName(),
		Kind: oneOf(w, record.Job_GROW, record.Job_SNAPSHOT, record.Job_SNAPSHOT, record.Job_SNAPSHOT, record.Job_REMOVE_SNAPSHOT),
	}
	switch order.GetKind() {
	case record.Job_GROW:
		order.Bytes = r.Bytes() + oneOf[int64](w, 16, 32, 2000)*megabyte
	case record.Job_REMOVE_SNAPSHOT:
		w.unwanted[order.GetSnapshotName()] = true
	case record.Job_SNAPSHOT:
		if other := oneOf(w, volumes...); w.chance(4) {
			order.VolumeIds = append(order.VolumeIds, other.VolumeID())
		}
	}
	w.startJob(order)
}

// startJob follows the job as a command would, so that the world knows which snapshots were reported as taken.
func (w *world) startJob(order *record.Job) {
	w.note("a command asks for the job %s: %s of %v", order.GetId(), order.GetKind(), order.GetVolumeIds())
	w.ask(func(p *provider.Provider) {
		job, err := p.StartJob(order)
		for deadline := w.now.Add(settlePatience); err == nil && job.GetStep() != record.Job_ENDED && w.now.Before(deadline); {
			job, err = p.AwaitJob(job.GetId(), deadline)
		}
		w.note("the job %s: %v %s", order.GetId(), err, job.GetFailure())
		if err == nil && job.GetStep() == record.Job_ENDED && job.GetFailure() == "" {
			w.reported[job.GetId()] = true
			w.seen["job "+job.GetKind().String()]++
		}
	})
}

func (w *world) cancelSomeJob() {
	oneOf(w, w.startSomeJob, w.readSomeVolumes, w.fillSomeVolumes, w.moveSomeVolumes)()
	w.run(w.rand.IntN(40), oneOf(w, 0, time.Second))
	w.ask(func(p *provider.Provider) {
		if jobs := p.Jobs(); len(jobs) > 0 && p.CancelJob(jobs[len(jobs)-1].GetId()) == nil {
			w.seen["cancelled job"]++
		}
	})
}

func (w *world) reshapeSomeVolume() {
	for _, r := range w.some(1, func(r *mesos.Resource) bool { return r.IsPersistent() && naming.Labelled(r) }) {
		hold := oneOf(w,
			naming.Hold{Reason: naming.Resize, Bytes: r.Bytes() + oneOf[int64](w, 0, 16, 2000)*megabyte},
			naming.Hold{Reason: naming.Rename, Name: fmt.Sprint("n", w.serial+1)},
			naming.Hold{Reason: naming.Revert, Snapshot: w.someSnapshotName()},
			naming.Hold{Reason: naming.Revert, Snapshot: "a"})
		for _, former := range w.persistentVolumes() {
			if held := naming.HoldOf(former); held.Reason == naming.Trash && naming.Of(former) == naming.Of(r) && w.now.Before(held.Until) {
				hold = naming.Hold{Reason: naming.Revert, VolumeID: former.VolumeID()}
				w.seen["revert undone"]++
			}
		}
		w.mesos.hold(r, hold)
	}
}

// copySomeVolume names any volume as the origin, also one of another role.
func (w *world) copySomeVolume() {
	volumes := w.persistentVolumes()
	for _, pool := range w.some(1, func(r *mesos.Resource) bool { return r.IsPool() && len(r.GetReservations()) == 1 }) {
		if len(volumes) > 0 {
			origin := naming.Origin{VolumeID: oneOf(w, volumes...).VolumeID(), Snapshot: oneOf(w, "", w.someSnapshotName())}
			w.mesos.createDisk(w.mesos.nameCopy(pool, origin).info.Converted()[0], mesos.Resource_DiskInfo_Source_MOUNT, "")
		}
	}
}

// copyOf is the data that a volume starts with, which the plugin makes under the name.
// After a revert, a snapshot outlives the volume that it was taken of.
func (w *world) copyOf(data []*write, name string, reverted bool) (copied []*write) {
	for _, file := range data {
		erased := slices.ContainsFunc(w.mesos.operations, func(op *operation) bool {
			return op.state() == mesos.OperationState_OPERATION_FINISHED && slices.Contains(op.doomed, file)
		})
		w.require(!erased || reverted, "a copy was made of data of %s, which had been destroyed", file.persistenceID)
		owner := strings.TrimSuffix(file.role, "/volumes")
		if op := w.creatorOf(name); op != nil && file.role != "" && !file.inherited && !w.handedOver(file) {
			asker := naming.OwnerRole(op.info.GetCreateDisk().GetSource())
			w.require(asker == owner, "role %s got a copy of data of role %s", asker, owner)
		}
		copied = append(copied, &write{persistenceID: file.persistenceID, inherited: true, copied: true, storesLost: w.storesLost})
		w.seen["copied data"]++
	}
	return copied
}

// checkCopy runs for each volume in an UPDATE_STATE. A copy is never there for anyone to take.
func (w *world) checkCopy(v *pluginVolume, r *mesos.Resource) {
	v.offered = true
	w.checkTransferred(v, r)
	w.checkMoved(v, r)
	for _, file := range v.data {
		// Without a record of the origin, a plugin's own clones and a tenant's look alike.
		recognisable := w.can.KeepsIdentity || file.storesLost == w.storesLost
		if file.copied && recognisable && !w.handedOver(file) && !w.everHeld(v.id) {
			w.require(naming.Held(r) || len(r.GetReservations()) > 1, "the copy %s is offered to anyone", v.id)
		}
	}
}

func (w *world) checkDeleteSnapshot(s *pluginSnapshot) {
	doomed := slices.ContainsFunc(w.mesos.operations, func(op *operation) bool {
		reason, kind := holdOf(op).Reason, op.info.GetType()
		return slices.ContainsFunc(s.family.ids, op.on) && (reason == naming.Delete || reason == naming.Purge || reason == naming.Move ||
			kind == mesos.Offer_Operation_DESTROY || kind == mesos.Offer_Operation_DESTROY_DISK)
	})
	w.require(!w.reported[s.jobID] || doomed || w.unwanted[s.ID[len(s.ID)-1:]], "the snapshot %s was deleted unasked", s.ID)
}

// unfinishedJobs says what keeps the jobs and snapshots from being at rest, or "".
func (w *world) unfinishedJobs() string {
	if !w.can.Snapshot {
		return ""
	}
	reason := "the provider does not answer"
	w.ask(func(p *provider.Provider) {
		listed := p.Snapshots()
		found := ""
		for _, job := range p.Jobs() {
			if job.GetStep() != record.Job_ENDED {
				found = fmt.Sprintf("the job %s is at %s", job.GetId(), job.GetStep())
			}
		}
		for _, id := range slices.Sorted(maps.Keys(w.plugin.snapshots)) {
			if !slices.ContainsFunc(listed, func(s provider.Snapshot) bool { return s.ID == id }) {
				found = fmt.Sprintf("the snapshot %s is leaked", id)
			}
		}
		reason = found
	})
	w.wait(settlePause / 4)
	return reason
}
