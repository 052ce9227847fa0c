// Package device finds a host's block devices, and claims blank ones for the drive groups that ask for them.
//
// It decides, labels, and formats and mounts pools; the built-in plugin serves what it has claimed. The two share
// only the files of package claim. Whatever touches a device runs apart from the rest, so a hung device holds up
// nothing else.
package device

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/sirupsen/logrus"
)

const (
	// A scan waits this long for the rest of a burst of events, and then rests, which bounds the cost of a storm.
	burstWait, scanRest = 200 * time.Millisecond, 500 * time.Millisecond
	// everyDevice stands for all names; noDevice asks for a pass that probes only what is new.
	everyDevice, noDevice = "*", ""
)

// Config is what a Manager needs from the daemon around it.
type Config struct {
	// Dir holds the claims.
	Dir string
	// MountDir is where pool devices are mounted. Its path has no link in it.
	MountDir string
	// OpenStore opens the store of drive groups and labels.
	OpenStore func() (*checkpoint.Store, error)
	// Scope is nil for every device but loop devices.
	Scope *regexp.Regexp
	// Interval is 0 for no periodic scan.
	Interval time.Duration
	Host     Host
	Log      logrus.FieldLogger
}

// Host is the daemon.
type Host interface {
	// Identity returns the names by which a placement may mean this host, and the labels of its agent's attributes.
	Identity(context.Context) (names, labels []string, err error)
	// Providers returns those that have the built-in plugin, in a fixed order.
	Providers() []Provider
	// CheckProfile says why a pool group cannot have a profile of its name, if it cannot.
	CheckProfile(group string) error
	// DefineProfiles replaces the profiles of pool groups.
	DefineProfiles(groups []string) error
	// Reconcile tells the providers that their plugins have more or less to offer.
	Reconcile()
}

// Provider is a resource provider. Its key is its type and name.
type Provider struct{ Key, Name string }

// ClaimsDir is the directory of a provider's claims, which its plugin must be told.
func ClaimsDir(dir, providerKey string) claim.Dir {
	return claim.Dir(filepath.Join(dir, "claims", providerKey))
}

// Manager looks after one host's devices.
type Manager struct {
	config Config
	// lifetime ends the work on devices, which outlasts the request that began it.
	lifetime context.Context
	store    *checkpoint.Store
	wake     chan struct{}
	beacons  beacons

	// turn is held by whoever scans, makes claims or changes the settings.
	turn    sync.Mutex
	scanner scanner

	mu          sync.Mutex
	settings    settings
	settingsErr error
	stale       map[string]bool
	// devices is the last scan, and is never changed. It is nil until there has been one.
	devices []*found
	// jobs and troubles are by device ID.
	jobs     map[string]*job
	troubles map[string]error
	problems []string
}

// New returns a manager that works until ctx ends. If its store cannot be read it still serves the claims that exist.
func New(ctx context.Context, config Config) *Manager {
	m := &Manager{
		config: config, lifetime: ctx, wake: make(chan struct{}, 1), beacons: beacons{lit: map[string]int{}},
		stale: map[string]bool{}, jobs: map[string]*job{}, troubles: map[string]error{},
	}
	m.scanner = scanner{
		system:   system{scope: config.Scope},
		probe:    probeDevice,
		patience: probePatience,
		late:     func() { m.poke(noDevice) },
	}
	if m.store, m.settingsErr = config.OpenStore(); m.settingsErr == nil {
		m.settings, m.settingsErr = loadSettings(m.store)
	}
	return m
}

