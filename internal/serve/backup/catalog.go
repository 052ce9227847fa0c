package backup

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/serve/restic"
)

// A backup is a snapshot of restic's with ownTag, whose other tags describe the volume. It holds these paths.
const (
	ownTag     = "stowage"
	dataDir    = "volume"
	metaDir    = "meta"
	specFile   = metaDir + "/spec.yaml"
	extrasFile = metaDir + "/extras.jsonl"
)

const namedLayout = "20060102T150405.999999999Z"

// listPatience ends restic's own retries, which go on for a quarter of an hour.
const listPatience = 3 * time.Minute

func tagsOf(b backupapi.Backup) []string {
	tags := []string{ownTag}
	for _, tag := range [][2]string{
		{"volume", b.Volume},
		{"role", b.Role},
		{"lineage", b.Lineage},
		{"named", b.Named.UTC().Format(namedLayout)},
		{"policy", b.Policy},
		{"job", b.Job},
		{"profile", b.Profile},
		{"size", strconv.FormatInt(b.Size, 10)},
		{"block", strconv.FormatBool(b.Block)},
		{"service", b.Service},
		{"path", b.Path},
	} {
		// restic splits tags at commas.
		tags = append(tags, tag[0]+"="+strings.ReplaceAll(url.QueryEscape(tag[1]), "%2F", "/"))
	}
	return tags
}

// backupOf reports false for a snapshot that Stowage did not make.
func backupOf(s restic.Snapshot) (backupapi.Backup, bool) {
	// A tag that someone has added need not parse.
	tags, _ := url.ParseQuery(strings.Join(s.Tags, "&"))
	b := backupapi.Backup{
		ID: s.ID, Time: s.Time, Host: s.Hostname, Bytes: s.Summary.Bytes,
		Volume: tags.Get("volume"), Role: tags.Get("role"), Lineage: tags.Get("lineage"), Policy: tags.Get("policy"),
		Job: tags.Get("job"), Profile: tags.Get("profile"), Block: tags.Get("block") == "true",
		Service: tags.Get("service"), Path: tags.Get("path"),
	}
	b.Named, _ = time.Parse(namedLayout, tags.Get("named"))
	b.Size, _ = strconv.ParseInt(tags.Get("size"), 10, 64)
	return b, b.Volume != "" && b.Lineage != "" && b.Size > 0 && strings.HasPrefix(b.Path, "/")
}

// List returns the backups that the policy's role has in its repository, under any policy, oldest first.
func (m *Manager) List(ctx context.Context, key backupapi.Key) ([]backupapi.Backup, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, listPatience, errNoAnswer)
	defer cancel()
	if err := m.listing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer m.listing.Release(1)
	policy, repository, err := m.repositoryOf(ctx, key)
	if err != nil {
		return nil, err
	}
	snapshots, err := repository.Snapshots(ctx, ownTag)
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.state.Policies[key.String()]
	if err != nil && (!errors.Is(err, restic.ErrMissing) || state.RepositoryID != "") {
		return nil, err
	}
	backups := []backupapi.Backup{}
	for _, snapshot := range snapshots {
		if b, ours := backupOf(snapshot); ours && b.Role == key.Role && !slices.Contains(state.Spoiled, b.ID) {
			backups = append(backups, b)
		}
	}
	m.listed = listing{key: key, version: policy.Updated, backups: backups}
	return backups, nil
}

// listing is the latest result of List. A restore follows one at once, and need not wait for a second.
type listing struct {
	key     backupapi.Key
	version time.Time
	backups []backupapi.Backup
}

// find knows only the backups of the policy's own role.
func (m *Manager) find(ctx context.Context, key backupapi.Key, id string) (backupapi.Backup, error) {
	policy, err := m.policy(key)
	if err != nil {
		return backupapi.Backup{}, err
	}
	m.mu.Lock()
	known := m.listed
	m.mu.Unlock()
	wanted := func(b backupapi.Backup) bool { return b.ID == id }
	if known.key != key || !known.version.Equal(policy.Updated) || !slices.ContainsFunc(known.backups, wanted) {
		if known.backups, err = m.List(ctx, key); err != nil {
			return backupapi.Backup{}, err
		}
	}
	if i := slices.IndexFunc(known.backups, wanted); i >= 0 {
		return known.backups[i], nil
	}
	return backupapi.Backup{}, fmt.Errorf("role %s has no backup %.8s in %s", key.Role, id, policy.Spec.Repository)
}

// Spec returns the spec that a backup carries.
func (m *Manager) Spec(ctx context.Context, request backupapi.SpecRequest) (string, error) {
	b, err := m.find(ctx, request.Policy, request.BackupID)
	if err != nil {
		return "", err
	}
	if b.Service == "" {
		return "", fmt.Errorf("backup %s carries no spec: its volume was not known to belong to a service", b.ShortID())
	}
	_, repository, err := m.repositoryOf(ctx, request.Policy)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = repository.Dump(ctx, b.ID, "/"+specFile, &text)
	return text.String(), err
}

// Verify checks a policy's repository, and remembers a failure until a check that is as thorough passes.
func (m *Manager) Verify(ctx context.Context, request backupapi.VerifyRequest) (struct{}, error) {
	_, repository, err := m.repositoryOf(ctx, request.Policy)
	if err != nil {
		return struct{}{}, err
	}
	err = repository.Check(ctx, !request.Quick)
	if ctx.Err() != nil || errors.Is(err, restic.ErrLocked) || err == nil && request.Quick {
		return struct{}{}, err
	}
	return struct{}{}, errors.Join(err, m.update(request.Policy, func(s *policyState) { s.VerifyFailure = textOf(err) }))
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
