package sim

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

// maxStepsAtOnce tells a provider that spins from one that works.
const maxStepsAtOnce = 200_000

var (
	epoch       = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	errCrash    = errors.New("crash")
	errPowerCut = errors.New("the keeper died too")
	silent      = &logrus.Logger{Out: io.Discard, Level: logrus.PanicLevel}
)

// setup is what stays the same throughout one history.
type setup struct {
	can        csiclient.Capabilities
	capacityMB int64
	// interval is that of reconciliation; 0 turns its timer off.
	interval                                 time.Duration
	callLatency, agentLatency, commitLatency time.Duration
}

// world is one host with its provider, and the cluster around it.
type world struct {
	*scheduler
	setup
	// outside runs the tasks of all that is not the provider.
	outside *process
	// worker is nil while the provider is down.
	worker   *process
	provider *provider.Provider
	store    *store
	plugin   *plugin
	mesos    *cluster
	profiles map[string]*record.Class
	// pluginType is in the provider's config.
	pluginType string
	boots      int
	serial     int
	// backup is a copy of the store, and storesLost counts the times that the store was lost or restored.
	backup     map[checkpoint.Bucket]map[string][]byte
	storesLost int
	// reported has the IDs of the jobs that a command saw finish, and unwanted the snapshot names that one asked to remove.
	reported, unwanted map[string]bool
	// seen counts situations that the histories must not lack.
	seen map[string]int

	// crashIn counts the boundaries until a crash with the cause crashAs.
	crashIn    int
	crashAs    error
	boundaries int
	// murky means that something happened after which capacity may be off for a while.
	murky bool
	// faulty means that a call has failed, so that a purge may have had to delete what it could not erase.
	faulty bool

	tracing   bool
	trace     []string
	violation string
}

func newWorld(s setup, seed uint64) *world {
	w := &world{setup: s, pluginType: "test.plugin", scheduler: &scheduler{now: epoch}, seen: map[string]int{}}
	w.reported, w.unwanted = map[string]bool{}, map[string]bool{}
	w.reseed(seed)
	w.panicked = func(message string) { w.require(false, "panic: %s", message) }
	w.outside = &process{scheduler: w.scheduler}
	w.store = &store{world: w, buckets: map[checkpoint.Bucket]map[string][]byte{}, latency: s.commitLatency}
	w.plugin = &plugin{
		world:          w,
		can:            s.can,
		free:           s.capacityMB * megabyte,
		volumes:        map[string]*pluginVolume{},
		snapshots:      map[string]*pluginSnapshot{},
		madeAs:         map[string]int{},
		calls:          map[string]int{},
		running:        map[string]*process{},
		hostIdentities: map[string][]byte{},
	}
	w.mesos = &cluster{world: w, agentID: "agent-0", owned: map[string]bool{}, orphans: map[string]bool{}}
	w.setProfiles("fast")
	return w
}

// reseed keeps the generator, which the provider holds on to.
func (w *world) reseed(seed uint64) {
	if w.rand == nil {
		w.rand = new(rand.Rand)
	}
	*w.rand = *rand.New(rand.NewPCG(seed, 0))
}

// close ends every coroutine.
func (w *world) close() {
	w.crash(errCrash)
	w.outside.Stop(errCrash)
	w.outside.reap()
}

func (w *world) note(format string, args ...any) {
	if !w.tracing {
		return
	}
	// An idle provider repeats its two questions, which would bury the rest.
	text := fmt.Sprintf(format, args...)
	if !slices.ContainsFunc(w.trace[max(0, len(w.trace)-3):], func(line string) bool {
		return strings.HasSuffix(line, text)
	}) {
		w.trace = append(w.trace, fmt.Sprintf("%9.3fs  %s", w.now.Sub(epoch).Seconds(), text))
	}
}

// require records the first broken rule, which ends the history.
func (w *world) require(holds bool, format string, args ...any) bool {
	if !holds && w.violation == "" {
		w.violation = fmt.Sprintf(format, args...)
		w.note("VIOLATION: %s", w.violation)
		w.tracing = false
	}
	return holds
}

