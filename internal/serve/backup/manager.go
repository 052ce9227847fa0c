// Package backup makes, prunes and restores the backups of one host's volumes, by the policies that the host was given.
// The provider's jobs supply the volumes, and restic does the rest.
package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/semaphore"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/restic"
	"github.com/stowage/stowage/provider"
)

const (
	stateFormat  = 1
	openPatience = 20 * time.Second
	// lockPatience outlasts a long prune, and the half hour after which restic takes another host's lock for dead.
	lockPatience = 3 * time.Hour
	// listsAtOnce bounds the memory that readers of the API can make restic use.
	listsAtOnce = 2
)

var errNoAnswer = errors.New("the repository does not answer")

// Providers is what the manager needs of the host's providers. One that is not running has no volumes or jobs.
type Providers interface {
	Inventory(context.Context) []Inventory
	StartJob(ctx context.Context, providerID string, order *record.Job) (node.Job, error)
}

// Inventory is one provider at one moment.
type Inventory struct {
	ProviderID string
	Volumes    []provider.NamedVolume
	Jobs       []provider.Job
}

// Manager is safe for concurrent use.
type Manager struct {
	dir       string
	providers Providers
	log       logrus.FieldLogger
	// damage is why the state cannot be read. The file is then left alone, and every call refused.
	damage  error
	wake    chan struct{}
	listing *semaphore.Weighted
	// starting keeps two backups of one volume from beginning together, and opening two repositories from being made.
	starting, opening sync.Mutex

	mu     sync.Mutex
	state  state
	listed listing
	// opened has the IDs of the repositories that were last opened, by location, for the policies that follow.
	opened map[string]string
}

// state is what the host keeps on disk.
type state struct {
	Format   int                     `json:"format"`
	Policies map[string]*policyState `json:"policies"`
	// Members is keyed by role.
	Members map[string]backupapi.Members `json:"members"`
}

type policyState struct {
	backupapi.Policy
	// RepositoryID is set once the host has opened the repository. If that is missing later, no new one is made.
	RepositoryID string `json:"repositoryId,omitempty"`
	// Outcomes is keyed by lineage, or by the ID of a volume whose job failed before it had one.
	Outcomes map[string]outcome `json:"outcomes,omitempty"`
	// Spoiled has the IDs of snapshots that restic saved though their backup failed, until they are removed.
	Spoiled  []string `json:"spoiled,omitempty"`
	PruneDue bool     `json:"pruneDue,omitempty"`
	// Forgotten means that snapshots may have been removed whose data has not.
	Forgotten     bool   `json:"forgotten,omitempty"`
	PruneFailure  string `json:"pruneFailure,omitempty"`
	VerifyFailure string `json:"verifyFailure,omitempty"`

	pruneAfter, lockedSince time.Time
}

// Open reads the host's state from dir, which need not exist.
func Open(dir string, providers Providers, log logrus.FieldLogger) *Manager {
	m := &Manager{
		dir: dir, providers: providers, log: log, wake: make(chan struct{}, 1), listing: semaphore.NewWeighted(listsAtOnce),
		opened: map[string]string{},
		state:  state{Format: stateFormat, Policies: map[string]*policyState{}, Members: map[string]backupapi.Members{}},
	}
	data, err := os.ReadFile(m.stateFile())
	if err == nil {
		err = json.Unmarshal(data, &m.state)
	}
	if err == nil && (m.state.Format != stateFormat || m.state.Policies == nil || m.state.Members == nil) {
		err = fmt.Errorf("it is not of format %d", stateFormat)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		m.damage = fmt.Errorf("%s cannot be read, so this host makes no backups: %w; "+
			"delete it, run stowage reload, and apply the policies again", m.stateFile(), err)
		log.WithError(m.damage).Error("Cannot read the backup policies")
	}
	return m
}

func (m *Manager) stateFile() string { return filepath.Join(m.dir, "state.json") }

