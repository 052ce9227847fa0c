package sim

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

func (w *world) nameSomething() {
	for _, r := range w.some(1, func(r *mesos.Resource) bool { return !r.IsPersistent() && len(r.GetReservations()) == 1 }) {
		named := w.mesos.name(r).info.Converted()[0]
		if isDisk(named) {
			w.mesos.launch(w.mesos.persist(named).info.Converted()[0])
		}
	}
}

// holdSomeVolume asks for what a client would ask for in the volume's state.
func (w *world) holdSomeVolume() {
	if !w.mesos.connected() {
		return
	}
	volumes := slices.DeleteFunc(w.mesos.available(), func(r *mesos.Resource) bool {
		hold := naming.HoldOf(r)
		expired := hold.Reason == naming.Trash && w.now.After(hold.Until)
		return !hold.Reason.SetAside() && (naming.Held(r) || !isDisk(r)) || expired
	})
	if len(volumes) == 0 {
		return
	}
	r := oneOf(w, volumes...)
	hold := naming.Hold{Reason: oneOf(w, naming.Delete, naming.Delete, naming.Delete, naming.Purge, naming.Superseded)}
	if naming.Held(r) && !w.chance(4) {
		hold = naming.Hold{Reason: naming.Undelete, Name: oneOf(w, naming.Of(r), fmt.Sprint("n", w.serial+1))}
	}
	w.mesos.hold(r, hold)
}

func (w *world) endOrphans() {
	w.note("the forgotten tasks end")
	clear(w.mesos.orphans)
}

func (w *world) backUpStore() {
	w.note("the store is backed up")
	w.backup = copyOfBuckets(w.store.buckets)
}

// loseStore replaces the store with the backup or with nothing. Only a listing can find the volumes then.
func (w *world) loseStore() {
	if !w.can.ListVolumes {
		return
	}
	if w.backup != nil && w.chance(2) {
		w.restoreStore()
	} else {
		w.emptyStore()
	}
	w.start()
}

func (w *world) emptyStore() {
	w.crash(errPowerCut)
	w.note("the store is lost")
	w.store.buckets = map[checkpoint.Bucket]map[string][]byte{}
	w.storesLost++
	w.mesos.forgetProvider()
}

// restoreStore does to the backup what stowage state restore does.
func (w *world) restoreStore() {
	w.crash(errPowerCut)
	w.note("the store is restored")
	w.store.buckets = copyOfBuckets(w.backup)
	delete(w.store.buckets, record.Operations)
	delete(w.store.buckets, record.Jobs)
	head := &record.Head{}
	w.require(proto.Unmarshal(w.backup[record.Heads][record.HeadKey], head) == nil, "the backup's head cannot be read")
	head.Restored = true
	encoded, _ := proto.Marshal(head)
	w.store.buckets[record.Heads] = map[string][]byte{record.HeadKey: encoded}
	w.storesLost++

	c := w.mesos
	c.owned, w.murky = map[string]bool{}, true
	// The model cannot follow an operation of which Mesos and the plugin know, and the provider does not.
	unsettled := slices.ContainsFunc(c.operations, func(op *operation) bool {
		return op.providerID == c.providerID && !op.acknowledged
	})
	if unsettled || head.GetProviderId() != c.providerID {
		c.forgetProvider()
	} else {
		w.disinherit()
	}
}

func copyOfBuckets(buckets map[checkpoint.Bucket]map[string][]byte) map[checkpoint.Bucket]map[string][]byte {
	copied := map[checkpoint.Bucket]map[string][]byte{}
	for name, bucket := range buckets {
		copied[name] = maps.Clone(bucket)
	}
	return copied
}

// disinherit notes that other frameworks' volumes may come back RAW.
func (w *world) disinherit() {
	for _, v := range w.plugin.volumes {
		for _, file := range v.data {
			file.inherited = file.inherited || !file.ours
		}
	}
}
