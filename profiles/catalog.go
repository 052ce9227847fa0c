package profiles

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/mesos"
)

// settleTime is how long a changed YAML document must stay unchanged before it is used. A half-written file can be
// valid YAML, and a profile's first definition is remembered for ever.
const settleTime = 100 * time.Millisecond

// ErrInvalid marks profiles that Define refuses. Its other errors are the store's.
var ErrInvalid = errors.New("invalid profile")

// Options say where a Catalog's document is.
type Options struct {
	// Source is a path, or a file, http or https URL. Without one the document is empty.
	Source string
	// Poll is the time between fetches. With 0, Run stops fetching after its first good one.
	Poll time.Duration
	// Transport and Log may be nil.
	Transport http.RoundTripper
	Log       logrus.FieldLogger
}

// Catalog holds the profiles in force: those of the last good document, and
// those given to Define. A name keeps its meaning for ever, across restarts too.
// It is safe for concurrent use, and its readers never wait for the disk or the network.
type Catalog struct {
	store   *checkpoint.Store
	options Options
	source  source

	fetching sync.Mutex
	accepted []byte

	writing sync.Mutex

	mu       sync.Mutex
	state    state
	changed  chan struct{}
	problem  string
	warnings []string
}

// Open loads what the store remembers. It fetches nothing.
func Open(store *checkpoint.Store, options Options) (*Catalog, error) {
	source, err := newSource(options.Source, options.Transport)
	if err != nil {
		return nil, err
	}
	state, err := loadState(store)
	if err != nil {
		return nil, err
	}
	return &Catalog{store: store, options: options, source: source, state: state, changed: make(chan struct{})}, nil
}

// Run fetches at once and then polls, until ctx ends. Its only error is a failed commit.
func (c *Catalog) Run(ctx context.Context) error {
	retries := backoff.Delays{First: 200 * time.Millisecond, Limit: 30 * time.Second}
	for {
		if err := c.Refresh(ctx); err != nil {
			return err
		}
		pause := c.options.Poll
		if c.Problem() == "" {
			retries.Reset()
		} else if retry := retries.Next(); pause <= 0 || retry < pause {
			pause = retry
		}
		var next <-chan time.Time
		if pause > 0 {
			next = time.After(pause)
		}
		select {
		case <-next:
		case <-ctx.Done():
			return nil
		}
	}
}

// Refresh fetches the document once. A bad one is a Problem; the only error is a failed commit.
func (c *Catalog) Refresh(ctx context.Context) error {
	c.fetching.Lock()
	defer c.fetching.Unlock()
	data, err := c.fetchWhole(ctx)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		c.setProblem(fmt.Errorf("cannot read the profiles: %w", err))
	case c.accepted != nil && bytes.Equal(data, c.accepted):
		c.setProblem(nil)
	default:
		return c.accept(data)
	}
	return nil
}

func (c *Catalog) fetchWhole(ctx context.Context) ([]byte, error) {
	data, err := c.source.fetch(ctx)
	if err != nil || bytes.Equal(data, c.accepted) || bytes.HasPrefix(data, []byte("{")) {
		return data, err
	}
	if err := backoff.Sleep(ctx, settleTime); err != nil {
		return nil, err
	}
	again, err := c.source.fetch(ctx)
	if err == nil && !bytes.Equal(data, again) {
		err = fmt.Errorf("%s is being written", c.source.name)
	}
	return data, err
}

func (c *Catalog) accept(data []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	current := c.current()
	matrix, warnings, problem := current.parse(c.source.name, data)
	if problem != nil {
		c.setProblem(problem)
		return nil
	}
	change := current.begin()
	change.replace(documentKey, matrix)
	if err := c.commit(change); err != nil {
		return err
	}
	c.accepted = data
	c.setProblem(nil)
	c.setWarnings(warnings)
	return nil
}