// save needs mu.
func (m *Manager) save() error {
	data, err := json.Marshal(m.state)
	if err == nil {
		err = durable.MkdirAll(m.dir, 0o700)
	}
	if err != nil {
		return err
	}
	return durable.WriteFile(m.stateFile(), data, 0o600)
}

// update changes the state of a policy that the host has had.
func (m *Manager) update(key backupapi.Key, change func(*policyState)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(m.state.Policies[key.String()])
	return m.save()
}

func (m *Manager) nudge() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

func (m *Manager) policy(key backupapi.Key) (backupapi.Policy, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.damage != nil {
		return backupapi.Policy{}, m.damage
	}
	if s := m.state.Policies[key.String()]; s != nil && !s.Removed {
		return s.Policy, nil
	}
	return backupapi.Policy{}, fmt.Errorf("this host has no backup policy %.80q for role %.80s", key.Name, key.Role)
}

// Put stores those of the policies that are later than the host's own.
func (m *Manager) Put(_ context.Context, policies []backupapi.Policy) (struct{}, error) {
	for _, p := range policies {
		if err := errors.Join(naming.CheckRole(p.Role), p.Spec.Validate()); err != nil {
			return struct{}{}, err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.damage != nil {
		return struct{}{}, m.damage
	}
	for _, p := range policies {
		switch s := m.state.Policies[p.Key().String()]; {
		case s != nil && !p.Updated.After(s.Updated):
		case s == nil || s.Removed || s.Spec.Repository != p.Spec.Repository:
			m.state.Policies[p.Key().String()] = &policyState{Policy: p, RepositoryID: m.opened[p.Spec.Repository]}
		default:
			s.Policy, s.PruneDue, s.pruneAfter = p, true, time.Time{}
		}
	}
	m.nudge()
	return struct{}{}, m.save()
}

// PutMembers replaces what the host knows of one role's services.
func (m *Manager) PutMembers(_ context.Context, members backupapi.Members) (struct{}, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.damage != nil {
		return struct{}{}, m.damage
	}
	m.state.Members[members.Role] = members
	return struct{}{}, m.save()
}

func (m *Manager) repository(ctx context.Context, p backupapi.Policy) (*restic.Repository, error) {
	repository, err := restic.New(ctx, restic.Config{
		Location: p.Spec.Repository, PasswordFile: p.Spec.PasswordFile, EnvFile: p.Spec.EnvFile,
		CacheDir: filepath.Join(m.dir, "cache"),
	})
	if err == nil {
		repository.LockPatience = lockPatience
	}
	return repository, err
}

func (m *Manager) repositoryOf(ctx context.Context, key backupapi.Key) (backupapi.Policy, *restic.Repository, error) {
	policy, err := m.policy(key)
	if err != nil {
		return policy, nil, err
	}
	repository, err := m.repository(ctx, policy)
	return policy, repository, err
}

// OpenRepository tries a policy, which the host need not have. If it has, it notes which repository that is.
func (m *Manager) OpenRepository(ctx context.Context, request backupapi.OpenRequest) (opened backupapi.Opened, _ error) {
	policy := request.Policy
	if err := errors.Join(m.damage, policy.Spec.Validate()); err != nil {
		return opened, err
	}
	m.opening.Lock()
	defer m.opening.Unlock()
	limited, cancel := context.WithTimeoutCause(ctx, openPatience, errNoAnswer)
	defer cancel()
	repository, err := m.repository(limited, policy)
	if err != nil {
		return opened, err
	}
	opened.RepositoryID, err = repository.ID(limited)
	if errors.Is(err, restic.ErrMissing) {
		if !request.Create {
			return opened, nil
		}
		opened.Created = true
		opened.RepositoryID, err = repository.Init(ctx)
	}
	m.mu.Lock()
	m.opened[policy.Spec.Repository] = opened.RepositoryID
	m.mu.Unlock()
	if own, absent := m.policy(policy.Key()); err == nil && absent == nil && own.Spec.Repository == policy.Spec.Repository {
		err = m.update(policy.Key(), func(s *policyState) { s.RepositoryID = opened.RepositoryID })
	}
	return opened, err
}
