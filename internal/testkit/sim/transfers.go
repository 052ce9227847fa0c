package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

// fillingPieces is how many writes make a filled volume whole.
const fillingPieces = 3

func (w *world) readSomeVolumes() {
	volumes := w.persistentVolumes()
	if len(volumes) == 0 {
		return
	}
	order := &record.Job{Id: fmt.Sprintf("%08x-read", w.rand.Uint32()), Kind: record.Job_READ}
	for range oneOf(w, 1, 1, 2) {
		order.VolumeIds = append(order.VolumeIds, oneOf(w, volumes...).VolumeID())
	}
	if w.chance(3) {
		w.plugin.copiesRefused++
	}
	w.startJob(order)
}

func (w *world) fillSomeVolumes() {
	order := &record.Job{Id: fmt.Sprintf("%08x-fill", w.rand.Uint32()), Kind: record.Job_FILL, Unnamed: w.chance(3)}
	for i := range oneOf(w, 1, 1, 2) {
		order.Subjects = append(order.Subjects, &record.Subject{
			Name: fmt.Sprint(order.GetId(), i), Role: role, Profile: "fast", Bytes: oneOf[int64](w, 16, 16, 2000) * megabyte,
		})
	}
	w.startJob(order)
}

// transfer stands for restic and rsync. It takes a while, and may fail.
func (w *world) transfer(ctx context.Context, t provider.Transfer) (string, error) {
	if t.Job.GetKind() == record.Job_MOVE {
		return "", w.callTarget(ctx, t)
	}
	var volumes []*pluginVolume
	for _, path := range t.Paths {
		volumes = append(volumes, w.plugin.volumes[strings.TrimSuffix(path, "/target")])
	}
	for piece := range fillingPieces {
		if w.sleep(oneOf(w, time.Millisecond, time.Second)); ctx.Err() != nil || w.chance(20) {
			return "", errors.New("the transfer broke off")
		}
		for _, v := range volumes {
			if v == nil || !v.atTarget {
				return "", errors.New("the mount has gone")
			}
			w.require(!w.mesos.inUse(v.id) && !w.mesos.orphans[v.id], "a job works on %s while a task does", v.id)
			if t.Job.GetKind() == record.Job_FILL {
				v.filled = piece + 1
			} else if !v.shadow {
				w.seen["read in place"]++
			}
		}
		t.Progress(int64(piece+1), fillingPieces)
		w.boundary()
	}
	return "", nil
}

// checkTransferred runs for each volume in an UPDATE_STATE.
func (w *world) checkTransferred(v *pluginVolume, r *mesos.Resource) {
	reason := naming.HoldOf(r).Reason
	v.whole = v.whole || v.filled == fillingPieces && reason != naming.Filling && reason != naming.Purge
	if v.filled > 0 && v.filled < fillingPieces {
		w.require(slices.Contains([]naming.Reason{naming.Filling, naming.Purge, naming.Unconfirmed}, reason) || w.everHeld(v.id),
			"%s is half filled, and held as %q", v.id, reason)
	}
}

// disposable reports whether a volume is a job's own, and has never been anyone else's.
func (v *pluginVolume) disposable() bool {
	return v.shadow && !v.used || v.toFill && !v.whole && !v.used
}
