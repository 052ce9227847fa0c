package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/operations"
	"github.com/stowage/stowage/profiles"
	"github.com/stowage/stowage/volume"
)

// DefaultKeepTrash is how long the trash keeps a volume, unless the config says otherwise.
const DefaultKeepTrash = 24 * time.Hour

// ErrOtherPlugin means that a config cannot be used, because the provider's disks belong to another plugin.
var ErrOtherPlugin = errors.New("the config names another plugin")

// Plugin is what a provider needs of a csiclient.Client.
type Plugin interface {
	volume.Plugin
	ListVolumes(context.Context) ([]csiclient.Volume, error)
	GetCapacity(context.Context, csiclient.Class) (csiclient.Capacity, error)
}

// Parts is what Start builds a provider from. Run supplies them for a program of your own.
type Parts struct {
	// Info is the provider's config, which has no ID.
	Info   *mesos.ResourceProviderInfo
	Runner turn.Runner
	Store  journal.Store
	Agent  Agent
	Plugin Plugin
	Host   volume.Host
	BootID string
	Log    logrus.FieldLogger
	// Gates is nil if the Host has no directories to close.
	Gates *Gates
	// Profiles is nil while they have never been loaded, and pools are then left as they are.
	Profiles map[string]*record.Class
	// KeepTrash is how long a deleted volume can be brought back. Zero means DefaultKeepTrash.
	KeepTrash time.Duration
	// FixedCapacity, unless it is 0, is the most that the provider's volumes and snapshots may add up to. It gives a
	// pool to a plugin that reports no capacity.
	FixedCapacity int64
	// Transfer serves the jobs that read or fill volumes. Without it they fail.
	Transfer TransferFunc
	// Closed, if set, says whether to offer no pools and fill no volumes. Call Reconcile when its answer changes.
	Closed func() bool
	// Ended, if set, is told of each operation that gets its terminal status.
	Ended func(Operation)
}

// Provider is a running provider. Its methods are called only by tasks of its runner, and it ends with that.
type Provider struct {
	config  Parts
	run     turn.Runner
	log     logrus.FieldLogger
	journal *journal.Journal
	ledger  *operations.Ledger
	volumes *volume.Manager
	lanes   lanes
	// contents orders the work that copies, grows or erases volumes.
	contents lanes
	// queued holds the operations that wait in lanes.
	queued   map[*record.Operation]*ticket
	throttle *throttle
	profiles map[string]*record.Class
	survey   survey
	holds    holds
	jobs     jobs
	// growthRules is broadcast when a volume gets a rule to grow by.
	growthRules turn.Signal

	// session is nil between subscriptions.
	session *session
	// trouble is why there is no session.
	trouble error
	// retired is set to ask for the subscription to close for good, and departed once it has.
	retired, departed bool
	// lastSpeculation is when a speculative operation last arrived.
	lastSpeculation time.Time
	// lastStir is when an update was last sent, or a job made a change that another is about to follow.
	lastStir time.Time
	// changed is broadcast when an operation ends, a survey has findings, or a session ends.
	changed turn.Signal
}

// Start recovers the provider's state, and sets it to work.
func Start(config Parts) (*Provider, error) {
	p := &Provider{
		config:   config,
		run:      config.Runner,
		log:      config.Log,
		profiles: config.Profiles,
		throttle: newThrottle(config.Runner),
	}
	p.holds = holds{problems: map[string]string{}, purges: map[string]*purge{}}
	p.jobs.borrowers, p.jobs.movers = map[string]*job{}, map[string]*job{}
	p.queued = map[*record.Operation]*ticket{}
	p.journal = journal.New(p.run, config.Store)
	var err error
	if p.ledger, err = operations.Load(p.run, config.Store, p.journal); err != nil {
		return nil, err
	}
	p.volumes, err = volume.Load(volume.Config{
		Runner: p.run, Store: config.Store, Journal: p.journal,
		Plugin: config.Plugin, Host: config.Host, BootID: config.BootID, Log: p.log, ChangedHands: p.changedHands,
	})
	if err != nil {
		return nil, err
	}
	pending := p.ledger.Pending()
	if was := p.ledger.Vendor(); was != "" && was != vendor(config.Info) && p.HasDisks() {
		return nil, fmt.Errorf("%w, %s, but the provider still has disks of %s: "+
			"name that plugin again, or give the new one a provider of its own", ErrOtherPlugin, vendor(config.Info), was)
	}
	if config.Gates != nil {
		p.run.Go(func() { p.run.Block(config.Gates.CloseOld) })
	}
	p.startSurveys()
	if err := p.resumeJobs(); err != nil {
		return nil, err
	}
	for _, op := range pending {
		p.enqueue(op)
	}
	if !p.ledger.Restored() {
		p.lookAfterVolumes()
	}
	p.run.Go(p.stayConnected)
	return p, nil
}

// lookAfterVolumes starts the background work that acts on what the store says of each volume.
func (p *Provider) lookAfterVolumes() {
	p.identifyAll()
	p.volumes.Restore()
	p.run.Go(p.keepTendingHolds)
	p.run.Go(p.keepGrowingFullVolumes)
}

// Classes turns profiles into the form in which volumes keep them.
func Classes(selected map[string]profiles.Profile) map[string]*record.Class {
	classes := make(map[string]*record.Class, len(selected))
	for name, profile := range selected {
		classes[name] = &record.Class{Capability: profile.Capability, Parameters: profile.Parameters}
	}
	return classes
}

// SetProfiles replaces the profiles that select this provider.
func (p *Provider) SetProfiles(classes map[string]*record.Class) {
	if p.profiles == nil || !maps.EqualFunc(p.profiles, classes, (*record.Class).Equal) {
		p.profiles = classes
		p.survey.capacity.request()
	}
}

// Reconcile asks the plugin for its volumes and capacity now, whatever the interval.
func (p *Provider) Reconcile() {
	p.survey.listing.request()
	p.survey.capacity.request()
}

func (p *Provider) closed() bool { return p.config.Closed != nil && p.config.Closed() }

// Retire closes the subscription at a quiet moment, and opens no other. It returns once that is done.
// Meanwhile no task gets a volume.
func (p *Provider) Retire() {
	p.retired = true
	p.changed.Broadcast()
	if s := p.session; s != nil {
		p.closeWhenQuiet(s)
	}
	p.changed.Await(p.run, turn.Never, func() bool { return p.departed })
	p.journal.Sync()
}

func vendor(info *mesos.ResourceProviderInfo) string {
	plugin := info.GetStorage().GetPlugin()
	return plugin.GetType() + "." + plugin.GetName()
}
