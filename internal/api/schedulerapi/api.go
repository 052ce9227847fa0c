// Package schedulerapi is the scheduler's HTTP API: its routes, its JSON types and a client.
package schedulerapi

import (
	"time"

	"github.com/stowage/stowage/internal/spec"
)

// ServicesRoute answers GET with []Service. The others take a POST of the request of their name.
const (
	ServicesRoute = "/v1/services"
	ApplyRoute    = "/v1/apply"
	ScaleRoute    = "/v1/scale"
	RestartRoute  = "/v1/restart"
	StopRoute     = "/v1/stop"
	StartRoute    = "/v1/start"
	ReplaceRoute  = "/v1/replace"
	RemoveRoute   = "/v1/remove"
)

// What a member is doing.
const (
	Waiting     = "waiting"
	Starting    = "starting"
	Running     = "running"
	Unhealthy   = "unhealthy"
	Unready     = "unready"
	Stopping    = "stopping"
	Stopped     = "stopped"
	Unreachable = "unreachable"
)

// Service is a stateful set or an NFS server.
type Service struct {
	Name string `json:"name"`
	// Spec is nil for tasks that run while their spec is lost.
	Spec *spec.Service `json:"spec,omitempty"`
	// Revision is that of Spec.
	Revision string    `json:"revision,omitempty"`
	Created  time.Time `json:"created,omitzero"`
	Removing bool      `json:"removing,omitempty"`
	// Restored is true while Spec comes from a backup, and has not been applied again.
	Restored bool `json:"restored,omitempty"`
	// RemovalDeletes lists the volumes that removing the service would move to the trash.
	RemovalDeletes []string `json:"removalDeletes,omitempty"`
	Members        []Member `json:"members"`
}

// Trouble is a way in which a member can be stuck.
type Trouble string

const (
	// CrashLoop means that the member's tasks keep ending.
	CrashLoop Trouble = "crash-loop"
	// StuckUpdate means that the member does not become ready under a new revision, which holds up the others.
	StuckUpdate Trouble = "stuck-update"
	// CannotGrow means that one of the member's volumes cannot be given its size, or its rule to grow by.
	CannotGrow Trouble = "cannot-grow"
)

// Member is one identity of a service.
type Member struct {
	Name   string `json:"name"`
	Host   string `json:"host,omitempty"`
	Status string `json:"status"`
	// Reason says what a member that has not settled is waiting for.
	Reason string `json:"reason,omitempty"`
	// Trouble is set for a member that will not mend by itself. Reason has the details.
	Trouble Trouble `json:"trouble,omitempty"`
	// Settled is true for a member that runs as its spec says, and has stayed up for a moment, or that has been stopped.
	Settled bool      `json:"settled"`
	TaskID  string    `json:"taskId,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Ports   []uint16  `json:"ports,omitempty"`
	Version string    `json:"version,omitempty"`
	Volumes []string  `json:"volumes,omitempty"`
	// Updating is true from a new revision or a restart of the service until the member has stayed ready with it.
	Updating bool `json:"updating,omitempty"`
	// Restarts counts the tasks that have ended although nobody asked them to, and LastExit is the last of them.
	Restarts     int           `json:"restarts,omitempty"`
	LastExit     *Exit         `json:"lastExit,omitempty"`
	FailingCheck *FailingCheck `json:"failingCheck,omitempty"`
}

// Apply stores all of the specs, or none.
type Apply struct {
	Specs  []spec.Service `json:"specs"`
	DryRun bool           `json:"dryRun,omitempty"`
	// Force lets members get new volumes although a host or provider that may have theirs is out of reach.
	Force bool `json:"force,omitempty"`
}

// Applied answers Apply with a change for each spec, or else a refusal.
type Applied struct {
	Changes []Change `json:"changes,omitempty"`
	Refusal *Refusal `json:"refusal,omitempty"`
}

// What applying a spec does.
const (
	Created   = "created"
	Updated   = "updated"
	Unchanged = "unchanged"
)

// Change is what applying one spec does.
type Change struct {
	Kind   string   `json:"kind"`
	Name   string   `json:"name"`
	Action string   `json:"action"`
	Notes  []string `json:"notes,omitempty"`
	// Revision is the one that a set or NFS server has afterwards.
	Revision string `json:"revision,omitempty"`
	// Diff shows how the spec changes, in the unified format. A client adds it in a dry run.
	Diff string `json:"diff,omitempty"`
	// Deletes lists the volumes that go to the trash.
	Deletes []string `json:"deletes,omitempty"`
}

// Refusal is a fault in the spec at an index of the request.
type Refusal struct {
	Index int `json:"index"`
	spec.Fault
}

// Target is the request of every other command: the name of a service or a member, and what goes with it.
type Target struct {
	Name     string `json:"name"`
	Replicas int    `json:"replicas,omitempty"`
	Force    bool   `json:"force,omitempty"`
	// DryRun has Replace only say whether it would refuse.
	DryRun bool `json:"dryRun,omitempty"`
}

// Outcome answers a Target.
type Outcome struct {
	Service string `json:"service"`
	Message string `json:"message"`
	// Deletes lists the volumes that go to the trash.
	Deletes []string `json:"deletes,omitempty"`
}
