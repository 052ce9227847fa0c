package core

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/scheduler/state"
	"github.com/stowage/stowage/internal/spec"
)

// A stored spec names the version of each of its secrets, so a new value is a new revision. A version is random:
// the revision is public, and one derived from the value would let anybody test guesses.

const secretBucket = state.SecretBucket

type secretRecord struct {
	Created time.Time `json:"created"`
	Changed time.Time `json:"changed"`
	Version string    `json:"version"`
	// Values has the current version, and the earlier ones that an update has yet to take from a member.
	Values map[string][]byte `json:"values"`
}

type vault struct {
	secrets map[string]*secretRecord
	// superseding holds the names of the secrets that have earlier values.
	superseding map[string]bool
}

func (c *Core) loadSecrets(records Records) error {
	c.vault = vault{secrets: map[string]*secretRecord{}, superseding: map[string]bool{}}
	return scan(records, secretBucket, func(name string, record secretRecord) error {
		if c.secrets[name] = &record; len(record.Values) > 1 {
			c.superseding[name] = true
		}
		return nil
	})
}

// pinSecrets gives a spec the current versions of its secrets.
func (c *Core) pinSecrets(next *spec.Service) error {
	next.SecretVersions = nil
	for i, use := range next.Secrets() {
		field, secret := fmt.Sprintf("secrets[%d]", i), c.secrets[use.Name]
		if secret == nil {
			return spec.Faultf(field+".name", "there is no secret %s: make it with stowage secret create %[1]s --from-file FILE", use.Name)
		}
		if err := use.Accepts(secret.Values[secret.Version]); err != nil {
			return spec.Faultf(field+".env", "%v", err)
		}
		if next.SecretVersions == nil {
			next.SecretVersions = map[string]string{}
		}
		next.SecretVersions[use.Name] = secret.Version
	}
	return nil
}

func (s *service) usesSecret(name, version string) bool {
	return slices.ContainsFunc(append(slices.Clip(s.Earlier), s.Spec), func(candidate spec.Service) bool {
		pinned, uses := candidate.SecretVersions[name]
		return uses && cmp.Or(version, pinned) == pinned
	})
}

// secretUsers lists the services with a member that runs, or would start, with a version. With "" any version counts.
func (c *Core) secretUsers(name, version string) []string {
	users := []string{}
	for _, s := range c.services {
		if s.usesSecret(name, version) {
			users = append(users, s.shape.Name)
		}
	}
	slices.Sort(users)
	return users
}

// Secrets lists the secrets in the order of their names.
func (c *Core) Secrets() []schedulerapi.Secret {
	list := []schedulerapi.Secret{}
	for _, name := range slices.Sorted(maps.Keys(c.secrets)) {
		secret := c.secrets[name]
		list = append(list, schedulerapi.Secret{Name: name, Created: secret.Created, Changed: secret.Changed, UsedBy: c.secretUsers(name, "")})
	}
	return list
}

// PutSecret stores a value, and updates the sets that use the secret.
func (c *Core) PutSecret(request schedulerapi.PutSecret) (schedulerapi.SecretChange, error) {
	name, secret := request.Name, c.secrets[request.Name]
	change := schedulerapi.SecretChange{Name: name, Action: schedulerapi.Updated}
	if err := cmp.Or(spec.CheckSecretName(name), spec.CheckSecretValue(request.Value)); err != nil {
		return change, err
	}
	if secret == nil {
		secret, change.Action = &secretRecord{Created: c.Now(), Values: map[string][]byte{}}, schedulerapi.Created
	} else if bytes.Equal(secret.Values[secret.Version], request.Value) {
		change.Action = schedulerapi.Unchanged
		return change, nil
	}
	var updated []string
	for _, user := range c.secretUsers(name, "") {
		s := c.services[user]
		for _, use := range s.Spec.Secrets() {
			if err := use.Accepts(request.Value); err != nil && use.Name == name {
				return change, fmt.Errorf("in the %s, %w", s.Spec, err)
			}
		}
		// A spec from a backup stays as it is until it is applied again.
		if s.Spec.SecretVersions[name] != "" && !s.Removing && !s.Restored {
			updated = append(updated, user)
		}
	}
	if request.DryRun {
		return change, nil
	}
	secret.Changed, secret.Version = c.Now(), c.NewID()
	secret.Values[secret.Version], c.secrets[name], c.superseding[name] = request.Value, secret, true
	c.save(secretBucket, name, secret)
	c.report("%s the secret %s", change.Action, name)
	for _, user := range updated {
		next := c.services[user].Spec
		next.SecretVersions = maps.Clone(next.SecretVersions)
		next.SecretVersions[name] = secret.Version
		change.Updates = append(change.Updates, c.describe(next))
		c.store(next)
		c.record(schedulerapi.Event{Service: user}, "updating %s, because the secret %s has changed", user, name)
	}
	return change, nil
}

// RemoveSecret refuses while a member could need the secret to start.
func (c *Core) RemoveSecret(target schedulerapi.Target) (schedulerapi.Outcome, error) {
	c.planAll()
	name := target.Name
	if c.secrets[name] == nil {
		return schedulerapi.Outcome{}, &UnknownError{
			fmt.Sprintf("there is no secret %.80q%s", name, document.Suggest(name, slices.Sorted(maps.Keys(c.secrets)))),
		}
	}
	if users := c.secretUsers(name, ""); len(users) > 0 {
		return schedulerapi.Outcome{}, fmt.Errorf("the secret %s is in use by %s: take it out of the spec, and wait for the update to end",
			name, strings.Join(users, " and "))
	}
	delete(c.secrets, name)
	delete(c.superseding, name)
	c.save(secretBucket, name, nil)
	c.report("removed the secret %s", name)
	return outcome("", "secret %s removed", name)
}

// dropOldValues forgets each earlier value once no member can need it.
func (c *Core) dropOldValues() {
	for name := range c.superseding {
		secret := c.secrets[name]
		for version := range secret.Values {
			if version != secret.Version && len(c.secretUsers(name, version)) == 0 {
				delete(secret.Values, version)
				c.save(secretBucket, name, secret)
			}
		}
		if len(secret.Values) == 1 {
			delete(c.superseding, name)
		}
	}
}
