// Package node is the HTTP API of one node's stowage serve: its JSON types, its routes and their guard.
package node

import "time"

// Attribute names the provider or agent attribute that holds a node's admin address.
const Attribute = "stowage.admin"

// Routes that answer GET with one of the types below.
const (
	StatusRoute     = "/v1/status"     // Status
	VolumesRoute    = "/v1/volumes"    // []Volume
	OperationsRoute = "/v1/operations" // []Operation, oldest first
	ProfilesRoute   = "/v1/profiles"   // []Profile
)

// Other routes.
const (
	// ReloadRoute takes a POST, and answers once a new worker is up.
	ReloadRoute = "/v1/reload"
	// StoreRoute answers GET with a copy of the store that its query's "name" gives, relative to the state directory.
	StoreRoute = "/v1/store"
	// HealthRoute answers 200 while the worker runs, and ReadyRoute while every provider is ready too.
	HealthRoute = "/healthz"
	ReadyRoute  = "/readyz"
)

// Status is the health of one node.
type Status struct {
	Version   string     `json:"version"`
	AgentID   string     `json:"agentId"`
	Started   time.Time  `json:"started"`
	Worker    Worker     `json:"worker"`
	Providers []Provider `json:"providers"`
	// Problems belong to no single provider: a config that cannot be read, say, or a bad profile document.
	Problems []string `json:"problems"`
	// Topics says what each of Problems is about. A host of the first release does not tell.
	Topics map[string]Topic `json:"topics,omitempty"`
	// Closed means that the host has been evacuated, and offers no pools.
	Closed bool `json:"closed,omitempty"`
	// Unconfigured are the providers, as TYPE.NAME, that ran here and do not now, while some config cannot be read.
	Unconfigured []string `json:"unconfigured,omitempty"`
}

// Topic is what a problem is about.
type Topic string

const (
	TopicConfigs  Topic = "configs"
	TopicProfiles Topic = "profiles"
	TopicDevices  Topic = "devices"
	TopicSpace    Topic = "space"
)

// AddProblems notes problems under their topic.
func (s *Status) AddProblems(topic Topic, problems ...string) {
	if s.Topics == nil {
		s.Topics = map[string]Topic{}
	}
	for _, problem := range problems {
		s.Problems, s.Topics[problem] = append(s.Problems, problem), topic
	}
}

// Worker describes the process in which the providers run.
type Worker struct {
	PID       int    `json:"pid"`
	KeeperPID int    `json:"keeperPid"`
	Crashes   int    `json:"crashes"`
	CrashLoop bool   `json:"crashLoop"`
	LastExit  string `json:"lastExit,omitempty"`
}

// Provider is the health of one resource provider.
type Provider struct {
	Type  string `json:"type"`
	Name  string `json:"name"`
	ID    string `json:"id"`
	Ready bool   `json:"ready"`
	// Reason says why the provider is not ready.
	Reason string `json:"reason,omitempty"`
	// Damaged means that its store is, so waiting will not help.
	Damaged bool `json:"damaged,omitempty"`
	// Warnings are troubles that leave the provider working, such as one bad volume.
	Warnings          []string  `json:"warnings"`
	Started           time.Time `json:"started"`
	Volumes           int       `json:"volumes"`
	PendingOperations int       `json:"pendingOperations"`
	Plugin            Plugin    `json:"plugin"`
	// MaxVolumeBytes is, by profile, the largest volume that the plugin can make now, if it says. A pool of several disks has more free.
	MaxVolumeBytes map[string]int64 `json:"maxVolumeBytes,omitempty"`
	// Unlisting means that the plugin cannot list its volumes, so that one must be admitted before it can be imported.
	Unlisting bool `json:"unlisting,omitempty"`
}

// Plugin is the health of a provider's CSI plugin.
type Plugin struct {
	Type       string `json:"type"`
	Name       string `json:"name"`
	Version    string `json:"version"`
	CSIVersion string `json:"csiVersion"`
	Ready      bool   `json:"ready"`
	Reason     string `json:"reason,omitempty"`
	Restarts   int    `json:"restarts"`
	// Unasked means that nothing is known of the plugin, because its provider is not running.
	Unasked bool `json:"unasked,omitempty"`
}

// Volume is what a node knows of a volume beyond what the master shows.
type Volume struct {
	Provider   string `json:"provider"`
	ProviderID string `json:"providerId"`
	ID         string `json:"id"`
	// State is one of the ten CSI states, or empty for a pre-existing volume that was never imported.
	State string `json:"state"`
	// Path is where a published volume is mounted.
	Path string `json:"path,omitempty"`
	// Name is empty for a volume that Stowage's commands and scheduler have not named.
	Name string `json:"name,omitempty"`
	// Bytes is the true size. After growth, Mesos' figure is smaller until the volume has been idle.
	Bytes int64 `json:"bytes,omitempty"`
	// FilesystemBehind means that the filesystem has yet to grow to that size.
	FilesystemBehind bool      `json:"filesystemBehind,omitempty"`
	AutoGrow         *AutoGrow `json:"autoGrow,omitempty"`
	// SnapshotBytes is what its snapshots count for against the pool.
	SnapshotBytes int64 `json:"snapshotBytes,omitempty"`
	// Lineage names its data through renames and reverts. It is empty until something has needed it.
	Lineage string `json:"lineage,omitempty"`
	// UsedBytes and Available, in bytes, are both set or both nil. Use is used/(used+available), as in df.
	UsedBytes *int64 `json:"usedBytes,omitempty"`
	Available *int64 `json:"available,omitempty"`
	// InodesUsed and InodesFree are both set or both nil.
	InodesUsed *int64 `json:"inodesUsed,omitempty"`
	InodesFree *int64 `json:"inodesFree,omitempty"`
	// Problem is the last error, or the plugin's word that the volume is abnormal.
	Problem string `json:"problem,omitempty"`
	// Undeletable is set if the plugin cannot delete volumes, so that erasing this one leaves a blank disk.
	Undeletable bool `json:"undeletable,omitempty"`
	// FormerName is the persistent volume of another framework that this was before the provider's ID changed.
	FormerName string `json:"formerName,omitempty"`
}

// Operation is a pending operation, or an entry in a provider's bounded history.
type Operation struct {
	Provider    string `json:"provider"`
	UUID        string `json:"uuid"`
	ID          string `json:"id,omitempty"`
	FrameworkID string `json:"frameworkId,omitempty"`
	// Type is Mesos' name, such as CREATE_DISK.
	Type string `json:"type"`
	// State is PENDING, FINISHED, FAILED or DROPPED.
	State    string    `json:"state"`
	VolumeID string    `json:"volumeId,omitempty"`
	Bytes    int64     `json:"bytes"`
	Message  string    `json:"message,omitempty"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
}

// Profile is a disk profile in force, with the providers that it selects.
type Profile struct {
	Name string `json:"name"`
	// Access is mount or block.
	Access     string            `json:"access"`
	FSType     string            `json:"fsType,omitempty"`
	Mode       string            `json:"mode"`
	Parameters map[string]string `json:"parameters,omitempty"`
	Providers  []string          `json:"providers"`
}