// setProfiles gives each name parameters of its own. The name "block" has block access.
func (w *world) setProfiles(names ...string) {
	w.profiles = map[string]*record.Class{}
	for _, name := range names {
		capability := &mesos.VolumeCapability{
			AccessMode: &mesos.VolumeCapability_AccessMode{
				Mode: mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER.Enum(),
			},
			AccessType: &mesos.VolumeCapability_Mount{Mount: &mesos.VolumeCapability_MountVolume{}},
		}
		if name == "block" {
			capability.AccessType = &mesos.VolumeCapability_Block{Block: &mesos.VolumeCapability_BlockVolume{}}
		}
		w.profiles[name] = &record.Class{Capability: capability, Parameters: map[string]string{"tier": name}}
	}
	w.ask(func(p *provider.Provider) { p.SetProfiles(w.profiles) })
}

// ask runs a task in the provider, if that is up.
func (w *world) ask(task func(*provider.Provider)) {
	if w.worker != nil {
		w.worker.Go(func() {
			for w.provider == nil {
				w.giveWay()
			}
			task(w.provider)
		})
	}
}

// start runs the provider over whatever its store holds.
func (w *world) start() {
	if w.worker != nil {
		return
	}
	w.note("the provider starts")
	w.worker = &process{scheduler: w.scheduler}
	config := provider.Parts{
		Runner: w.worker, Store: w.store, Agent: w.mesos, Plugin: w.plugin, Host: host{w.plugin},
		BootID: fmt.Sprint("boot-", w.boots), Log: silent, Profiles: w.profiles, KeepTrash: keepTrash, Transfer: w.transfer,
		Info: &mesos.ResourceProviderInfo{
			Type: new("org.apache.mesos.rp.local.storage"),
			Name: new("simulated"),
			DefaultReservations: []*mesos.Resource_ReservationInfo{
				{Type: mesos.Resource_ReservationInfo_DYNAMIC.Enum(), Role: new(role)},
			},
			Storage: &mesos.ResourceProviderInfo_Storage{
				Plugin: &mesos.CSIPluginInfo{
					Type: new(w.pluginType),
				},
				ReconciliationIntervalSeconds: new(w.interval.Seconds()),
			},
		},
	}
	w.worker.Go(func() {
		var err error
		if w.provider, err = provider.Start(config); err != nil {
			w.worker.Stop(err)
		}
	})
}

// crash kills the provider. With errPowerCut, its subscription ends too.
func (w *world) crash(cause error) {
	if w.worker != nil {
		w.note("the provider ends: %v", cause)
		w.worker.Stop(cause)
		w.worker.reap()
		w.worker, w.provider = nil, nil
	}
	if errors.Is(cause, errPowerCut) {
		w.mesos.disconnect()
	}
}

// reboot also takes away all mounts and tasks.
func (w *world) reboot() {
	w.crash(errPowerCut)
	w.note("reboot")
	w.boots++
	w.mesos.tasks = nil
	clear(w.mesos.orphans)
	for _, v := range w.plugin.volumes {
		v.staged, v.published, v.atStaging, v.atTarget, v.failed = false, false, false, false, false
	}
}

// boundary marks a point just before or after a commit, a call or a message.
func (w *world) boundary() {
	if w.current == nil || w.current.process != w.worker {
		return
	}
	w.boundaries++
	if w.crashIn--; w.crashIn == 0 {
		w.worker.Stop(w.crashAs)
		w.giveWay()
	}
}

// run takes up to so many steps, within the duration. A provider that ended by itself is started again.
func (w *world) run(steps int, duration time.Duration) {
	limit := w.now.Add(duration)
	for taken := 0; taken < steps && w.violation == "" && w.step(limit); taken++ {
		if w.worker != nil && w.worker.stopped != nil {
			cause := w.worker.stopped
			expected := errors.Is(cause, errCrash) || errors.Is(cause, errPowerCut) ||
				errors.Is(cause, journal.ErrCommit) && errors.Is(cause, errDisk)
			w.require(expected, "the provider stopped: %v", cause)
			w.crash(cause)
			w.start()
		}
		w.require(taken+1 < maxStepsAtOnce, "the provider spins")
	}
}

// wait lets the time pass.
func (w *world) wait(duration time.Duration) { w.run(maxStepsAtOnce, duration) }
