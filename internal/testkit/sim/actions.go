package sim

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/provider"
)

// action is something that the world does to the provider. It draws its details from the world's generator.
type action struct {
	weight int
	do     func(*world)
}

var actions = []action{
	{14, (*world).createSomeDisk},
	{14, (*world).persistSomeDisk},
	{14, (*world).launchSomeTask},
	{10, (*world).endSomeTask},
	{9, (*world).unpersistSomeVolumes},
	{7, (*world).destroySomeDisk},
	{5, (*world).changeSomeReservations},
	{3, (*world).importSomeVolume},
	{8, (*world).nameSomething},
	{9, (*world).holdSomeVolume},
	{2, (*world).endOrphans},
	{1, (*world).backUpStore},
	{2, (*world).loseStore},
	{12, (*world).armPluginFault},
	{6, (*world).armCrash},
	{2, (*world).changeProfiles},
	{2, (*world).changeBackend},
	{2, (*world).unmountSomething},
	{2, (*world).failSomeFilesystem},
	{2, (*world).loseMessages},
	{2, (*world).repeatEvent},
	{2, (*world).useStaleOffer},
	{3, (*world).interrupt},
	{1, func(w *world) { w.store.failNext, w.store.failAfter = true, w.chance(2) }},
	{1, func(w *world) { w.ask(func(p *provider.Provider) { p.Volumes(true) }) }},
}

func (w *world) chance(oneIn int) bool { return w.rand.IntN(oneIn) == 0 }

func oneOf[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }

// some picks up to limit resources on offer, or none.
func (w *world) some(limit int, wanted func(*mesos.Resource) bool) []*mesos.Resource {
	if !w.mesos.connected() {
		return nil
	}
	found := slices.DeleteFunc(w.mesos.offer(), func(r *mesos.Resource) bool { return !wanted(r) })
	w.rand.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
	found = found[:min(len(found), 1+w.rand.IntN(limit))]
	for i, r := range found {
		if r.IsPool() && !r.IsPersistent() {
			found[i] = r.WithQuantity(min(r.Quantity(), mesos.QuantityOf(oneOf(w, 16.0, 64, 256))))
		}
	}
	return found
}

func isDisk(r *mesos.Resource) bool { return r.Source().GetProfile() != "" && !r.IsPool() }

func (w *world) createSomeDisk() {
	for _, pool := range w.some(1, (*mesos.Resource).IsPool) {
		target := mesos.Resource_DiskInfo_Source_MOUNT
		if pool.Source().GetProfile() == "block" {
			target = mesos.Resource_DiskInfo_Source_BLOCK
		}
		w.mesos.createDisk(pool, target, "")
	}
}

func (w *world) importSomeVolume() {
	for _, r := range w.some(1, func(r *mesos.Resource) bool { return r.Source().GetProfile() == "" }) {
		w.mesos.createDisk(r, mesos.Resource_DiskInfo_Source_MOUNT, oneOf(w, "fast", "fast", "slow"))
	}
}

func (w *world) persistSomeDisk() {
	// The master lets a pool through too.
	anything := w.chance(30)
	for _, r := range w.some(1, func(r *mesos.Resource) bool { return !r.IsPersistent() && (isDisk(r) || anything) }) {
		w.mesos.persist(r)
	}
}

func (w *world) launchSomeTask() {
	for _, r := range w.some(1, (*mesos.Resource).IsPersistent) {
		w.mesos.launch(r)
	}
}

func (w *world) endSomeTask() {
	for _, l := range slices.Clone(w.mesos.tasks) {
		if l.running && !w.chance(3) {
			w.mesos.endTask(l)
		}
	}
}

// unpersistSomeVolumes often hands the disk straight to its next user, as one ACCEPT can.
func (w *world) unpersistSomeVolumes() {
	volumes := w.some(2, (*mesos.Resource).IsPersistent)
	if len(volumes) == 0 {
		return
	}
	disk := w.mesos.unpersist(volumes...).info.Converted()[0]
	switch next := w.rand.IntN(3); {
	case !isDisk(disk):
	case next == 0:
		w.mesos.launch(w.mesos.persist(disk).info.Converted()[0])
	case next == 1:
		w.mesos.destroyDisk(disk)
	}
}

func (w *world) destroySomeDisk() {
	for _, r := range w.some(1, func(r *mesos.Resource) bool { return !r.IsPool() && !r.IsPersistent() }) {
		w.mesos.destroyDisk(r)
	}
}

func (w *world) changeSomeReservations() {
	depth := oneOf(w, 1, 2)
	resources := w.some(2, func(r *mesos.Resource) bool { return !r.IsPersistent() && len(r.GetReservations()) == depth })
	switch {
	case len(resources) == 0:
	case depth == 1:
		w.mesos.reserve(resources...)
	default:
		w.mesos.unreserve(resources...)
	}
}

