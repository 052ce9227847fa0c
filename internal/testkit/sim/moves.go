package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

// arrival is one volume's copy on another host, which is not simulated beyond this.
type arrival struct {
	jobID string
	// data is what the last pass saw.
	data           []*write
	sealed, failed bool
	// storesLost is the world's count at the seal.
	storesLost int
}

func (w *world) moveSomeVolumes() {
	volumes := w.some(oneOf(w, 1, 1, 2), func(r *mesos.Resource) bool { return r.IsPersistent() && naming.Labelled(r) })
	order := &record.Job{Id: fmt.Sprintf("%08x-move", w.rand.Uint32()), Kind: record.Job_MOVE, Live: w.chance(2)}
	for _, r := range volumes {
		order.VolumeIds = append(order.VolumeIds, r.VolumeID())
	}
	if len(volumes) == 0 {
		return
	}
	w.startJob(order)
	w.run(w.rand.IntN(40), oneOf(w, 0, time.Second))
	// The client that is to hold them may die, or be late.
	for _, id := range order.GetVolumeIds() {
		for _, r := range w.some(1, func(r *mesos.Resource) bool { return r.VolumeID() == id && r.IsPersistent() && !w.chance(8) }) {
			w.mesos.hold(r, naming.Hold{Reason: naming.Move, Job: order.GetId()})
		}
	}
}

// callTarget stands for the other host. It takes a while, and its answer may get lost.
func (w *world) callTarget(ctx context.Context, t provider.Transfer) error {
	away := w.chance(20)
	if v := w.plugin.volumes[t.Job.GetVolumeIds()[0]]; v != nil && v.lostTarget {
		away = t.Job.GetStep() == record.Job_SWITCH
	}
	if w.sleep(oneOf(w, time.Millisecond, time.Second)); ctx.Err() != nil || away {
		return errors.New("the target is away")
	}
	gaveUp := w.chance(8)
	for _, id := range t.Job.GetVolumeIds() {
		v := w.plugin.volumes[id]
		if v == nil {
			continue
		}
		switch a := v.arrival; t.Job.GetStep() {
		case record.Job_LAST_PASS:
			w.require(!w.mesos.inUse(id) && !w.mesos.orphans[id], "the last pass reads %s while a task has it", id)
			v.arrival = &arrival{jobID: t.Job.GetId(), data: slices.Clone(v.data)}
		case record.Job_SWITCH:
			if w.require(a != nil && a.jobID == t.Job.GetId(), "%s is switched with no last pass", id); a == nil || a.sealed {
				continue
			}
			if a.failed = a.failed || gaveUp; a.failed {
				return provider.ErrTargetFailed
			}
			w.require(!slices.ContainsFunc(v.data, func(file *write) bool { return !slices.Contains(a.data, file) }),
				"%s was written to after its last pass", id)
			a.sealed, a.storesLost = true, w.storesLost
		}
	}
	if w.boundary(); t.Job.GetStep() == record.Job_SWITCH && w.chance(3) {
		w.seen["lost answer to a switch"]++
		return errors.New("the connection was cut")
	}
	return nil
}

// checkMoved runs for each volume in an UPDATE_STATE. Of a volume and its copy, exactly one is ever in service.
func (w *world) checkMoved(v *pluginVolume, r *mesos.Resource) {
	asked := func(reasons ...naming.Reason) bool {
		return slices.ContainsFunc(w.mesos.operations, func(op *operation) bool {
			hold := holdOf(op)
			return (op.on(v.id) || hold.VolumeID == v.id) && slices.Contains(reasons, hold.Reason)
		})
	}
	if a := v.arrival; a != nil && a.sealed {
		// Without its store the volume comes back, and loses the name to its copy, which is the later of the two.
		back := a.storesLost != w.storesLost || asked(naming.Undelete, naming.Revert)
		w.require(naming.Held(r) || back, "%s is in service, and so is its copy", v.id)
	} else if naming.HoldOf(r).Reason == naming.Trash && asked(naming.Move) {
		w.require(asked(naming.Delete, naming.Revert, naming.Undelete), "%s is in the trash, and has no copy", v.id)
	}
}
