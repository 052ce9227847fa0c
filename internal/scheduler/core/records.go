package core

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// Each bucket holds JSON records of the type of its name, keyed by name or, for tasks, by task ID.
// A forsaken volume's key is NAME/VOLUME_ID.
// Their format's version is kept by the caller, with the framework's ID.
const (
	serviceBucket   checkpoint.Bucket = "services"
	memberBucket    checkpoint.Bucket = "members"
	claimBucket     checkpoint.Bucket = "claims"
	abandonedBucket checkpoint.Bucket = "abandoned"
	lingeringBucket checkpoint.Bucket = "lingering"
	forsakenBucket  checkpoint.Bucket = "forsaken"
	historyBucket   checkpoint.Bucket = "history"
	recallBucket    checkpoint.Bucket = "recall"
)

type serviceRecord struct {
	Spec    spec.Service `json:"spec"`
	Created time.Time    `json:"created"`
	// Generation counts the changes to Spec.
	Generation uint64 `json:"generation"`
	Removing   bool   `json:"removing,omitempty"`
	// Restored is true from a restore of the store until Spec is applied again. Outdated is true once there is a sign that Spec changed after the backup.
	Restored bool `json:"restored,omitempty"`
	Outdated bool `json:"outdated,omitempty"`
	// Earlier holds the specs of the members that an update has yet to reach.
	Earlier []spec.Service `json:"earlier,omitempty"`
	// Events are those of the service itself, and of members that are no longer wanted.
	Events []schedulerapi.Event `json:"events,omitempty"`
}

type memberRecord struct {
	Task *task `json:"task,omitempty"`
	// Ran is true once the member has had a task, from when on no other can be running unknown.
	Ran bool `json:"ran,omitempty"`
	// Port is the one that an NFS server keeps.
	Port uint16 `json:"port,omitempty"`
	// Address is that of the last task's host.
	Address string `json:"address,omitempty"`
	// Shunned lists the providers whose copies of the member's volumes were given up by a forced replacement.
	Shunned []string `json:"shunned,omitempty"`
	// Vouched is true from when a user says that the member has nothing out of sight, until its next task.
	Vouched bool `json:"vouched,omitempty"`
	// Stopped is true from a user's stop until the start that undoes it.
	Stopped bool `json:"stopped,omitempty"`
	// Move is set while the member's volumes are being moved.
	Move *moveRecord `json:"move,omitempty"`
	// OnTrial is true from the member's turn in an update until it has stayed ready for long enough.
	OnTrial bool `json:"onTrial,omitempty"`
	// Keeps is the hash of the earlier revision with which a member starts, if its task ended before its turn.
	Keeps string `json:"keeps,omitempty"`
	// Failures counts the tasks that have failed in a row. Lasted is how long the last of them was ready.
	Failures int           `json:"failures,omitempty"`
	Lasted   time.Duration `json:"lasted,omitempty"`
	// Restarts counts all tasks that have ended unasked, and LastExit is the last of them.
	Restarts int                  `json:"restarts,omitempty"`
	LastExit *schedulerapi.Exit   `json:"lastExit,omitempty"`
	Events   []schedulerapi.Event `json:"events,omitempty"`
}

