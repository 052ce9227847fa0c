// Package backupapi has the routes and JSON types with which a host's backups are set up, made, listed and restored.
package backupapi

import (
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/spec"
)

const (
	// PoliciesRoute answers GET with []Status, and stores a POST of []Policy. The scheduler takes that POST too.
	PoliciesRoute = "/v1/backups/policies"
	// OpenRoute takes a POST of an OpenRequest, and answers with an Opened.
	OpenRoute = "/v1/backups/open"
	// MembersRoute takes a POST of Members.
	MembersRoute = "/v1/backups/members"
	// BackupsRoute answers GET ?role=ROLE&policy=NAME with the role's []Backup in that policy's repository, oldest
	// first. A POST of a CreateRequest gets a node.Job.
	BackupsRoute = "/v1/backups"
	// RestoreRoute takes a POST of a RestoreRequest, and answers with a node.Job.
	RestoreRoute = "/v1/backups/restore"
	// VerifyRoute takes a POST of a VerifyRequest, and answers once the repository has passed.
	VerifyRoute = "/v1/backups/verify"
	// SpecRoute takes a POST of a SpecRequest, and answers with a string of YAML. That may hold secrets, so it is no GET.
	SpecRoute = "/v1/backups/spec"
)

// The kinds of job.
const (
	BackupJob  node.JobKind = "backup"
	RestoreJob node.JobKind = "restore"
)

// Key names a policy. Each role has its own.
type Key struct {
	Role string `json:"role"`
	Name string `json:"name"`
}

func (k Key) String() string { return k.Role + "/" + k.Name }

// Policy is one version of a spec. Whoever stores policies keeps the version with the latest Updated.
type Policy struct {
	Role    string            `json:"role"`
	Spec    spec.BackupPolicy `json:"spec"`
	Created time.Time         `json:"created"`
	Updated time.Time         `json:"updated"`
	// Removed marks the last version, which is kept so that a host that was away learns of the removal.
	Removed bool `json:"removed,omitempty"`
}

func (p Policy) Key() Key { return Key{Role: p.Role, Name: p.Spec.Name} }

// Status is a policy on one host.
type Status struct {
	Policy
	// Problem is why the host cannot run restic for it.
	Problem string `json:"problem,omitempty"`
	// RepositoryID is empty until the host has opened the repository.
	RepositoryID  string   `json:"repositoryId,omitempty"`
	PruneFailure  string   `json:"pruneFailure,omitempty"`
	VerifyFailure string   `json:"verifyFailure,omitempty"`
	Volumes       []Volume `json:"volumes"`
	// MembersDigest is that of the role's latest Members.
	MembersDigest string `json:"membersDigest,omitempty"`
}

// Volume is how the backups of one volume stand.
type Volume struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Last is when the latest good backup began, and Since that or else when the policy first covered the volume.
	Last  time.Time `json:"last,omitzero"`
	Since time.Time `json:"since"`
	// Due is when the first backup after that is scheduled, which may have passed.
	Due     time.Time `json:"due,omitzero"`
	Overdue bool      `json:"overdue,omitempty"`
	Running bool      `json:"running,omitempty"`
	// Failure is that of the latest attempt.
	Failure string `json:"failure,omitempty"`
}

// OpenRequest asks whether a host can use a policy's repository. With Create, it makes one that is missing.
type OpenRequest struct {
	Policy Policy `json:"policy"`
	Create bool   `json:"create,omitempty"`
}

// Opened has an empty RepositoryID if there is no repository yet.
type Opened struct {
	RepositoryID string `json:"repositoryId"`
	Created      bool   `json:"created,omitempty"`
}

// Members tells a host what its volumes of one role belong to, so that backups carry that while the scheduler is down.
type Members struct {
	Role   string `json:"role"`
	Digest string `json:"digest"`
	// Specs has the YAML of each service, by its name.
	Specs map[string]string `json:"specs"`
	// Volumes is keyed by a volume's name.
	Volumes map[string]Membership `json:"volumes"`
}

// Membership is what one volume belongs to. The volumes of a set's member are backed up at one instant.
type Membership struct {
	Service string `json:"service"`
	Member  string `json:"member,omitempty"`
}

// Backup is one volume at one time.
type Backup struct {
	ID     string    `json:"id"`
	Time   time.Time `json:"time"`
	Volume string    `json:"volume"`
	Role   string    `json:"role"`
	// Lineage tells volumes apart that have had one name.
	Lineage string `json:"lineage"`
	// Named is when the volume got its name. It tells a lost volume from the heir of its lineage.
	Named  time.Time `json:"named,omitzero"`
	Policy string    `json:"policy"`
	// Job is the same for the backups that were made at one instant.
	Job     string `json:"job"`
	Host    string `json:"host"`
	Profile string `json:"profile"`
	Block   bool   `json:"block,omitempty"`
	// Size is the volume's, and Bytes that of its files.
	Size  int64 `json:"size"`
	Bytes int64 `json:"bytes"`
	// Service is the set or NFS server whose spec the backup carries.
	Service string `json:"service,omitempty"`
	// Path is where restic has the volume's contents.
	Path string `json:"path"`
}

// ShortID is the ID as restic shows it.
func (b Backup) ShortID() string { return b.ID[:min(len(b.ID), 8)] }

// CreateRequest asks for a backup now. ID is a UUID for the job, and repeating a request starts no second one.
type CreateRequest struct {
	ID         string `json:"id"`
	Policy     Key    `json:"policy"`
	ProviderID string `json:"providerId"`
	VolumeID   string `json:"volumeId"`
}

// RestoreRequest asks for new volumes, which belong to the role that owned the backups.
type RestoreRequest struct {
	ID         string        `json:"id"`
	ProviderID string        `json:"providerId"`
	Principal  string        `json:"principal,omitempty"`
	Volumes    []Restoration `json:"volumes"`
}

// Restoration is one new volume.
type Restoration struct {
	Policy   Key    `json:"policy"`
	BackupID string `json:"backupId"`
	Name     string `json:"name"`
	Profile  string `json:"profile"`
	Bytes    int64  `json:"bytes"`
	// Heir means that the backup's own volume is lost, and that the new one carries its backups on.
	Heir bool `json:"heir,omitempty"`
}

// VerifyRequest has a repository checked. Quick leaves its data unread.
type VerifyRequest struct {
	Policy Key  `json:"policy"`
	Quick  bool `json:"quick,omitempty"`
}

// SpecRequest asks for the spec that a backup carries.
type SpecRequest struct {
	Policy   Key    `json:"policy"`
	BackupID string `json:"backupId"`
}