// poke asks for a pass soon, in which the named device is probed again.
func (m *Manager) poke(name string) {
	m.mu.Lock()
	if name != noDevice {
		m.stale[name] = true
	}
	m.mu.Unlock()
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// Run scans at once, at each interval, after events, and again while something is amiss.
func (m *Manager) Run() {
	ctx := m.lifetime
	defer m.beacons.close()
	var watcher sync.WaitGroup
	defer watcher.Wait()
	socket, err := listenForEvents()
	watcher.Go(func() {
		if err == nil {
			err = m.watch(ctx, socket)
		}
		if err != nil {
			m.config.Log.WithError(err).Warn("New devices will be found only by periodic scans and by --refresh")
		}
	})
	periodic := time.Tick(m.config.Interval)
	retries := backoff.Delays{First: time.Second, Limit: 30 * time.Second}
	for ctx.Err() == nil {
		m.turn.Lock()
		_, _ = m.pass() // Problems has the error.
		m.turn.Unlock()
		var retry <-chan time.Time
		if len(m.Problems()) > 0 {
			retry = time.After(retries.Next())
		} else {
			retries.Reset()
		}
		_ = backoff.Sleep(ctx, scanRest)
		select {
		case <-ctx.Done():
		case <-retry:
		case <-periodic:
			m.poke(everyDevice)
		case <-m.wake:
			_ = backoff.Sleep(ctx, burstWait)
		}
	}
}

// claims reads every provider's claims. The error is about those that it could not read.
func (m *Manager) claims() ([]claim.Claim, error) { return readClaims(m.config.Dir) }

func readClaims(dir string) (all []claim.Claim, err error) {
	providers, err := os.ReadDir(string(ClaimsDir(dir, "")))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, provider := range providers {
		claims, listErr := ClaimsDir(dir, provider.Name()).List()
		all, err = append(all, claims...), errors.Join(err, listErr)
	}
	return all, err
}

// survey is the state of the host at one moment.
type survey struct {
	relations
	devices []*found
	held    []claim.Claim
	// unreadable is about claims that are not among those held.
	unreadable error
}

// look scans. The caller has the turn.
func (m *Manager) look() (survey, error) {
	select {
	case <-m.wake:
	default:
	}
	m.mu.Lock()
	stale := m.stale
	m.stale = map[string]bool{}
	m.mu.Unlock()
	var s survey
	var err error
	s.held, s.unreadable = m.claims()
	if s.devices, err = m.scanner.scan(m.lifetime, s.held, func(name string) bool {
		return stale[name] || stale[everyDevice]
	}); err != nil {
		return s, fmt.Errorf("scan the devices: %w", err)
	}
	s.relations = relate(s.devices, s.held)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.devices = append([]*found{}, s.devices...)
	return s, nil
}

// pass scans, tends the claims and makes new ones. It returns the work that it began. The caller has the turn.
func (m *Manager) pass() (begun []*job, err error) {
	s, err := m.look()
	if err != nil {
		m.setProblems(err)
		return nil, err
	}
	for _, c := range s.held {
		begun = append(begun, m.tend(c, s.relations))
	}
	now, settingsErr := m.current()
	if err := errors.Join(settingsErr, s.unreadable); err != nil {
		m.setProblems(fmt.Errorf("no new device is claimed: %w", err))
		return begun, nil
	}
	problems := []error{m.config.Host.DefineProfiles(poolGroups(now, s.held))}
	for _, p := range m.plan(now, s) {
		fresh, err := m.carryOut(p, s.relations)
		begun, problems = append(begun, fresh...), append(problems, err)
	}
	m.setProblems(problems...)
	return begun, nil
}

func (m *Manager) setProblems(errs ...error) {
	var problems []string
	for _, err := range errs {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.problems = problems
}

// Problems returns what an operator should see to.
func (m *Manager) Problems() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	problems := slices.Clone(m.problems)
	for _, id := range slices.Sorted(maps.Keys(m.troubles)) {
		problems = append(problems, fmt.Sprintf("claimed device %s: %v", id, m.troubles[id]))
	}
	return problems
}

// poolGroups returns the groups that need a profile. A removed group keeps its own while it has pools.
func poolGroups(s settings, held []claim.Claim) (groups []string) {
	for _, g := range s.Groups {
		if g.Spec.Use.HasProfile() {
			groups = append(groups, g.Spec.Name)
		}
	}
	for _, c := range held {
		if c.Use.HasProfile() {
			groups = append(groups, c.Group)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}
