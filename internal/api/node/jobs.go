package node

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

const (
	// JobsRoute answers GET with []Job, oldest first, and a POST of a JobRequest with the Job once that is on disk.
	// JobsRoute/ID answers GET with the Job, after waiting a moment for it to end. A DELETE cancels it.
	// With ?force that also gives up a move whose target has gone silent during the switch.
	JobsRoute = "/v1/jobs"
	// SnapshotsRoute answers GET with []Snapshot.
	SnapshotsRoute = "/v1/snapshots"
	// AutoGrowRoute takes a POST of an AutoGrowRequest.
	AutoGrowRoute = "/v1/volumes/auto-grow"
	// AdmitRoute takes a POST of an AdmitRequest.
	AdmitRoute = "/v1/volumes/admit"
)

// JobKind is what a job does.
type JobKind string

const (
	Grow           JobKind = "grow"
	TakeSnapshot   JobKind = "snapshot"
	RemoveSnapshot JobKind = "remove-snapshot"
	// Revert and UndoRevert are asked for with a hold, and not here.
	Revert     JobKind = "revert"
	UndoRevert JobKind = "undo-revert"
)

// JobState is how far a job has come.
type JobState string

const (
	JobWaiting   JobState = "waiting"
	JobRunning   JobState = "running"
	JobUndoing   JobState = "undoing"
	JobDone      JobState = "done"
	JobFailed    JobState = "failed"
	JobCancelled JobState = "cancelled"
)

// JobRequest asks for a job.
type JobRequest struct {
	// ID is a UUID that the caller picks. Repeating a request starts no second job.
	ID         string   `json:"id"`
	Kind       JobKind  `json:"kind"`
	ProviderID string   `json:"providerId"`
	VolumeIDs  []string `json:"volumeIds"`
	// Bytes is the size to grow to.
	Bytes int64 `json:"bytes,omitempty"`
	// Snapshot is a snapshot's name. A new one without a name is called after the time.
	Snapshot string `json:"snapshot,omitempty"`
	// MaxFreeze is how long a snapshot may keep writers waiting, in nanoseconds. Zero leaves that to the plugin.
	MaxFreeze time.Duration `json:"maxFreeze,omitempty"`
}

// Job is long work on volumes, which goes on whatever becomes of the command that began it.
type Job struct {
	ID         string   `json:"id"`
	Kind       JobKind  `json:"kind"`
	State      JobState `json:"state"`
	Provider   string   `json:"provider"`
	ProviderID string   `json:"providerId"`
	VolumeIDs  []string `json:"volumeIds"`
	// Volumes are the names that those had when the job began.
	Volumes  []string `json:"volumes"`
	Snapshot string   `json:"snapshot,omitempty"`
	Bytes    int64    `json:"bytes,omitempty"`
	// DoneBytes and TotalBytes tell how far a job that copies data has come. A total of 0 is unknown.
	DoneBytes  int64 `json:"doneBytes,omitempty"`
	TotalBytes int64 `json:"totalBytes,omitempty"`
	// Move is set for the job that moves volumes away from this host.
	Move *MoveState `json:"move,omitempty"`
	// Held means that a hold asked for the job.
	Held bool `json:"held,omitempty"`
	// Message is why the job failed, or what it has left for later.
	Message string    `json:"message,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
}

// MoveState is how far a move has come.
type MoveState struct {
	// To is the name of the host that it goes to.
	To string `json:"to"`
	// Live means that it copies before its volumes are held.
	Live bool `json:"live,omitempty"`
	// Phase is empty once it has failed or ended.
	Phase MovePhase `json:"phase,omitempty"`
}

// MovePhase is a part of a move.
type MovePhase string

const (
	MoveCopying MovePhase = "copying"
	// MoveReady waits for a hold on each of its volumes.
	MoveReady MovePhase = "ready"
	// MoveFinishing copies the last changes, and can still be cancelled.
	MoveFinishing MovePhase = "finishing"
	MoveSwitching MovePhase = "switching"
	// MoveSwitched has only to send the old volumes to the trash.
	MoveSwitched MovePhase = "switched"
)

// Snapshot is a volume as it was at one instant.
type Snapshot struct {
	ID         string    `json:"id"`
	Name       string    `json:"name"`
	ProviderID string    `json:"providerId"`
	VolumeID   string    `json:"volumeId"`
	Bytes      int64     `json:"bytes"`
	Taken      time.Time `json:"taken"`
}

// AutoGrow makes a volume grow by itself once it is AtPercent full, by a share of its size or by a fixed step.
type AutoGrow struct {
	AtPercent  int32 `json:"atPercent"`
	ByPercent  int32 `json:"byPercent,omitempty"`
	ByBytes    int64 `json:"byBytes,omitempty"`
	LimitBytes int64 `json:"limitBytes"`
}

// AutoGrowRequest sets a volume's rule, or with nil removes it.
type AutoGrowRequest struct {
	ProviderID string    `json:"providerId"`
	ID         string    `json:"id"`
	Rule       *AutoGrow `json:"rule"`
}

// AdmitRequest has a provider offer a volume that its plugin has, but cannot list.
type AdmitRequest struct {
	ProviderID string `json:"providerId"`
	ID         string `json:"id"`
	Profile    string `json:"profile"`
	// Bytes is 0 if the size is not known.
	Bytes   int64             `json:"bytes,omitempty"`
	Context map[string]string `json:"context,omitempty"`
}

func (c *Client) Jobs(ctx context.Context) ([]Job, error) { return get[[]Job](ctx, c, JobsRoute) }

func (c *Client) StartJob(ctx context.Context, request JobRequest) (job Job, err error) {
	err = c.Do(ctx, http.MethodPost, JobsRoute, request, &job)
	return job, err
}

// AwaitJob returns the job once it has ended, or else after a moment.
func (c *Client) AwaitJob(ctx context.Context, id string) (Job, error) {
	return get[Job](ctx, c, JobsRoute+"/"+url.PathEscape(id))
}

func (c *Client) CancelJob(ctx context.Context, id string) error {
	return c.Do(ctx, http.MethodDelete, JobsRoute+"/"+url.PathEscape(id), nil, nil)
}

// AbandonJob is CancelJob, by force.
func (c *Client) AbandonJob(ctx context.Context, id string) error {
	return c.Do(ctx, http.MethodDelete, JobsRoute+"/"+url.PathEscape(id)+"?force", nil, nil)
}

func (c *Client) Snapshots(ctx context.Context) ([]Snapshot, error) {
	return get[[]Snapshot](ctx, c, SnapshotsRoute)
}

func (c *Client) SetAutoGrow(ctx context.Context, request AutoGrowRequest) error {
	return c.Do(ctx, http.MethodPost, AutoGrowRoute, request, nil)
}

func (c *Client) Admit(ctx context.Context, request AdmitRequest) error {
	return c.Do(ctx, http.MethodPost, AdmitRoute, request, nil)
}