func (w *world) armPluginFault() {
	f := &fault{
		method: oneOf(w, "", "", "", "Capabilities", "CreateVolume", "CreateVolume", "DeleteVolume", "ListVolumes",
			"GetCapacity", "ControllerPublish", "ControllerUnpublish", "NodeStage", "NodeUnstage", "NodePublish",
			"NodeUnpublish", "Wipe", "Identity", "SetIdentity", "Users", "Launches",
			"CopyVolume", "TakeSnapshots", "DeleteSnapshot", "ListSnapshots", "ControllerExpand", "NodeExpand"),
		kind: faultKind(w.rand.IntN(int(faultKinds))),
		code: oneOf(w, codes.Unavailable, codes.DeadlineExceeded, codes.Aborted, codes.Internal, codes.Internal,
			codes.FailedPrecondition),
		times: oneOf(w, 1, 1, 1, 2, 4),
	}
	w.note("%d times, the call %q %s (%s)", f.times, f.method, f.kind, f.code)
	w.plugin.faults = append(w.plugin.faults, f)
}

func (w *world) armCrash() {
	w.crashIn, w.crashAs = 1+w.rand.IntN(16), oneOf(w, errCrash, errCrash, errPowerCut)
}

func (w *world) changeProfiles() {
	names := oneOf(w, []string{"fast"}, []string{"fast"}, []string{"slow"}, []string{"fast", "slow"},
		[]string{"fast", "block"}, nil)
	w.note("the profiles are now %v", names)
	w.murky = true
	w.setProfiles(names...)
}

// changeBackend does what an operator might behind the provider's back. Only the timer can notice it.
func (w *world) changeBackend() {
	if w.interval == 0 {
		return
	}
	w.murky = true
	p := w.plugin
	switch volumes := p.sorted(); {
	case len(volumes) > 0 && w.chance(3):
		v := oneOf(w, volumes...)
		v.context = map[string]string{"moved": fmt.Sprint(w.rand.IntN(100))}
		v.bytes += oneOf[int64](w, 0, 8*megabyte)
		w.note("the context or size of %s changes", v.id)
	case w.chance(2):
		v := p.add("by hand", 32*megabyte)
		v.data = []*write{{persistenceID: "an operator", inherited: true}}
		w.note("%s appears", v.id)
	default:
		p.free = oneOf[int64](w, 0, 100, 2000) * megabyte
		w.note("%d MB are free", p.free/megabyte)
	}
}

func (w *world) unmountSomething() {
	volumes := slices.DeleteFunc(w.plugin.sorted(), func(v *pluginVolume) bool { return !v.atTarget && !v.atStaging })
	if len(volumes) == 0 {
		return
	}
	v := oneOf(w, volumes...)
	v.atTarget, v.atStaging = false, v.atStaging && w.chance(2)
	w.note("someone unmounts %s", v.id)
	for _, l := range w.mesos.tasks {
		l.sabotaged = l.sabotaged || l.volume.VolumeID() == v.id
	}
}

func (w *world) failSomeFilesystem() {
	volumes := slices.DeleteFunc(w.plugin.sorted(), func(v *pluginVolume) bool { return !v.atTarget })
	if len(volumes) == 0 {
		return
	}
	v := oneOf(w, volumes...)
	v.failed = true
	w.note("the filesystem of %s fails", v.id)
	for _, l := range w.mesos.tasks {
		l.sabotaged = l.sabotaged || l.volume.VolumeID() == v.id
	}
}

func (w *world) loseMessages() {
	w.mesos.loseStatuses, w.mesos.loseAcknowledgements = w.rand.IntN(3), w.rand.IntN(3)
}

// useStaleOffer sends an operation that an UPDATE_STATE has overtaken: Mesos applies it, and the provider must drop it.
func (w *world) useStaleOffer() {
	current := w.mesos.version
	w.mesos.version = w.mesos.newUUID()
	oneOf(w, w.createSomeDisk, w.persistSomeDisk, w.unpersistSomeVolumes, w.destroySomeDisk, w.changeSomeReservations)()
	w.mesos.version = current
}

func (w *world) repeatEvent() {
	if event := w.mesos.lastEvent; event != nil {
		w.note("the event %s comes again", event.GetType())
		w.mesos.emit(event)
	}
}

// interrupt takes away the provider, the agent or the whole host for a while.
func (w *world) interrupt() {
	c := w.mesos
	switch w.rand.IntN(13) {
	case 0, 1, 2:
		w.crash(errCrash)
		// Frameworks go on while the keeper holds the subscription.
		w.createSomeDisk()
		w.launchSomeTask()
	case 3, 4, 5:
		w.reboot()
	case 6, 8:
		c.agents++
		c.agentID = fmt.Sprint("agent-", c.agents)
		w.note("the agent is now %s", c.agentID)
		c.forgetProvider()
	case 7:
		w.note("the provider is marked as gone")
		c.emit(&resourceprovider.Event{Type: resourceprovider.Event_TEARDOWN.Enum()})
		c.forgetProvider()
	default:
		c.disconnect()
		c.down = true
	}
	w.wait(oneOf(w, 0, 10*time.Millisecond, 3*time.Second))
	c.down = false
	w.start()
}
