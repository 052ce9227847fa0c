package sim

import (
	"slices"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

// keepTrash is short enough for the trash to expire within a history.
const keepTrash = 20 * time.Second

// removals are the holds after which a volume may go.
var removals = []naming.Reason{naming.Delete, naming.Purge, naming.Revert, naming.Move}

func holdOf(op *operation) naming.Hold {
	if held := op.info.GetReserve().GetResources(); len(held) > 0 {
		return naming.HoldOf(held[0])
	}
	return naming.Hold{}
}

// noteWishes records what an operation allows to happen to the data on its volumes.
func (w *world) noteWishes(op *operation) {
	hold := holdOf(op)
	for _, r := range op.info.Consumed() {
		if slices.Contains(removals, hold.Reason) {
			delete(w.mesos.owned, r.VolumeID())
		}
		v := w.plugin.volumes[r.VolumeID()]
		if v == nil {
			continue
		}
		for _, file := range v.data {
			switch hold.Reason {
			case "":
				op.handsOver = append(op.handsOver, file)
			case naming.Undelete, naming.Rename:
				file.names = append(file.names, hold.Name)
			case naming.Purge:
				file.mayGoAt, file.rescuedAfter = w.now, 0
			case naming.Delete, naming.Revert, naming.Move:
				if file.rescuedAfter = 0; file.mayGoAt.IsZero() {
					file.mayGoAt = w.now.Add(keepTrash)
				}
			}
		}
	}
}

func (w *world) askedToRemove(id string) bool {
	return slices.ContainsFunc(w.mesos.operations, func(op *operation) bool {
		return op.on(id) && slices.Contains(removals, holdOf(op).Reason)
	})
}

func (w *world) everHeld(id string) bool {
	return slices.ContainsFunc(w.mesos.operations, func(op *operation) bool { return op.on(id) && holdOf(op).Reason != "" })
}

// mayPurge lets data go whose time is up. An undelete saves it, unless the store was lost before any task had it again.
func (w *world) mayPurge(file *write) bool {
	return !file.mayGoAt.IsZero() && !w.now.Before(file.mayGoAt) && file.rescuedAfter <= w.storesLost
}

func (w *world) overdue(r *mesos.Resource) bool {
	hold := naming.HoldOf(r)
	return hold.Reason == naming.Trash && w.now.Sub(hold.Until) > 2*time.Minute
}

// checkOwners runs at each UPDATE_STATE. No data may have another owner or name than someone asked for.
func (w *world) checkOwners() {
	c := w.mesos
	for _, r := range c.total.List() {
		v := w.plugin.volumes[r.VolumeID()]
		if v == nil {
			continue
		}
		w.seen["hold "+string(naming.HoldOf(r).Reason)]++
		w.require(naming.Held(r) || !c.orphans[v.id], "%s is on offer while an older task writes to it", v.id)
		w.checkCopy(v, r)
		for _, file := range v.data {
			w.noteRescue(file, r)
			if file.role == "" || w.handedOver(file) {
				continue
			}
			role := naming.Reservation(r).GetRole()
			w.require(role == file.role, "%s holds data of %s, and is reserved to %s", v.id, file.role, role)
			if file.providerID != c.providerID && !file.ours && !w.everHeld(v.id) {
				w.require(!r.IsPersistent(), "%s came back as another framework's persistent volume", v.id)
			}
			if file.ours {
				w.require(r.IsPersistent() && slices.Contains(file.names, naming.Of(r)), "%s has lost its name %s",
					r.Describe(), file.names[0])
				w.countReturn(file)
			}
		}
	}
}

func (w *world) noteRescue(file *write, r *mesos.Resource) {
	crossed := slices.ContainsFunc(w.mesos.operations, func(op *operation) bool {
		return op.status == nil && op.on(r.VolumeID())
	})
	if !file.mayGoAt.IsZero() && !naming.Held(r) && !crossed {
		file.rescuedAfter = w.storesLost + 1
		w.seen["undeleted data"]++
	}
}

func (w *world) handedOver(file *write) bool {
	return slices.ContainsFunc(w.mesos.operations, func(op *operation) bool {
		return slices.Contains(op.handsOver, file) &&
			(op.status == nil || op.state() == mesos.OperationState_OPERATION_FINISHED)
	})
}

func (w *world) countReturn(file *write) {
	if file.providerID != w.mesos.providerID {
		w.seen["named data under a new provider ID"]++
	}
	if file.storesLost != w.storesLost {
		w.seen["named data after a lost store"]++
	}
}