func (s state) parse(name string, data []byte) (Matrix, []string, error) {
	doc, err := document.ParseOne(name, data)
	if err != nil {
		return nil, nil, err
	}
	matrix, warnings, err := fromDocument(doc)
	if name, complaint := s.redefinition(matrix); complaint != "" {
		err = doc.Errorf(matrixKey+"."+name, "%s", complaint)
	}
	return matrix, warnings, err
}

func (c *Catalog) commit(change *change) error {
	if change.err != nil || len(change.writes) == 0 {
		return change.err
	}
	format := checkpoint.Write{Bucket: bucket, Key: formatKey, Value: []byte(formatVersion)}
	if err := c.store.Commit(append(change.writes, format)...); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = change.state
	close(c.changed)
	c.changed = make(chan struct{})
	return nil
}

// Define durably replaces a group of profiles that come from elsewhere than the
// document; an empty matrix withdraws the group. They too may not change a name's meaning.
func (c *Catalog) Define(group string, matrix Matrix) error {
	var checked Matrix
	if len(matrix) > 0 {
		encoded, err := matrix.MarshalJSON()
		if err == nil {
			checked, _, err = Parse(group, encoded)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if name, complaint := c.current().redefinition(checked); complaint != "" {
		return fmt.Errorf("%w %q: %s", ErrInvalid, name, complaint)
	}
	change := c.current().begin()
	change.replace(groupPrefix+group, checked)
	return c.commit(change)
}

// Remember fixes the meaning of names that were in use before this catalog, such as those of
// Mesos' built-in provider. It puts none in force, and returns those that already mean something else.
func (c *Catalog) Remember(profiles map[string]Profile) (conflicts []string, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	change := c.current().begin()
	for _, name := range slices.Sorted(maps.Keys(profiles)) {
		profile := profiles[name]
		if before, seen := change.seen[name]; seen && !before.Equal(profile) {
			conflicts = append(conflicts, name)
		} else if !seen && profile.Capability.GetAccessMode().GetMode() != mesos.VolumeCapability_AccessMode_UNKNOWN {
			change.remember(name, Definition{Profile: profile})
		}
	}
	return conflicts, c.commit(change)
}

func (c *Catalog) current() state {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

// For returns the profiles of a provider. Until a good document has been seen, in
// this run or an earlier one, loaded is false and an absent profile is not a withdrawn one.
func (c *Catalog) For(info *mesos.ResourceProviderInfo) (profiles map[string]Profile, loaded bool) {
	s := c.current()
	profiles = map[string]Profile{}
	for _, matrix := range s.sets {
		for name, d := range matrix {
			if d.Selects(info) {
				// Where two sets have a name, its highest revision counts.
				profiles[name] = s.seen[name].Profile
			}
		}
	}
	_, loaded = s.sets[documentKey]
	return profiles, loaded
}

// All returns every profile in force, whichever providers it selects.
func (c *Catalog) All() map[string]Profile {
	s := c.current()
	profiles := map[string]Profile{}
	for _, matrix := range s.sets {
		for name := range matrix {
			profiles[name] = s.seen[name].Profile
		}
	}
	return profiles
}

// Changed returns a channel that is closed at the next change. Take it before calling For.
func (c *Catalog) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

// Problem says why the latest fetch is not in force, or is "".
func (c *Catalog) Problem() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.problem
}

// Warnings are about the document in force: its unknown keys, for instance.
func (c *Catalog) Warnings() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.warnings)
}

func (c *Catalog) setProblem(err error) {
	var problem string
	if err != nil {
		problem = err.Error()
		if _, loaded := c.current().sets[documentKey]; loaded {
			problem += " (the last good profiles stay in force)"
		}
	}
	c.mu.Lock()
	isNew := problem != "" && problem != c.problem
	c.problem = problem
	c.mu.Unlock()
	if isNew && c.options.Log != nil {
		c.options.Log.Error(problem)
	}
}

func (c *Catalog) setWarnings(warnings []string) {
	c.mu.Lock()
	c.warnings = warnings
	c.mu.Unlock()
	if c.options.Log != nil {
		for _, warning := range warnings {
			c.options.Log.Warn(warning)
		}
	}
}