type taskRecord struct {
	ID      string    `json:"id"`
	Agent   string    `json:"agent"`
	Host    string    `json:"host"`
	Address string    `json:"address,omitempty"`
	Hash    string    `json:"hash"`
	Version string    `json:"version"`
	Ports   []uint16  `json:"ports,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Checked is true if the task has a health check, and Gated if it has a readiness check.
	Checked bool `json:"checked,omitempty"`
	Gated   bool `json:"gated,omitempty"`
	// Generation is that of the client rules which an NFS server is known to apply.
	Generation uint64 `json:"generation,omitempty"`
	// Peers is the digest of the list of peers that the task is known to have.
	Peers string `json:"peers,omitempty"`
	// Unprovided is true while the command waits for its secrets and files.
	Unprovided bool `json:"unprovided,omitempty"`
	// Stale asks for a restart in its turn, and Stopping for one now.
	Stale    bool `json:"stale,omitempty"`
	Stopping bool `json:"stopping,omitempty"`
	// Presumed is true if the task was adopted, or is known from a backup. A later one may then turn up.
	Presumed bool `json:"presumed,omitempty"`
}

// basis is why a claim's volume is taken to be the member's current one.
type basis string

const (
	// ownRecord: this store made the volume, or launched the member on it.
	ownRecord basis = ""
	// byTask: the member's last task that the master knows of had it.
	byTask basis = "task"
	// byName: it has the name, or a backup says so.
	byName basis = "name"
)

type claimRecord struct {
	// Member and Kind say who had the volume last.
	Member   string `json:"member"`
	Kind     string `json:"kind"`
	Agent    string `json:"agent"`
	Host     string `json:"host"`
	Provider string `json:"provider"`
	// VolumeID tells the volume from its namesakes, under any provider ID. Named is when it got its name.
	VolumeID string    `json:"volumeId,omitempty"`
	Named    time.Time `json:"named,omitzero"`
	Basis    basis     `json:"basis,omitempty"`
	// Made is true once the persistent volume is known to exist.
	Made bool `json:"made,omitempty"`
	// Dormant is true for a volume that has a member's name, but that no member is known to have used. It is left as it is.
	Dormant bool `json:"dormant,omitempty"`
	// Doomed is true from when the volume is to go to the trash.
	Doomed bool `json:"doomed,omitempty"`
	// Operation is the ID of the one that is pending, and Step is its type, or that of the last one.
	Operation string                     `json:"operation,omitempty"`
	Step      mesos.Offer_Operation_Type `json:"step,omitempty"`
	// Unsure is true if the last step was speculative and did not finish: the master may show an effect that the provider will undo.
	Unsure bool `json:"unsure,omitempty"`
}

func (r *claimRecord) place(agent, host string, disk *mesos.Resource) {
	r.Agent, r.Host, r.Provider = agent, host, disk.GetProviderId().GetValue()
	r.VolumeID, r.Named, r.Made = disk.VolumeID(), naming.NamedAt(disk), disk.IsPersistent()
}

// abandonedTask is no member's task any more, and is killed as soon as that can be done.
type abandonedTask struct {
	Agent string `json:"agent"`
	poll  retry
}

type recordKey struct {
	bucket checkpoint.Bucket
	key    string
}

// save has a record written at the next Drain, as it is then. Nil deletes it.
func (c *Core) save(bucket checkpoint.Bucket, key string, record any) {
	c.unsaved[recordKey{bucket, key}] = record
}

func (c *Core) writes() []checkpoint.Write {
	if len(c.unsaved) == 0 {
		return nil
	}
	var writes []checkpoint.Write
	for key, record := range c.unsaved {
		write := checkpoint.Write{Bucket: key.bucket, Key: key.key}
		if record != nil {
			write.Value, _ = json.Marshal(record) // these records always have a JSON form
		}
		writes = append(writes, write)
	}
	c.unsaved = map[recordKey]any{}
	return writes
}

// Records is what a Core wrote before.
type Records interface {
	Scan(bucket checkpoint.Bucket, visit func(key string, value []byte) error) error
}

// Load returns a disconnected Core.
func Load(config Config, records Records) (*Core, error) {
	c := &Core{
		Config:      config,
		services:    map[string]*service{},
		claims:      map[string]*claim{},
		abandoned:   map[string]*abandonedTask{},
		claimsOf:    map[string][]*claim{},
		byTask:      map[string]*member{},
		byOperation: map[string]*claim{},
		waitingOn:   map[string]*sorted[string, *member]{},
		unsaved:     map[recordKey]any{},
		quietUntil:  map[string]time.Time{},
		lingering:   map[string]*lingeringTask{},
		forsaken:    map[string]forsakenVolume{},
		grower:      grower{growthDue: map[string]bool{}, growing: map[string]bool{}},
		holder:      holder{holdsFrom: config.Now().Add(framework.HoldRetry), sent: map[cluster.VolumeKey]time.Time{}},
	}
	c.ended = map[string]uint64{}
	err := scan(records, serviceBucket, func(name string, record serviceRecord) error {
		if err := record.Spec.Validate(); err != nil {
			return err
		}
		c.services[name] = newService(record)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// A store of the first release has no such record, and is not new.
	c.recall.Pending = len(c.services) == 0
	err = errors.Join(c.loadSecrets(records), scan(records, claimBucket, c.loadClaim), scan(records, memberBucket, c.loadMember),
		scan(records, historyBucket, c.loadHistory),
		scan(records, recallBucket, func(_ string, record recallRecord) error {
			c.recall = record
			return nil
		}),
		scan(records, forsakenBucket, func(key string, volume forsakenVolume) error {
			c.forsaken[key] = volume
			return nil
		}),
		scan(records, lingeringBucket, func(id string, task lingeringTask) error {
			task.id, c.lingering[id] = id, &task
			return nil
		}),
		scan(records, abandonedBucket, func(id string, task abandonedTask) error {
			c.abandoned[id] = &task
			return nil
		}))
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(c.services)) {
		c.services[name].extendHistory(time.Time{})
		c.reshape(c.services[name])
	}
	return c, nil
}

func (c *Core) loadClaim(name string, record claimRecord) error {
	claim := c.addClaim(name, record)
	if claim.away = true; claim.Unsure {
		c.leaveAlone(claim.Provider)
	}
	if claim.Operation != "" {
		c.byOperation[claim.Operation] = claim
	}
	if !claim.resting() {
		c.summon(claim.Member)
	}
	return nil
}

func (c *Core) loadMember(name string, record memberRecord) error {
	m := c.summon(name)
	if m == nil {
		return errors.New("it belongs to no service")
	}
	if m.memberRecord = record; m.Task != nil {
		m.Task.state = mesos.TaskState_TASK_STAGING
		c.byTask[m.Task.ID] = m
	}
	return nil
}

func scan[T any](records Records, bucket checkpoint.Bucket, visit func(string, T) error) error {
	return records.Scan(bucket, func(key string, value []byte) error {
		var record T
		err := json.Unmarshal(value, &record)
		if err == nil {
			err = visit(key, record)
		}
		if err != nil {
			return fmt.Errorf("the record %s/%s is damaged: %w", bucket, key, err)
		}
		return nil
	})
}
